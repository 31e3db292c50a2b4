// The charts and columns of everything that messages pass through.

import { compact, perSecond, rateOf } from "../core/format.js";
import { chart } from "./chart.js";
import { figure, rate } from "./widgets.js";

/** @import { Sample } from "../core/history.js" */
/** @import { Depth, Traffic } from "../core/types.js" */
/** @import { Column } from "./table.js" */

/** The `message_stats` that most things have, by title. */
export const FLOW = { Published: "publish", Delivered: "deliver_get", Acked: "ack" };

/** @param {Sample<Traffic>[]} samples @param {Record<string, string>} stats */
export function ratesChart(samples, stats = { ...FLOW, Redelivered: "redeliver" }) {
  const series = Object.entries(stats).map(([name, stat]) => ({
    name,
    value: (/** @type {Traffic} */ now) => rateOf(now.message_stats, stat),
  }));
  return chart("Message rates", samples, series, perSecond);
}

/** @param {Sample<Depth>[]} samples */
export const depthChart = (samples) =>
  chart(
    "Queued messages",
    samples,
    [
      { name: "Ready", value: (now) => now.messages_ready },
      { name: "Unacked", value: (now) => now.messages_unacknowledged },
    ],
    compact,
  );

/** @param {Record<string, string>} stats @returns {Column<Traffic>[]} */
export const rateColumns = (stats = FLOW) =>
  Object.entries(stats).map(([title, stat], index) => ({
    title,
    cell: (row) => rate(rateOf(row.message_stats, stat)),
    sort: `message_stats.${stat}_details.rate`,
    numeric: true,
    minor: index > 0 || stats === FLOW,
  }));

/** @template {string} F @param {string} title @param {F} field @returns {Column<Record<F, number>>} */
export const countColumn = (title, field, minor = false) => ({
  title,
  cell: (row) => figure(row[field]),
  sort: field,
  numeric: true,
  minor,
});

/** @type {Column<Depth>[]} */
export const depthColumns = [
  countColumn("Ready", "messages_ready"),
  countColumn("Unacked", "messages_unacknowledged"),
];
