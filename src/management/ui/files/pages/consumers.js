// Consumers: the list, the stalled ones, those of a queue or a channel, and one of them.

import { href } from "../core/address.js";
import { ApiError, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration } from "../core/format.js";
import {
  channelLink,
  connectionLink,
  consumerLink,
  plainName,
  queueLink,
  vhostLink,
} from "../parts/names.js";
import { grid, mainTable, vhostColumn } from "../parts/table.js";
import { countColumn } from "../parts/traffic.js";
import {
  badge,
  blank,
  card,
  chips,
  detailHeading,
  facts,
  flags,
  heading,
  muted,
  tabs,
} from "../parts/widgets.js";

/** @import { Channel, Consumer, Depth } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */

const MOST_ON_A_CARD = 20;

/** @param {Consumer} consumer */
export const consumerKey = (consumer) => [consumer.channel_details.name, consumer.consumer_tag];

/** @param {number} limit */
export const prefetch = (limit) => (limit ? count(limit) : muted("unlimited"));

/** @param {Consumer} consumer */
const badges = ({ active, exclusive, ack_required }) => [
  !active && badge("waiting", "warn"),
  flags({ exclusive, "no ack": !ack_required }),
];

/** @type {Column<Consumer>[]} */
const COLUMNS = [
  { title: "Consumer", cell: (it) => [consumerLink(it), badges(it)], sort: "consumer_tag" },
  { title: "Queue", cell: (it) => queueLink(it.queue.vhost, it.queue.name), sort: "queue.name" },
  {
    title: vhostColumn.title,
    cell: (it) => vhostColumn.cell(it.queue),
    sort: "queue.vhost",
    minor: true,
  },
  {
    title: "Channel",
    cell: (it) => channelLink(it.channel_details.name),
    sort: "channel_details.name",
    minor: true,
  },
  {
    title: "Prefetch",
    cell: (it) => prefetch(it.prefetch_count),
    sort: "prefetch_count",
    numeric: true,
    minor: true,
  },
];

/** @type {Column<Consumer & Depth>[]} */
export const STALLED_COLUMNS = [
  COLUMNS[1],
  countColumn("Holds", "messages_unacknowledged", true),
  countColumn("Waiting", "messages_ready"),
];

/** @param {Consumer[]} all @param {string} shared The column that they share. @param {string} search Finds them in the list. */
export function consumersCard(all, shared, search) {
  const columns = COLUMNS.filter(({ title }) => title !== shared && title !== vhostColumn.title);
  const rest =
    all.length > MOST_ON_A_CARD &&
    h("a", { href: href(["consumers"], { search }) }, `All ${count(all.length)}`);
  return card(
    "Consumers",
    all.length > 0 ? grid(columns, all.slice(0, MOST_ON_A_CARD), consumerKey) : blank("None"),
    rest,
  );
}

export async function consumersPage() {
  const [tab, links] = tabs("tab", ["All", "Stalled"]);
  const shared = { scoped: true, key: consumerKey };
  const listing =
    tab === "All"
      ? mainTable({
          ...shared,
          path: (...vhost) => ["consumers", ...vhost],
          search: "tag, queue or address",
          columns: COLUMNS,
          empty: blank("No consumers", "A client becomes one by subscribing to a queue."),
        })
      : mainTable({
          ...shared,
          path: (...vhost) => ["stalled-consumers", ...vhost],
          columns: [COLUMNS[0], COLUMNS[3], ...STALLED_COLUMNS],
          empty: blank(
            "No consumer is stalled",
            "One is listed here if it has messages to work on, and has taken and acknowledged none for 5 to 10 seconds.",
          ),
        });
  return [heading("Consumers"), links, await listing];
}

/** @param {string} channelName @param {string} tag */
export async function consumerPage(channelName, tag) {
  /** @type {Channel} */
  const channel = await get(["channels", channelName]);
  const it = channel.consumer_details.find((consumer) => consumer.consumer_tag === tag);
  if (!it) throw new ApiError(404, "", "That consumer has been cancelled.");
  return [
    detailHeading("Consumers", tag, badges(it)),
    card(
      "Details",
      facts({
        Queue: queueLink(it.queue.vhost, it.queue.name),
        "Virtual host": vhostLink(it.queue.vhost),
        Channel: [
          channelLink(channelName),
          muted(` holds ${count(channel.messages_unacknowledged)} unacked`),
        ],
        Connection: connectionLink(it.channel_details.connection_name),
        User: plainName(it.channel_details.user),
        Prefetch: prefetch(it.prefetch_count),
        "Must ack within":
          it.ack_required && it.consumer_timeout > 0 && duration(it.consumer_timeout / 1000),
        Arguments: Object.keys(it.arguments).length > 0 && chips(it.arguments),
      }),
    ),
    h("p.muted", {}, "To stop a consumer and requeue what it holds, close its connection."),
  ];
}
