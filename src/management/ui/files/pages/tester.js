// The route tester: which queues a message would reach, and why. The broker's own matchers decide.

import { amended, go, here } from "../core/address.js";
import { isError, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted, duration, parseJson } from "../core/format.js";
import { once, refresh } from "../core/poller.js";
import { vhostNames } from "../core/session.js";
import { mountForm } from "../parts/dialog.js";
import { input, nameField, row, vhostField } from "../parts/fields.js";
import { exchangeInUrl, exchangeLink, queueLink } from "../parts/names.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { box, condition, picture, remark } from "../parts/picture.js";
import { badge, banner, blank, card, code, heading } from "../parts/widgets.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Branch } from "../parts/picture.js" */

/** @typedef {import("../core/types.js").Binding & { matched_keys: string[] }} Tried */
/**
 * @typedef {{
 *   exchange: string, type: string, binding_count: number, followed_count: number,
 *   followed: Tried[], passed_over: Tried[], alternate_exchange: string | null, delay_ms: number | null,
 * }} Step
 */
/** @typedef {{ routed: boolean, queue_count: number, queues: string[], steps: Step[], steps_left_out: boolean }} Answer */

const MOST_NAMED = 20;
const DRAWN = { followed: 12, passedOver: 4 };

/** @param {string} vhost @param {string} key @param {Answer} answer */
function drawing(vhost, key, { steps, queues }) {
  const undrawn = new Map(steps.map((step) => [step.exchange, step]));

  /** @param {string} name @returns {Branch} */
  function exchange(name) {
    const step = undrawn.get(name);
    undrawn.delete(name);
    return { box: box("exchange", vhost, name, step?.type), branches: step && branches(step) };
  }

  /** @param {Tried} binding @returns {Branch} */
  function edge(binding) {
    const { destination, destination_type: kind, matched_keys: keys } = binding;
    const label =
      condition(binding) +
      (keys.length > 0 && !keys.includes(key) ? `\nby CC ${keys.join(", ")}` : "");
    if (keys.length === 0) return { label, edge: "unused", box: box(kind, vhost, destination) };
    return {
      label,
      edge: "taken",
      ...(kind === "queue" ? { box: box(kind, vhost, destination) } : exchange(destination)),
    };
  }

  /** @param {Step} step @returns {Branch[]} */
  function branches(step) {
    if (step.exchange === "")
      return queues.map((name) => ({ edge: "taken", box: box("queue", vhost, name) }));
    if (step.delay_ms)
      return [{ edge: "taken", box: remark(`Held for ${duration(step.delay_ms / 1000)}`) }];
    const [followed, passedOver] = [
      step.followed.slice(0, DRAWN.followed),
      step.passed_over.slice(0, DRAWN.passedOver),
    ];
    /** @param {number} more @param {Branch["edge"]} edge @returns {Branch[]} */
    const rest = (more, edge) => (more > 0 ? [{ edge, box: remark(`${count(more)} more`) }] : []);
    /** @type {Branch[]} */
    const alternate = step.alternate_exchange
      ? [{ label: "alternate", edge: "taken", ...exchange(step.alternate_exchange) }]
      : [];
    return [
      ...followed.map(edge),
      ...rest(step.followed_count - followed.length, "taken"),
      ...alternate,
      ...passedOver.map(edge),
      ...rest(step.binding_count - step.followed_count - passedOver.length, "unused"),
    ];
  }

  const first = exchange(steps[0].exchange);
  return picture([], first.box, first.branches ?? []);
}

