// Each shard's share of the work.

import { h } from "../core/dom.js";
import { duration, percent, rateOf } from "../core/format.js";
import { mainTable } from "../parts/table.js";
import { countColumn } from "../parts/traffic.js";
import { heading, meter, muted, rate } from "../parts/widgets.js";

/** @typedef {import("../parts/table.js").Column<import("../core/types.js").Shard>} Column */

/** @param {string} title @param {string} name @returns {Column} */
const rateColumn = (title, name) => ({
  title,
  cell: (shard) => rate(rateOf(shard, name)),
  sort: `${name}_details.rate`,
  numeric: true,
  minor: true,
});

/** @param {string} title @param {string} name @returns {Column} */
const latencyColumn = (title, name) => ({
  title,
  cell: ({ latency_seconds: { [name]: it } }) => (it.count ? duration(it.p99) : muted("–")),
  sort: `latency_seconds.${name}.p99`,
  numeric: true,
  minor: true,
});

/** @type {Column[]} */
const COLUMNS = [
  { title: "Shard", cell: (it) => it.id, sort: "id" },
  {
    title: "Busy",
    cell: (it) => h("span.load", {}, meter(it.busy_fraction), percent(it.busy_fraction)),
    sort: "busy_fraction",
  },
  countColumn("Connections", "connections", true),
  countColumn("Queues", "queues"),
  countColumn("Ready", "messages_ready"),
  rateColumn("Published", "published"),
  rateColumn("Delivered", "delivered"),
  latencyColumn("Deliver p99", "publish_to_deliver"),
  latencyColumn("Confirm p99", "publish_to_confirm"),
  latencyColumn("Sync p99", "journal_sync"),
];

export const shardsPage = async () => [
  heading("Shards"),
  await mainTable({
    path: () => ["shards"],
    columns: COLUMNS,
    key: (it) => [it.id],
    empty: null,
    size: 500,
  }),
  h(
    "p.muted",
    {},
    "Batches grow with load, so a shard that is always busy may still have more to give. Latencies count from the broker's start.",
  ),
];
