// The small pieces that pages are made of.

import { amended, here, href } from "../core/address.js";
import { h } from "../core/dom.js";
import { count, counted, literal, perSecond } from "../core/format.js";
import { icon } from "./icons.js";

/** @import { Child } from "../core/dom.js" */

/** @typedef {"good" | "warn" | "bad" | ""} Tone */

/** What one tab leaves in the query means nothing to the next. */
const FRESH = { page: "", search: "", sort: "", reverse: "" };

/** @param {Child} title @param {Child[]} actions */
export const heading = (title, ...actions) =>
  h("header.heading", {}, h("h1", {}, title), h("div.actions", {}, actions));

/**
 * The heading of one thing's page.
 * @param {string} section The title of its list. @param {Child} title @param {Child} badges @param {Child[]} actions
 */
export const detailHeading = (section, title, badges, ...actions) =>
  h(
    "header.heading",
    {},
    h("a.back", { href: href([here().path[0]]) }, section),
    h("div.title", {}, h("h1.name", {}, title), badges),
    h("div.actions", {}, actions),
  );

/** @param {string} title @param {Child} content @param {Child[]} actions */
export const card = (title, content, ...actions) =>
  h(
    "section.card",
    { key: title, "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div.actions", {}, actions)),
    content,
  );

/** Side by side where there is room. @param {Child[]} cards */
export const columns = (...cards) => h("div.columns", {}, cards);

/** @param {string} label @param {() => unknown} onclick @param {"primary" | "danger"} [kind] */
export const button = (label, onclick, kind) =>
  h("button", { type: "button", class: kind, onclick }, label);

/** @param {string} name @param {string} label @param {() => unknown} onclick */
export const iconButton = (name, label, onclick) =>
  h("button.plain", { type: "button", title: label, "aria-label": label, onclick }, icon(name));

/** @param {Child} text @param {Tone} tone */
export const badge = (text, tone = "") => h("span.badge", { class: tone }, text);

/** A badge for each that is true. @param {Record<string, unknown>} named */
export const flags = (named) => Object.keys(named).map((name) => !!named[name] && badge(name));

/** @param {{ tags: string[] }} owner */
export const tagBadges = ({ tags }) => tags.map((tag) => badge(tag));

/** @param {string} name */
export const policyBadge = (name) => h("span.badge", { title: name }, "policy");

/** @param {string} state */
export const stateBadge = (state) =>
  badge(
    state,
    state === "running"
      ? "good"
      : ["blocked", "terminated", "error"].includes(state)
        ? "bad"
        : "warn",
  );

/** @param {Tone} tone @param {Child} lead @param {Child} [detail] */
export const banner = (tone, lead, detail) =>
  h(
    "p.banner",
    { class: tone, role: tone === "bad" && "alert" },
    h("strong", {}, lead),
    " ",
    detail,
  );

/** In place of content that there is none of. @param {Child} lead @param {Child} [detail] */
export const blank = (lead, detail) =>
  h("div.blank", {}, h("div.lead", {}, lead), detail && h("p", {}, detail));

/** @param {Child} text */
export const muted = (text) => h("span.muted", {}, text);

/** A count that a confirmation turns on. @param {number} value @param {string} noun */
export const stressed = (value, noun) => h("strong", {}, counted(value, noun));

/** Text in which every character counts. @param {string} text */
export const code = (text) => (text === "" ? muted("(empty)") : h("code", {}, text));

/** Zeros recede, so that the eye finds the rest. @param {number} value */
export const figure = (value) => (value ? count(value) : muted("0"));

/** @param {number} value */
export const rate = (value) => (value ? perSecond(value) : muted("–"));

/** @param {[label: string, value: Child, note?: Child][]} items */
export const tiles = (...items) =>
  h(
    "dl.tiles",
    {},
    items.map(([label, value, note]) =>
      h("div", {}, h("dt", {}, label), h("dd", {}, value), h("dd.note", {}, note)),
    ),
  );

/** Leaves out those without a value. @param {Record<string, Child>} named */
export const facts = (named) =>
  h(
    "dl.facts",
    {},
    Object.entries(named).map(
      ([name, value]) =>
        (value || value === 0) && h("div", { key: name }, h("dt", {}, name), h("dd", {}, value)),
    ),
  );

/** An AMQP table, a row for each entry. @param {Record<string, unknown>} table */
export function entries(table) {
  const show = (/** @type {unknown} */ value) =>
    code(typeof value === "object" ? JSON.stringify(value, null, 2) : literal(value));
  return facts(
    Object.fromEntries(Object.entries(table).map(([name, value]) => [name, show(value)])),
  );
}

/** An AMQP table in a line. @param {Record<string, unknown> | undefined} table */
export const chips = (table = {}) =>
  Object.entries(table).map(([name, value]) =>
    h("span.chip", {}, muted(`${name} `), literal(value) || '""'),
  );

/** @param {number} fraction */
export const meter = (fraction) =>
  h("span.meter", { class: fraction > 0.85 && "high", style: { "--fill": Math.min(1, fraction) } });

/**
 * Links that choose a view, which is kept in the query. Returns the choice, and the links.
 * @param {string} parameter @param {string[]} titles @param {string} [preferred]
 * @returns {[string, Child]}
 */
export function tabs(parameter, titles, preferred = titles[0]) {
  const chosen = titles.find((it) => it.toLowerCase() === here().query[parameter]) ?? preferred;
  const link = (/** @type {string} */ title) =>
    h(
      "a",
      {
        href: amended({ [parameter]: title.toLowerCase(), ...(parameter === "tab" && FRESH) }),
        "aria-current": title === chosen && "true",
      },
      title,
    );
  return [chosen, h("div.tabs", {}, titles.map(link))];
}
