// The editor for arguments, headers and policy definitions.

import { find, h, render } from "../core/dom.js";
import { parseJson } from "../core/format.js";
import { options } from "./fields.js";
import { iconButton } from "./widgets.js";

/** A name that is offered, with a value of its type to start from. @typedef {Record<string, unknown>} Presets */

/** @type {Record<string, (value: unknown) => boolean>} */
const TYPES = {
  // An input would drop the line breaks.
  text: (value) => typeof value === "string" && !/[\r\n]/.test(value),
  number: (value) => /^-?\d/.test(JSON.stringify(value)),
  boolean: (value) => typeof value === "boolean",
  JSON: () => true,
};

/**
 * @param {string} label @param {string} name
 * @param {Record<string, unknown>} initial @param {Presets} presets
 */
export function pairsField(label, name, initial = {}, presets = {}) {
  /** @param {HTMLElement} element */
  function start(element) {
    let serial = 0;
    let rows = Object.entries(initial).map(([key, value]) => ({ id: serial++, key, value }));

    /** @param {string} key @param {unknown} value */
    function add(key, value) {
      rows.push({ id: serial++, key, value });
      draw();
      const input = [...element.querySelectorAll("input")].at(key ? -1 : -2);
      input?.focus();
      input?.select();
    }

    /** @param {number} id */
    function drop(id) {
      rows = rows.filter((row) => row.id !== id);
      draw();
      find(".offer", element).focus();
    }

    /** @param {(typeof rows)[number]} row */
    const line = ({ id, key, value }) =>
      h(
        "div.pair",
        { key: `${id}` },
        h("input", {
          name: `${name}.key`,
          value: key,
          placeholder: "name",
          "aria-label": `${label}: name`,
          spellcheck: "false",
        }),
        h("input", {
          name: `${name}.value`,
          value: TYPES.text(value) ? value : JSON.stringify(value),
          placeholder: "value",
          "aria-label": `${label}: value`,
          spellcheck: "false",
        }),
        h(
          "select",
          { name: `${name}.type`, "aria-label": `${label}: type` },
          options(
            Object.keys(TYPES),
            Object.keys(TYPES).find((type) => TYPES[type](value)),
          ),
        ),
        iconButton("remove", "Remove", () => drop(id)),
      );

    /** @param {string} text @param {string} key @param {unknown} value */
    const offer = (text, key, value) =>
      h("button.offer", { type: "button", onclick: () => add(key, value) }, text);

    const draw = () =>
      render(element, [
        h("legend", {}, label),
        rows.map(line),
        h(
          "div.offers",
          {},
          offer("+ Add", "", ""),
          Object.entries(presets).map(([key, value]) => offer(key, key, value)),
        ),
      ]);
    draw();
  }
  const key = JSON.stringify([name, Object.keys(presets)]);
  return h("fieldset.pairs", { key, own: (element, isNew) => isNew && start(element) });
}

/** Throws rather than leave a value out or change it. @param {FormData} form @param {string} name */
export function readPairs(form, name) {
  const [keys, values, types] = ["key", "value", "type"].map((part) =>
    form.getAll(`${name}.${part}`).map(String),
  );
  /** @param {number} index @returns {unknown} */
  function read(index) {
    if (types[index] === "text") return values[index];
    try {
      const value = parseJson(values[index]);
      if (TYPES[types[index]](value)) return value;
    } catch {
      // It is reported below.
    }
    throw new Error(`The value of “${keys[index]}” is not valid as ${types[index]}.`);
  }
  for (const [index, key] of keys.entries()) {
    if (!key && values[index]) throw new Error(`The value “${values[index]}” has no name.`);
    if (key && keys.indexOf(key) < index) throw new Error(`“${key}” is given twice.`);
  }
  return Object.fromEntries(keys.flatMap((key, index) => (key ? [[key, read(index)]] : [])));
}
