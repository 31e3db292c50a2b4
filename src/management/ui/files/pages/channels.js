// Channels: the list, and one of them.

import { get } from "../core/api.js";
import { count } from "../core/format.js";
import { record } from "../core/history.js";
import { channelLink, connectionLink, peerOf, plainName, vhostLink } from "../parts/names.js";
import { mainTable, vhostColumn } from "../parts/table.js";
import { FLOW, countColumn, rateColumns, ratesChart } from "../parts/traffic.js";
import {
  blank,
  card,
  columns,
  detailHeading,
  facts,
  flags,
  heading,
  stateBadge,
} from "../parts/widgets.js";
import { consumersCard, prefetch } from "./consumers.js";

/** @import { Channel } from "../core/types.js" */

/** @param {Channel} channel */
const badges = ({ state, confirm, transactional }) => [
  state !== "running" && stateBadge(state),
  flags({ confirms: confirm, transactions: transactional }),
];

/** @type {Pick<import("../parts/table.js").Listing<Channel>, "columns" | "key">} */
export const CHANNELS = {
  key: (it) => [it.name],
  columns: [
    { title: "Channel", cell: (it) => [channelLink(it.name), badges(it)], sort: "name" },
    { ...vhostColumn, minor: true },
    { title: "User", cell: (it) => plainName(it.user), sort: "user", minor: true },
    countColumn("Consumers", "consumer_count"),
    countColumn("Unacked", "messages_unacknowledged"),
    countColumn("Unconfirmed", "messages_unconfirmed", true),
    ...rateColumns(),
  ],
};

export const channelsPage = async () => [
  heading("Channels"),
  await mainTable({
    ...CHANNELS,
    path: (vhost) => (vhost ? ["vhosts", vhost, "channels"] : ["channels"]),
    scoped: true,
    search: "address",
    empty: blank(
      "No channel is open",
      "Clients publish and consume on channels, within their connections.",
    ),
  }),
];

/** @param {string} name */
export async function channelPage(name) {
  /** @type {Channel} */
  const it = await get(["channels", name]);
  const samples = record(["channels", name], { message_stats: it.message_stats });
  return [
    detailHeading("Channels", peerOf(name), badges(it)),
    columns(
      ratesChart(samples, { ...FLOW, Confirmed: "confirm" }),
      card(
        "Details",
        facts({
          Connection: connectionLink(it.connection_details.name),
          User: plainName(it.user),
          "Virtual host": vhostLink(it.vhost),
          Prefetch: prefetch(it.prefetch_count),
          "Shared prefetch": it.global_prefetch_count > 0 && count(it.global_prefetch_count),
          Unacked: count(it.messages_unacknowledged),
          Unconfirmed: it.confirm && count(it.messages_unconfirmed),
          Uncommitted: it.transactional && count(it.messages_uncommitted),
          Unroutable: `${count(it.message_stats.drop_unroutable)} dropped, ${count(it.message_stats.return_unroutable)} returned`,
        }),
      ),
    ),
    consumersCard(it.consumer_details, "Channel", it.connection_details.name),
  ];
}
