// The list of queues, and making one.

import { go, href } from "../core/address.js";
import { create } from "../core/api.js";
import { bytes, perSecond, rateOf } from "../core/format.js";
import { vhostNames } from "../core/session.js";
import { openForm, reporting } from "../parts/dialog.js";
import { checkbox, input, row, select, vhostField } from "../parts/fields.js";
import { queueLink } from "../parts/names.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { mainTable, vhostColumn } from "../parts/table.js";
import { countColumn, depthColumns, rateColumns } from "../parts/traffic.js";
import { blank, button, flags, heading, muted, policyBadge } from "../parts/widgets.js";

/** @import { Queue } from "../core/types.js" */

/** Settings that a policy can give, and with `x-` before them, an argument. */
export const QUEUE_SETTINGS = {
  "message-ttl": 60_000,
  "max-length": 100_000,
  "max-length-bytes": 1_000_000_000,
  overflow: "reject-publish",
  "dead-letter-exchange": "",
  "dead-letter-routing-key": "",
  expires: 3_600_000,
  "consumer-timeout": 1_800_000,
};

/** The arguments that are offered for each type of queue. @type {Record<string, Record<string, unknown>>} */
const OFFERED = {
  classic: { ...QUEUE_SETTINGS, "single-active-consumer": true, "max-priority": 5 },
  quorum: { ...QUEUE_SETTINGS, "single-active-consumer": true, "delivery-limit": 20 },
  stream: { "max-age": "7D", "max-length-bytes": 20_000_000_000 },
};

export const QUEUE_TYPES = Object.keys(OFFERED);
const BY_DEFAULT = "default";

async function newQueue() {
  const vhosts = await vhostNames();
  openForm("New queue", {
    action: "Create queue",
    body(form) {
      const offered = Object.entries(OFFERED[form.text("type")] ?? OFFERED.classic);
      return [
        input("Name", "name", { required: true }),
        row(vhostField(vhosts), select("Type", "type", [BY_DEFAULT, ...QUEUE_TYPES])),
        row(
          checkbox("Durable", "durable", true, "Survives a restart"),
          checkbox("Auto-delete", "auto_delete", false, "Goes with its last consumer"),
        ),
        pairsField(
          "Arguments",
          "arguments",
          {},
          Object.fromEntries(offered.map(([name, value]) => [`x-${name}`, value])),
        ),
      ];
    },
    async run(form) {
      const [path, type] = [["queues", form.text("vhost"), form.text("name")], form.text("type")];
      await create(path, {
        durable: form.has("durable"),
        auto_delete: form.has("auto_delete"),
        arguments: {
          ...(type !== BY_DEFAULT && { "x-queue-type": type }),
          ...readPairs(form, "arguments"),
        },
      });
      go(href(path));
      return "The queue is created.";
    },
  });
}

/** What sets it apart from a plain durable queue. @param {Queue} queue */
export function queueBadges(queue) {
  const has = (/** @type {string} */ name) =>
    `x-${name}` in queue.arguments || name in (queue.effective_policy_definition ?? {});
  return [
    flags({
      [queue.type]: queue.type !== "classic",
      transient: !queue.durable && !queue.exclusive,
      exclusive: queue.exclusive,
      "auto-delete": queue.auto_delete,
      TTL: has("message-ttl"),
      limited: has("max-length") || has("max-length-bytes") || has("max-age"),
      DLX: has("dead-letter-exchange"),
      priority: has("max-priority"),
    }),
    queue.policy && policyBadge(queue.policy),
  ];
}

/** @param {Queue} queue */
export function growth(queue) {
  const rate = rateOf(queue, "messages_ready");
  return rate ? `${rate > 0 ? "+" : "−"}${perSecond(Math.abs(rate))}` : muted("–");
}

/** @type {import("../parts/table.js").Column<Queue>[]} */
const COLUMNS = [
  { title: "Name", cell: (it) => [queueLink(it.vhost, it.name), queueBadges(it)], sort: "name" },
  { ...vhostColumn, minor: true },
  ...depthColumns,
  {
    title: "Growth",
    cell: growth,
    sort: "messages_ready_details.rate",
    numeric: true,
    minor: true,
  },
  {
    title: "Size",
    cell: (it) => (it.message_bytes ? bytes(it.message_bytes) : muted("–")),
    sort: "message_bytes",
    numeric: true,
    minor: true,
  },
  countColumn("Consumers", "consumers", true),
  ...rateColumns(),
];

export const queuesPage = async () => [
  heading("Queues", button("New queue", reporting(newQueue), "primary")),
  await mainTable({
    path: (...vhost) => ["queues", ...vhost],
    scoped: true,
    search: "name",
    columns: COLUMNS,
    key: (it) => [it.vhost, it.name],
    empty: blank(
      "No queues yet",
      "A queue holds messages until a consumer takes them. Clients usually declare their own.",
    ),
  }),
];
