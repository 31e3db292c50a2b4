// Connections: the list, one of them, and closing one.

import { go, href } from "../core/address.js";
import { get, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, duration, literal, moment, rateOf, utf8Bytes } from "../core/format.js";
import { record } from "../core/history.js";
import { can, isLocal, isSelf } from "../core/session.js";
import { chart } from "../parts/chart.js";
import { confirm } from "../parts/dialog.js";
import { input } from "../parts/fields.js";
import { connectionLink, peerOf, plainName, userLink, vhostLink } from "../parts/names.js";
import { mainTable, table, vhostColumn } from "../parts/table.js";
import { countColumn } from "../parts/traffic.js";
import {
  blank,
  button,
  card,
  columns,
  detailHeading,
  entries,
  facts,
  flags,
  heading,
  muted,
  stateBadge,
  stressed,
} from "../parts/widgets.js";
import { CHANNELS } from "./channels.js";

/** @import { Connection } from "../core/types.js" */
/** @typedef {import("../parts/table.js").Column<Connection>} Column */

/** What the client calls itself, which over MQTT is its identifier. @param {Connection} connection */
const givenName = (connection) =>
  literal(connection.user_provided_name ?? connection.client_properties.client_id ?? "");

/** @param {Connection} connection */
const titleOf = (connection) => givenName(connection) || peerOf(connection.name);

/** @param {number} value */
const bytesPerSecond = (value) => `${bytes(value)}/s`;

/** @param {string} title @param {string} field @returns {Column} */
const octetColumn = (title, field) => ({
  title,
  cell: (it) => (rateOf(it, field) ? bytesPerSecond(rateOf(it, field)) : muted("–")),
  sort: `${field}_details.rate`,
  numeric: true,
  minor: true,
});

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "Client",
    cell: (it) => [
      connectionLink(it.name, titleOf(it)),
      givenName(it) && h("small", {}, peerOf(it.name)),
    ],
    sort: "name",
  },
  { ...vhostColumn, minor: true },
  { title: "User", cell: (it) => plainName(it.user), sort: "user" },
  { title: "State", cell: (it) => stateBadge(it.state), sort: "state" },
  {
    title: "Protocol",
    cell: (it) => [it.protocol, flags({ TLS: it.ssl })],
    sort: "protocol",
    minor: true,
  },
  countColumn("Channels", "channels", true),
  octetColumn("From client", "recv_oct"),
  octetColumn("To client", "send_oct"),
  {
    title: "Age",
    cell: (it) => duration(Math.max(1, Math.round((Date.now() - it.connected_at) / 1000))),
    sort: "connected_at",
    numeric: true,
    minor: true,
  },
];

export const connectionsPage = async () => [
  heading("Connections"),
  await mainTable({
    path: (vhost) => (vhost ? ["vhosts", vhost, "connections"] : ["connections"]),
    scoped: true,
    search: "name, address or user",
    columns: COLUMNS,
    key: (it) => [it.name],
    empty: blank(
      "No client is connected",
      can("monitoring") ? null : "Without the monitoring tag, you see only your own.",
    ),
  }),
];

/** @param {Connection} connection */
const close = (connection) =>
  confirm({
    action: "Close",
    kind: "connection",
    name: titleOf(connection),
    loss: [
      h(
        "p",
        {},
        "This closes its ",
        stressed(connection.channels, "channel"),
        " and deletes its exclusive queues. What it has not acknowledged is requeued.",
      ),
      input("Reason, which the client is told", "reason", { value: "Closed by an operator" }),
    ],
    async run(form) {
      await remove(["connections", connection.name], {
        headers: { "x-reason": utf8Bytes(form.text("reason")) },
      });
      go(href(["connections"]));
      return "The connection is closed.";
    },
  });

/** @param {string} name */
export async function connectionPage(name) {
  const path = ["connections", name];
  /** @type {Connection} */
  const it = await get(path);
  const channels = await table({
    ...CHANNELS,
    path: () => [...path, "channels"],
    empty: blank("None is open"),
    size: 20,
  });
  const mayClose = can("administrator") || isSelf(it.user, it.auth_backend);
  return [
    detailHeading(
      "Connections",
      titleOf(it),
      stateBadge(it.state),
      mayClose && button("Close", () => close(it), "danger"),
    ),
    columns(
      chart(
        "Data rates",
        record(path, it),
        [
          { name: "From client", value: (now) => rateOf(now, "recv_oct") },
          { name: "To client", value: (now) => rateOf(now, "send_oct") },
        ],
        bytesPerSecond,
        { binary: true },
      ),
      card(
        "Details",
        facts({
          Addresses: it.name,
          User: [
            isLocal(it.auth_backend) ? userLink(it.user) : plainName(it.user),
            it.auth_mechanism && muted(` by ${it.auth_mechanism}`),
          ],
          "Auth backend": it.auth_backend,
          "Virtual host": vhostLink(it.vhost),
          Protocol: it.protocol,
          TLS: it.ssl && `${it.ssl_protocol}, ${it.ssl_cipher}`,
          Certificate: it.peer_cert_subject,
          Connected: moment(it.connected_at),
          Heartbeat: it.timeout ? `${it.timeout} s` : "off",
          Limits:
            it.protocol.includes("AMQP") &&
            `${count(it.channel_max)} channels, frames of ${bytes(it.frame_max)}`,
          Transferred: `${bytes(it.recv_oct)} in, ${bytes(it.send_oct)} out`,
          Shard: it.shard,
        }),
      ),
    ),
    card("Channels", channels),
    card("Client properties", entries(it.client_properties)),
  ];
}
