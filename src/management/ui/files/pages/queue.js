// One queue.

import { go, href } from "../core/address.js";
import { get, remove } from "../core/api.js";
import { bytes, count, counted, perSecond, rateOf } from "../core/format.js";
import { record } from "../core/history.js";
import { confirm, reporting } from "../parts/dialog.js";
import { vhostLink } from "../parts/names.js";
import { queuePicture } from "../parts/picture.js";
import { depthChart, ratesChart } from "../parts/traffic.js";
import {
  button,
  card,
  columns,
  detailHeading,
  facts,
  stressed,
  tabs,
  tiles,
} from "../parts/widgets.js";
import { bindingsCard } from "./bindings.js";
import { consumersCard } from "./consumers.js";
import { messageBrowser } from "./messages.js";
import { settingFacts } from "./policies.js";
import { openPublish } from "./publish.js";
import { growth, queueBadges } from "./queues.js";

/** @import { Queue } from "../core/types.js" */

/** @param {string[]} path */
async function purge(path) {
  /** @type {Queue} */
  const { name, messages_ready } = await get(path);
  confirm({
    action: "Purge",
    kind: "queue",
    name,
    loss: [
      "This drops its ",
      stressed(messages_ready, "ready message"),
      ", and any that arrive before you confirm. It cannot be undone.",
    ],
    run: () => remove([...path, "contents"]).then(() => "The queue is purged."),
  });
}

/** @param {string[]} path */
async function destroy(path) {
  /** @type {Queue} */
  const { name, messages, consumers } = await get(path);
  confirm({
    action: "Delete",
    kind: "queue",
    name,
    loss: [
      "This drops its ",
      stressed(messages, "message"),
      " and its bindings, and cancels ",
      stressed(consumers, "consumer"),
      ". It cannot be undone.",
    ],
    async run() {
      // Whoever agreed to lose nothing does not lose what has arrived since.
      if (messages === 0 && (await get(path)).messages > 0)
        throw new Error("It is no longer empty. Look again.");
      await remove(path);
      go(href(["queues"]));
      return "The queue is deleted.";
    },
  });
}

/** @param {Queue} queue @returns {Parameters<typeof tiles>} */
function holdings(queue) {
  const [kept, consumers] = [count(queue.messages_ready), counted(queue.consumers, "consumer")];
  if (queue.type === "stream") {
    const { first_offset: first, committed_offset: last } = queue;
    return [
      ["Kept", kept, `for ${consumers}`],
      ["Last offset", last < 0 ? "–" : count(last), `kept from ${count(first)}`],
      ["Size", bytes(queue.stored_bytes), "stored"],
    ];
  }
  return [
    ["Ready", kept, rateOf(queue, "messages_ready") ? growth(queue) : "steady"],
    ["Unacked", count(queue.messages_unacknowledged), `with ${consumers}`],
    ["Size", bytes(queue.message_bytes), "of bodies"],
  ];
}

/** @param {Queue} queue @param {import("../core/history.js").Sample<Queue>[]} samples */
const summary = (queue, samples) => [
  tiles(
    ...holdings(queue),
    [
      "Published",
      perSecond(rateOf(queue.message_stats, "publish")),
      `${count(queue.message_stats.publish)} in all`,
    ],
    [
      "Delivered",
      perSecond(rateOf(queue.message_stats, "deliver_get")),
      `${count(queue.message_stats.deliver_get)} in all`,
    ],
  ),
  columns(ratesChart(samples), depthChart(samples)),
  consumersCard(queue.consumer_details, "Queue", queue.name),
  card(
    "Settings",
    facts({
      "Virtual host": vhostLink(queue.vhost),
      Type: `${queue.type}, ${queue.durable ? "durable" : "transient"}`,
      Shard: queue.shard,
      ...settingFacts(queue),
    }),
  ),
];

/** @param {Queue} queue */
const routing = (queue) =>
  Promise.all([
    queuePicture(queue).then((picture) => card("Routing", picture)),
    bindingsCard("Bindings", ["queues", queue.vhost, queue.name, "bindings"], {
      vhost: queue.vhost,
      destination: queue.name,
      destination_type: "queue",
    }),
  ]);

/** @param {string} vhost @param {string} name */
export async function queuePage(vhost, name) {
  const path = ["queues", vhost, name];
  /** @type {Queue} */
  const queue = await get(path);
  const samples = record(path, /** @type {Queue} */ ({ ...queue, consumer_details: [] }));
  const [tab, links] = tabs("tab", ["Summary", "Messages", "Routing"]);
  return [
    detailHeading(
      "Queues",
      name,
      queueBadges(queue),
      button("Publish", () => openPublish(vhost, "", name)),
      queue.type !== "stream" &&
        button(
          "Purge",
          reporting(() => purge(path)),
          "danger",
        ),
      button(
        "Delete",
        reporting(() => destroy(path)),
        "danger",
      ),
    ),
    links,
    tab === "Summary" && summary(queue, samples),
    tab === "Messages" && (await messageBrowser(queue)),
    tab === "Routing" && (await routing(queue)),
  ];
}
