// The routing around an exchange or a queue, drawn as two trees that meet at it.

import { href } from "../core/address.js";
import { getFirst, lookUp } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, literal, perSecond, rateOf } from "../core/format.js";
import { icon } from "./icons.js";
import { exchangeLink, queueLink } from "./names.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Binding, Exchange, Page, Queue, Settings } from "../core/types.js" */

/**
 * A `fallback` edge is taken only when something fails, and an `unused` one was not taken.
 * @typedef {{ box: Child, label?: Child, edge?: "fallback" | "taken" | "unused", branches?: Branch[] }} Branch
 */

/** How many bindings are drawn at each distance from the middle. */
const WIDTHS = [8, 3];

/** @param {"queue" | "exchange"} kind @param {string} vhost @param {string} name @param {Child} [note] */
export const box = (kind, vhost, name, note) =>
  h(
    "div.box",
    { class: kind },
    icon(`${kind}s`),
    h("div", {}, (kind === "queue" ? queueLink : exchangeLink)(vhost, name), h("small", {}, note)),
  );

/** @param {Child} text @param {string} [to] */
export const remark = (text, to) => h(to ? "a.box.remark" : "div.box.remark", { href: to }, text);

/** What a binding matches. @param {Pick<Binding, "routing_key" | "arguments">} binding */
export function condition(binding) {
  const terms = Object.entries(binding.arguments).map(
    ([name, value]) => `${name}=${literal(value)}`,
  );
  return [binding.routing_key, ...terms].filter(Boolean).join(" ");
}

/** @param {Branch[]} branches @returns {Child} */
function tree(branches) {
  const item = (/** @type {Branch} */ { box, label, edge, branches = [] }) =>
    h("li", { class: edge }, h("div.edge", {}, label && h("code", {}, label)), box, tree(branches));
  return branches.length > 0 && h("ul", {}, branches.map(item));
}

/** @param {Branch[]} before @param {Child} middle @param {Branch[]} after */
export const picture = (before, middle, after) =>
  h(
    "div.scroller",
    {},
    h(
      "div.picture",
      {},
      h("div.before", {}, tree(before)),
      h("div.middle", {}, middle),
      h("div.after", {}, tree(after)),
    ),
  );

/** An argument, or else what a policy sets. @param {Settings} object @param {string} argument */
function setting(object, argument) {
  const value =
    object.arguments[argument] ?? object.effective_policy_definition?.[argument.replace(/^x-/, "")];
  return typeof value === "string" ? value : undefined;
}

/** @param {Queue} queue */
const queueBox = ({ vhost, name, messages }) =>
  box("queue", vhost, name, counted(messages, "message"));

/** @param {Exchange} exchange */
function exchangeBox({ vhost, name, type, message_stats }) {
  const rate = rateOf(message_stats, "publish_in");
  return box("exchange", vhost, name, rate ? `${type} · ${perSecond(rate)}` : type);
}

/**
 * One branch for each thing at the far `end` of some bindings.
 * @param {string[]} path @param {"source" | "destination"} end @param {number} depth
 * @returns {Promise<Branch[]>}
 */
async function neighbours(path, end, depth) {
  /** @type {Page<Binding>} */
  const { items, total_count } = await getFirst(path, WIDTHS[depth], { implied: "false" });
  const kindOf = (/** @type {Binding} */ it) =>
    end === "source" ? "exchange" : it.destination_type;
  const groups = Map.groupBy(items, (binding) => `${kindOf(binding)} ${binding[end]}`);
  const branches = [...groups.values()].map(async (bindings) => {
    const [{ vhost, [end]: name }] = bindings;
    const label = bindings.map(condition).filter(Boolean).join("\n");
    if (kindOf(bindings[0]) === "exchange")
      return { label, ...(await exchangeBranch(vhost, name, end, depth + 1)) };
    const queue =
      depth === 0 && (await lookUp(["queues", vhost, name], { columns: "vhost,name,messages" }));
    return { label, box: queue ? queueBox(queue) : box("queue", vhost, name) };
  });
  const more = total_count - items.length;
  const all = href(["bindings"], { vhost: path[1], search: path[2] });
  const rest = more > 0 ? [{ box: remark(counted(more, "more binding"), all) }] : [];
  return [...(await Promise.all(branches)), ...rest];
}

/** @param {string} vhost @param {string} name @param {"source" | "destination"} end @param {number} depth @returns {Promise<Branch>} */
async function exchangeBranch(vhost, name, end, depth) {
  if (depth >= WIDTHS.length) return { box: box("exchange", vhost, name) };
  /** @type {Exchange | undefined} */
  const exchange = await lookUp(["exchanges", vhost, name]);
  if (!exchange) return { box: box("exchange", vhost, name, "does not exist") };
  return { box: exchangeBox(exchange), branches: await beyond(exchange, end, depth) };
}

/** @param {Exchange} exchange @param {"source" | "destination"} end @param {number} depth @returns {Promise<Branch[]>} */
async function beyond(exchange, end, depth) {
  const { vhost, name } = exchange;
  const path = ["exchanges", vhost, name, "bindings", end === "source" ? "destination" : "source"];
  if (end === "source") return neighbours(path, end, depth);
  if (name === "") return [{ box: remark("The queue that the key names") }];
  const branches = await neighbours(path, end, depth);
  const alternate = setting(exchange, "alternate-exchange");
  if (alternate) {
    const branch = await exchangeBranch(vhost, alternate, end, depth + 1);
    branches.push({ ...branch, label: "if unroutable", edge: "fallback" });
  }
  return branches;
}

/** @param {Exchange} exchange */
export async function exchangePicture(exchange) {
  const [before, after] = await Promise.all([
    beyond(exchange, "source", 0),
    beyond(exchange, "destination", 0),
  ]);
  if (after.length === 0)
    after.push({ box: remark("No bindings: messages are dropped"), edge: "unused" });
  return picture(before, exchangeBox(exchange), after);
}

/** @param {Queue} queue */
export async function queuePicture(queue) {
  const { vhost, name, consumers } = queue;
  const before = await neighbours(["queues", vhost, name, "bindings"], "source", 0);
  before.push({ box: box("exchange", vhost, "", "by the queue's name") });
  const all = href(["consumers"], { vhost, search: name });
  /** @type {Branch[]} */
  const after = [
    consumers
      ? { box: remark(counted(consumers, "consumer"), all) }
      : { box: remark("No consumers"), edge: "unused" },
  ];
  const deadLetters = setting(queue, "x-dead-letter-exchange");
  if (deadLetters !== undefined) {
    const key = setting(queue, "x-dead-letter-routing-key");
    const branch = await exchangeBranch(vhost, deadLetters, "destination", 1);
    after.push({
      ...branch,
      label: key ? `dead letters\nas ${key}` : "dead letters",
      edge: "fallback",
    });
  }
  return picture(before, queueBox(queue), after);
}
