// Logging in.

import { h } from "../core/dom.js";
import { refresh } from "../core/poller.js";
import { logIn } from "../core/session.js";
import { mountForm } from "../parts/dialog.js";
import { input } from "../parts/fields.js";
import { banner } from "../parts/widgets.js";

/** @type {import("../parts/dialog.js").FormSpec} */
const FORM = {
  action: "Log in",
  body: () => [
    input("User name", "user", { required: true, autofocus: true, autocomplete: "username" }),
    input("Password", "password", { type: "password", autocomplete: "current-password" }),
  ],
  async run(form) {
    await logIn(form.text("user"), form.text("password"));
    await refresh();
    return null;
  },
};

/** @param {boolean} hasEnded Whether the user was logged in until now. */
export const loginPage = (hasEnded) =>
  h(
    "main.login",
    {},
    h("div.brand", {}, h("img", { src: "ui/icon.svg", alt: "" }), "shardmq"),
    h(
      "section.card",
      {},
      h("h1", {}, "Log in"),
      hasEnded &&
        banner(
          "warn",
          "Your session has ended.",
          "It timed out, the password changed, or the broker restarted.",
        ),
      h("div", { own: (host, isNew) => isNew && mountForm(host, FORM) }),
    ),
    h(
      "p.muted",
      {},
      "A new broker has the user guest, with the password guest, on its own machine only.",
    ),
  );
