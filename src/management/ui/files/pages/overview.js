// The broker at a glance, and what needs attention.

import { href } from "../core/address.js";
import { getFirst } from "../core/api.js";
import { h } from "../core/dom.js";
import {
  bytes,
  compact,
  count,
  counted,
  duration,
  percent,
  perSecond,
  rateOf,
} from "../core/format.js";
import { pulse } from "../core/history.js";
import { chart } from "../parts/chart.js";
import { consumerLink, queueLink } from "../parts/names.js";
import { grid } from "../parts/table.js";
import { FLOW, countColumn, depthChart, ratesChart } from "../parts/traffic.js";
import {
  badge,
  blank,
  card,
  chips,
  columns,
  facts,
  heading,
  meter,
  muted,
  tiles,
} from "../parts/widgets.js";
import { STALLED_COLUMNS, consumerKey } from "./consumers.js";
import { growth } from "./queues.js";
import { welcome } from "./welcome.js";

/** @import { Pulse, Sample } from "../core/history.js" */
/** @import { BrokerNode, Consumer, Overview, Page, Queue, Shard } from "../core/types.js" */

const LISTED = 5;
const GROWTH = "messages_ready_details.rate";

/** Streams are meant to grow, so there have to be more candidates than are listed. */
const CANDIDATES = 100;

/** @param {string} text @param {string} to */
const more = (text, to) => h("a", { href: to }, text);

async function growingQueues() {
  /** @type {Page<Queue>} */
  const { items } = await getFirst(["queues"], CANDIDATES, {
    columns: `vhost,name,type,consumers,messages_ready,${GROWTH}`,
    sort: GROWTH,
    sort_reverse: "true",
  });

  const growing = items
    .filter((queue) => queue.type !== "stream" && rateOf(queue, "messages_ready") > 0)
    .slice(0, LISTED);
  /** @type {import("../parts/table.js").Column<Queue>[]} */
  const shown = [
    {
      title: "Queue",
      cell: (it) => [
        queueLink(it.vhost, it.name),
        it.consumers === 0 && badge("no consumers", "warn"),
      ],
    },
    countColumn("Ready", "messages_ready"),
    { title: "Growth", cell: growth, numeric: true },
  ];
  return card(
    "Growing queues",
    growing.length > 0
      ? grid(shown, growing, (it) => [it.vhost, it.name])
      : blank("No queue is growing"),
    growing.length > 0 && more("All queues", href(["queues"], { sort: GROWTH, reverse: "true" })),
  );
}

async function stalledConsumers() {
  /** @type {Page<Consumer & import("../core/types.js").Depth>} */
  const { items, total_count } = await getFirst(["stalled-consumers"], LISTED, {
    sort: "messages_ready",
    sort_reverse: "true",
  });
  const shown = [{ title: "Consumer", cell: consumerLink }, ...STALLED_COLUMNS];
  return card(
    "Stalled consumers",
    total_count > 0 ? grid(shown, items, consumerKey) : blank("No consumer is stalled"),
    total_count > 0 &&
      more(
        total_count > LISTED ? `All ${count(total_count)}` : "Details",
        href(["consumers"], { tab: "stalled" }),
      ),
  );
}

/** The mean of what was timed between two samples. @param {string} name */
const meanLatency = (name) => (/** @type {Pulse} */ now, /** @type {Pulse=} */ before) => {
  /** @param {Pulse} pulse @param {"count" | "sum"} field */
  const total = ({ shards = [] }, field) =>
    shards.reduce((sum, it) => sum + it.latency_seconds[name][field], 0);
  const timed = before ? total(now, "count") - total(before, "count") : 0;
  return before && timed > 0 ? (total(now, "sum") - total(before, "sum")) / timed : undefined;
};

/** @param {Sample<Pulse>[]} samples @param {BrokerNode} node */
const resourceCharts = (samples, node) =>
  h(
    "div.columns.thirds",
    {},
    chart(
      "Latency",
      samples,
      [
        { name: "Deliver", value: meanLatency("publish_to_deliver") },
        { name: "Confirm", value: meanLatency("publish_to_confirm") },
        { name: "Sync", value: meanLatency("journal_sync") },
      ],
      duration,
      { least: 0.001, note: "mean" },
    ),
    chart(
      "Memory",
      samples,
      [
        { name: "Used", value: (now) => now.node?.mem_used },
        { name: "Resident", value: (now) => now.node?.mem_resident },
      ],
      bytes,
      { binary: true, note: `limit ${bytes(node.mem_limit)}` },
    ),
    chart("Disk", samples, [{ name: "Free", value: (now) => now.node?.disk_free }], bytes, {
      binary: true,
      note: `alarm below ${bytes(node.disk_free_limit)}`,
    }),
  );

/** @param {Shard[]} shards */
const shardLoad = (shards) =>
  card(
    "Load per shard",
    h(
      "ul.loads",
      {},
      shards.map(({ id, busy_fraction }) =>
        h(
          "li",
          {},
          muted(`Shard ${id}`),
          meter(busy_fraction),
          h("span", {}, percent(busy_fraction)),
        ),
      ),
    ),
    more("Details", href(["shards"])),
  );

/** @param {Overview} overview @param {BrokerNode} node */
function about({ shardmq_version, listeners = [] }, node) {
  const addresses = listeners.map(({ protocol, ip_address: ip, port }) =>
    chips({ [protocol]: `${ip.includes(":") ? `[${ip}]` : ip}:${port}` }),
  );
  return card(
    "Broker",
    facts({
      Version: `${shardmq_version}, up for ${duration(node.uptime / 1000)}`,
      Alarms:
        node.mem_alarm || node.disk_free_alarm
          ? badge("publishers are blocked", "bad")
          : badge("none", "good"),
      Listeners: addresses,
      "Open files": `${count(node.fd_used)} of ${count(node.fd_total)}`,
      "Data folder": node.db_dir,
    }),
  );
}

export async function overviewPage() {
  const [samples, ...attention] = await Promise.all([pulse(), growingQueues(), stalledConsumers()]);
  const { overview, node, shards } = samples[samples.length - 1].value;
  const { message_stats: stats, queue_totals: depth, object_totals: totals } = overview;
  const unroutable = rateOf(stats, "drop_unroutable") + rateOf(stats, "return_unroutable");
  return [
    heading("Overview"),
    totals.queues === 0 && (await welcome(overview)),
    tiles(
      [
        "Published",
        perSecond(rateOf(stats, "publish")),
        unroutable > 0
          ? badge(`${perSecond(unroutable)} unroutable`, "warn")
          : `${compact(stats.publish)} in all`,
      ],
      [
        "Delivered",
        perSecond(rateOf(stats, "deliver_get")),
        `${compact(stats.deliver_get)} in all`,
      ],
      ["Ready", count(depth.messages_ready), `in ${counted(totals.queues, "queue")}`],
      [
        "Unacked",
        count(depth.messages_unacknowledged),
        `with ${counted(totals.consumers, "consumer")}`,
      ],
      ["Connections", count(totals.connections), counted(totals.channels, "channel")],
    ),
    columns(
      ratesChart(
        samples.map(({ at, value }) => ({ at, value: value.overview })),
        { ...FLOW, Confirmed: "confirm" },
      ),
      depthChart(samples.map(({ at, value }) => ({ at, value: value.overview.queue_totals }))),
    ),
    totals.queues > 0 && columns(attention),
    node &&
      shards && [resourceCharts(samples, node), columns(shardLoad(shards), about(overview, node))],
  ];
}