/** @param {string} vhost @param {Step} step @returns {Child} */
function reason(
  vhost,
  { exchange, type, binding_count, followed_count, alternate_exchange, delay_ms },
) {
  if (exchange === "") return "sends a message to the queue that its key names, if there is one.";
  if (delay_ms)
    return [
      "holds it for ",
      duration(delay_ms / 1000),
      ", and routes it only then. Test without ",
      code("x-delay"),
      " to see where.",
    ];
  const all = counted(binding_count, "binding");
  if (followed_count === 0) {
    const onward = alternate_exchange && [
      ", so it passes the message to its alternate, ",
      exchangeLink(vhost, alternate_exchange),
    ];
    return [binding_count ? `has ${all}, and none matches` : "has no bindings", onward, "."];
  }
  /** @type {Record<string, string>} */
  const rules = {
    direct: "those whose key is the same",
    topic: "those whose pattern fits the key",
    headers: "those whose arguments fit the headers",
    fanout: "it ignores the key",
    "x-consistent-hash": "a hash picks the destination",
  };
  return `follows ${count(followed_count)} of its ${all}${rules[type] ? `: ${rules[type]}` : ""}.`;
}

/** @param {string} vhost @param {string} key @param {Answer} answer */
function verdict(vhost, key, answer) {
  const { routed, queue_count, steps } = answer;
  const queues = answer.queues.slice(0, MOST_NAMED);
  const more = queue_count - queues.length;
  const lead =
    queue_count > 0
      ? `It would reach ${counted(queue_count, "queue")}:`
      : routed
        ? "It would be delayed."
        : "It would reach no queue.";
  const names = queues.map((name, index) => [index > 0 && ", ", queueLink(vhost, name)]);
  const detail = routed
    ? [names, more > 0 && ` and ${count(more)} more`]
    : "It would be dropped, or returned if it is mandatory.";
  const lines = steps.map((step) =>
    h("li", {}, exchangeLink(vhost, step.exchange), badge(step.type), " ", reason(vhost, step)),
  );
  return [
    banner(routed ? "good" : "warn", lead, detail),
    card("Why", [
      drawing(vhost, key, answer),
      h(
        "ol.steps",
        {},
        lines,
        answer.steps_left_out && h("li", {}, "It goes through more exchanges than are shown."),
      ),
    ]),
  ];
}

/** @param {string} text From the address, which may have been cut short or edited. */
function headersIn(text) {
  try {
    if (text.startsWith("{")) return parseJson(text);
  } catch {
    // It is reported below.
  }
  throw new Error("The headers in this address are not a JSON object.");
}

export async function testerPage() {
  const vhosts = await vhostNames();
  const { vhost = vhosts[0], exchange, key = "", headers: spelled = "{}" } = here().query;
  const headers = headersIn(spelled);
  /** @type {import("../parts/dialog.js").FormSpec} */
  const form = {
    action: "Test",
    body: () => [
      row(
        vhostField(vhosts, vhost),
        nameField("Exchange", "exchange", (form) => ["exchanges", form.text("vhost")], {
          value: exchange,
          placeholder: "(default)",
        }),
        input("Routing key", "key", { value: key }),
      ),
      pairsField("Headers", "headers", headers, { CC: ["another.key"], "x-delay": 5000 }),
    ],
    async run(form) {
      const headers = JSON.stringify(readPairs(form, "headers"));
      const query = {
        vhost: form.text("vhost"),
        exchange: exchangeInUrl(form.text("exchange")),
        key: form.text("key"),
        headers,
      };
      host.dataset.shows = amended(query);
      go(host.dataset.shows);
      await refresh();
      return null;
    },
  };
  /** @type {HTMLElement} */
  let host;
  /** Starts the form afresh unless it is what led to this address. @param {HTMLElement} element */
  function own(element) {
    if (element.dataset.shows === amended({})) return;
    [host, element.dataset.shows] = [element, amended({})];
    element.replaceChildren();
    mountForm(element, form);
  }
  const test = () =>
    post(["exchanges", vhost, exchange, "route"], { routing_key: key, properties: { headers } });
  const result = exchange
    ? await once(location.hash, test).then(
        (answer) => verdict(vhost, key, answer),
        (error) => (isError(error, 0) ? Promise.reject(error) : banner("bad", error.message)),
      )
    : blank(
        "Where would a message go?",
        "Give an exchange, a key and any headers. Nothing is published.",
      );
  return [heading("Route tester"), h("section.card.padded.inline", { own }), result];
}
