// Looking through a queue's messages without taking any, and moving or replaying them.

import { amended, here } from "../core/address.js";
import { get, isError, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, counted, literal, moment } from "../core/format.js";
import { once, refresh } from "../core/poller.js";
import { openForm } from "../parts/dialog.js";
import { input, nameField } from "../parts/fields.js";
import { exchangeLink, queueLink } from "../parts/names.js";
import { pager } from "../parts/table.js";
import {
  badge,
  blank,
  button,
  card,
  code,
  entries,
  facts,
  flags,
  muted,
} from "../parts/widgets.js";
import { bodyView, decodeBody } from "./body.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Message, Page, Queue } from "../core/types.js" */

const PAGE_SIZE = 20;
const MOST_MOVED = 100_000;
const PREVIEW_LENGTH = 120;
const YEAR_10000_SECONDS = 253_402_300_800;

/** Its latest, if it has one. A client can put anything in that header. @param {Message} message */
function deathOf({ properties }) {
  const deaths = properties.headers?.["x-death"];
  const { queue, reason, count } = (Array.isArray(deaths) && deaths[0]) || {};
  const times = typeof count === "number" ? count : 1;
  return typeof queue === "string" && typeof reason === "string" && { queue, reason, times };
}

/** @param {Queue} queue @param {"Move" | "Replay"} action @param {Child} explanation @param {Child} [fields] */
function openTransfer({ vhost, name, messages_ready }, action, explanation, fields) {
  const most = Math.min(messages_ready, MOST_MOVED);
  openForm(`${action} messages from “${name}”`, {
    action,
    body: () => [
      h("p", {}, explanation),
      fields,
      input("How many", "count", {
        type: "number",
        min: 1,
        max: MOST_MOVED,
        value: most,
        required: true,
        hint: `From the head of the queue, which has ${count(messages_ready)} ready.`,
      }),
    ],
    async run(form) {
      const request = { count: Number(form.text("count")), queue: form.get("queue") ?? undefined };
      const { moved, remaining, stopped } = await post(
        ["queues", vhost, name, action.toLowerCase()],
        request,
      );
      const outcome = `${action === "Move" ? "Moved" : "Replayed"} ${counted(moved, "message")}, leaving ${count(remaining)}.`;
      if (stopped) throw new Error(`${outcome} Some stayed: ${stopped}`);
      return outcome;
    },
  });
}

/** @param {Queue} queue */
const replay = (queue) =>
  openTransfer(
    queue,
    "Replay",
    "Each dead letter goes back to the queue that it last died in, and to no other. It leaves this one only once its copy is confirmed.",
  );

/** @param {Queue} queue */
const move = (queue) =>
  openTransfer(
    queue,
    "Move",
    "A message leaves this queue only once its copy is confirmed.",
    nameField("To queue", "queue", () => ["queues", queue.vhost], { required: true }),
  );

/** @param {Message} message @param {number} position @param {boolean} isChosen */
function entry(message, position, isChosen) {
  const [{ text }, death] = [decodeBody(message), deathOf(message)];
  return h(
    "a",
    { href: amended({ message: position }), "aria-current": isChosen && "true" },
    h(
      "div",
      {},
      muted(count(position)),
      h("span.name", {}, message.routing_key),
      death && badge(death.reason, "warn"),
      muted(bytes(message.payload_bytes)),
    ),
    h("code", {}, text?.slice(0, PREVIEW_LENGTH) ?? "(binary)"),
  );
}

/** Clients also put other units than seconds there. @param {number} seconds */
const stamp = (seconds) =>
  seconds < YEAR_10000_SECONDS ? `${moment(seconds * 1000)} (${seconds})` : String(seconds);

/** @param {string} vhost @param {Message} message @param {number} position */
function details(vhost, message, position) {
  const { headers = {}, delivery_mode, timestamp, ...properties } = message.properties;
  const death = deathOf(message);
  return h(
    "div.stack",
    {},
    card(
      `Message ${count(position)}`,
      [
        bodyView(message),
        facts({
          Exchange: exchangeLink(vhost, message.exchange),
          "Routing key": code(message.routing_key),
          "Died in": death && [
            queueLink(vhost, death.queue),
            badge(death.reason, "warn"),
            death.times > 1 && ` ${death.times} times`,
          ],
          Timestamp: timestamp !== undefined && stamp(/** @type {number} */ (timestamp)),
          ...Object.fromEntries(
            Object.entries(properties).map(([name, value]) => [name, code(literal(value))]),
          ),
        }),
      ],
      flags({ persistent: delivery_mode === 2, redelivered: message.redelivered }),
    ),
    Object.keys(headers).length > 0 && card("Headers", entries(headers)),
  );
}

/** The messages stay as they were fetched, so that they hold still to be read. @param {Queue} queue */
export async function messageBrowser(queue) {
  const lastPage = Math.ceil(queue.messages_ready / PAGE_SIZE);
  const wanted = Math.trunc(Number(here().query.page)) || 1;
  /** @type {Page<Message>} */
  let found;
  try {
    const query = {
      page: Math.max(1, Math.min(wanted, lastPage)),
      page_size: PAGE_SIZE,
      encoding: "base64",
    };
    const fetch = () => get(["queues", queue.vhost, queue.name, "messages"], query);
    found = await once(`messages ${wanted}`, fetch);
    if (found.items.length === 0 && lastPage > 0) found = await once(`arrived ${wanted}`, fetch);
  } catch (error) {
    if (!isError(error, 400) && !isError(error, "not_authorised")) throw error;
    return card(
      "Ready messages",
      blank("They cannot be shown", /** @type {Error} */ (error).message),
    );
  }
  const { items, page, total_count } = found;
  const again = button("Refresh", refresh);
  if (items.length === 0) {
    const held = queue.messages_unacknowledged;
    const note = held > 0 && `Consumers hold ${counted(held, "message")}, which cannot be browsed.`;
    return card("Ready messages", blank("No messages are waiting", note), again);
  }
  // Nothing can be taken out of a stream.
  const canMove = queue.type !== "stream";
  const first = (page - 1) * PAGE_SIZE + 1;
  const chosen = Math.max(
    0,
    items.findIndex((_, index) => `${first + index}` === here().query.message),
  );
  return [
    h(
      "div.bar",
      {},
      muted(
        `${counted(total_count, "message")} ready. Browsing takes none, and marks none as redelivered.`,
      ),
      h(
        "div.actions",
        {},
        again,
        canMove && button("Move", () => move(queue)),
        canMove &&
          items.some(deathOf) &&
          button("Replay dead letters", () => replay(queue), "primary"),
      ),
    ),
    h(
      "div.browser",
      {},
      h(
        "section.card",
        { "aria-label": "Ready messages" },
        h(
          "div.entries",
          {},
          items.map((message, index) => entry(message, first + index, index === chosen)),
        ),
        pager("", page, PAGE_SIZE, total_count),
      ),
      details(queue.vhost, items[chosen], first + chosen),
    ),
  ];
}
