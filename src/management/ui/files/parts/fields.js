// The fields of forms, and reading them.

import { here } from "../core/address.js";
import { getFirst } from "../core/api.js";
import { find, h, render } from "../core/dom.js";

/** @import { Child, Props } from "../core/dom.js" */

/** @param {string} label @param {Child} control @param {Child} [hint] */
export const labelled = (label, control, hint) =>
  h(
    "div.field",
    { key: label },
    h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, hint),
  );

/** @param {string} label @param {string} name @param {Props & { hint?: Child }} props */
export const input = (label, name, { hint, ...props } = {}) =>
  labelled(
    label,
    h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props }),
    hint,
  );

/** @param {string} label @param {string} name @param {string} text @param {Props & { hint?: Child }} props */
export const textArea = (label, name, text = "", { hint, ...props } = {}) =>
  labelled(label, h("textarea", { name, rows: 6, spellcheck: "false", ...props }, text), hint);

/** @param {string[]} choices @param {string} [chosen] */
export const options = (choices, chosen) =>
  choices.map((value) => h("option", { key: value, value, selected: value === chosen }, value));

/** @param {string} label @param {string} name @param {string[]} choices @param {string} [chosen] */
export const select = (label, name, choices, chosen) =>
  labelled(label, h("select", { name, "aria-label": label }, options(choices, chosen)));

/** @param {string} label @param {string} name @param {boolean} checked @param {string} [hint] */
export const checkbox = (label, name, checked, hint) =>
  h(
    "div.check",
    { key: name },
    h("label", {}, h("input", { type: "checkbox", name, checked }), label),
    hint && h("small", {}, hint),
  );

/** @param {Child[]} fields */
export const row = (...fields) => h("div.row", {}, fields);

/** Hidden where there is no choice. @param {string[]} names @param {string} chosen */
export const vhostField = (names, chosen = here().query.vhost) =>
  names.length === 1
    ? h("input", { type: "hidden", name: "vhost", value: names[0] })
    : select("Virtual host", "vhost", names, chosen);

/**
 * A name, with suggestions from the broker as it is typed.
 * @param {string} label @param {string} name @param {(form: Form) => string[]} list The route.
 * @param {Props} props
 */
export function nameField(label, name, list, props = {}) {
  const id = `suggestions-${name}`;
  /** @param {{ target: HTMLInputElement & { form: HTMLFormElement } }} event */
  async function suggest({ target }) {
    const search = target.value;
    // Typing works as well without suggestions.
    const found = await getFirst(list(new Form(target.form)), 20, {
      search,
      columns: "name",
    }).catch(() => {});
    if (!found || target.value !== search) return;
    const names = found.items.map((/** @type {{ name: string }} */ item) => item.name);
    render(find(`#${id}`, target.form), options(names.filter(Boolean)));
  }
  return [
    input(label, name, { list: id, onfocus: suggest, oninput: suggest, ...props }),
    h("datalist", { id, key: id, own() {} }),
  ];
}

/** What a form holds at one moment. */
export class Form extends FormData {
  /** @param {string} name */
  text(name) {
    return String(this.get(name) ?? "");
  }
}
