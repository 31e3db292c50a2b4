// Forms in a modal dialog, confirmations, and the notices that follow them.

import { find, h, render } from "../core/dom.js";
import { refresh } from "../core/poller.js";
import { Form, input } from "./fields.js";
import { banner, button } from "./widgets.js";

/** @import { Child } from "../core/dom.js" */

const NOTICE_MS = 6000;
let noticeTimer = 0;

/** @param {string} text */
export function notify(text) {
  render(find("#notices"), h("p", { key: text }, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(find("#notices"), null), NOTICE_MS);
}

/**
 * `body` is drawn again at each change. `run` returns a notice, or throws what is wrong. With
 * `repeats`, the form stays open and shows what `run` returns.
 * @typedef {{
 *   action: string, body: (form: Form) => Child, run: (form: Form) => Promise<Child>,
 *   danger?: boolean, repeats?: boolean,
 * }} FormSpec
 */

/**
 * Runs a form in an element.
 * @param {HTMLElement} host @param {FormSpec} spec @param {(outcome?: Child) => void} [close]
 */
export function mountForm(host, { action, body, run, danger, repeats }, close) {
  let [isBusy, values] = [false, new Form()];
  /** @type {Child} */
  let outcome;

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    [isBusy, outcome, values] = [true, null, new Form(event.target)];
    draw();
    try {
      outcome = await run(values);
      if (!repeats && close) return close(outcome);
    } catch (error) {
      const reason = error instanceof Error ? error.message : String(error);
      outcome = banner("bad", reason);
      // It was closed while the broker was at work.
      if (!host.isConnected) notify(reason);
    }
    isBusy = false;
    draw();
  }

  /** @param {{ currentTarget: HTMLFormElement }} event */
  function onchange({ currentTarget }) {
    values = new Form(currentTarget);
    draw();
  }

  const draw = () =>
    render(
      host,
      h(
        "form",
        { onsubmit, onchange },
        body(values),
        h("div.outcome", { role: "status" }, outcome),
        h(
          "footer.actions",
          {},
          close && button(repeats ? "Close" : "Cancel", () => close()),
          h(
            "button",
            { class: danger ? "danger filled" : "primary", "aria-busy": isBusy && "true" },
            action,
          ),
        ),
      ),
    );
  draw();
}

/** @param {Child} title @param {FormSpec} spec */
export function openForm(title, spec) {
  const holder = document.body.appendChild(document.createElement("div"));
  /** @param {Child} [outcome] */
  function close(outcome) {
    dialog.close();
    if (typeof outcome === "string") notify(outcome);
  }
  function onclose() {
    holder.remove();
    refresh();
  }
  render(
    holder,
    h(
      "dialog",
      { "aria-labelledby": "dialog-title", onclose },
      h("h2.name", { id: "dialog-title" }, title),
      h("div", { own: (host) => mountForm(host, spec, close) }),
    ),
  );
  const dialog = /** @type {HTMLDialogElement} */ (find("dialog", holder));
  dialog.showModal();
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Asks before something is destroyed. With `typed`, that name has to be typed out.
 * @param {{ action: string, kind: string, name: string, loss: Child, typed?: boolean, run: FormSpec["run"] }} spec
 */
export function confirm({ action, kind, name, loss, typed, run }) {
  openForm(`${action} ${kind} “${name}”?`, {
    action,
    danger: true,
    body: () => [h("div.loss", {}, loss), !!typed && input("Type its name to confirm", "typed")],
    run(form) {
      if (typed && form.text("typed") !== name) throw new Error("That is not its name.");
      return run(form);
    },
  });
}

/** For a click that has to fetch before it can open a dialog. @param {() => Promise<unknown>} task */
export const reporting = (task) => () => task().catch((error) => notify(error.message));
