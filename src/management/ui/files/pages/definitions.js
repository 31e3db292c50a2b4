// Exporting and importing definitions.

import { post, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { vhostNames } from "../core/session.js";
import { mountForm, openForm } from "../parts/dialog.js";
import { input, labelled, options } from "../parts/fields.js";
import { banner, card, columns, facts, heading } from "../parts/widgets.js";

/** @import { Form } from "../parts/fields.js" */
/** @import { FormSpec } from "../parts/dialog.js" */

/** No virtual host has the empty name. @param {string} label @param {string[]} vhosts */
const scopeField = (label, vhosts) =>
  labelled(
    label,
    h("select", { name: "scope", "aria-label": label }, [
      h("option", { key: "", value: "" }, "(the whole broker)"),
      ...options(vhosts),
    ]),
  );

/** @param {Form} form */
const pathFor = (form) => ["definitions", ...form.getAll("scope").map(String).filter(Boolean)];

/** @param {Form} form */
async function download(form) {
  const file = new Blob([await send("GET", pathFor(form))], { type: "application/json" });
  const name = `shardmq-definitions-${new Date().toISOString().slice(0, 10)}.json`;
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: name,
  });
  link.click();
  URL.revokeObjectURL(link.href);
  return banner("good", `Exported as ${name}.`);
}

/** How long each of its lists is. Whether the file is good is for the broker to say. @param {File} file */
async function contents(file) {
  try {
    const lists = Object.entries(JSON.parse(await file.text())).filter(
      ([, it]) => Array.isArray(it) && it.length > 0,
    );
    return Object.fromEntries(
      lists.map(([name, list]) => [name.replaceAll("_", " "), count(list.length)]),
    );
  } catch {
    return {};
  }
}

/** @param {Form} form */
async function upload(form) {
  const file = /** @type {File} */ (form.get("file"));
  const counts = await contents(file);
  openForm(`Import “${file.name}”?`, {
    action: "Import",
    body: () => [
      h(
        "p",
        {},
        "Users, permissions, policies and parameters that have the same names are replaced.",
      ),
      facts(counts),
    ],
    run: () => post(pathFor(form), file).then(() => "The definitions are imported."),
  });
  return null;
}

/** @param {string} title @param {FormSpec} spec */
const formCard = (title, spec) =>
  card(title, h("div.padded", { own: (host, isNew) => isNew && mountForm(host, spec) }));

export async function definitionsPage() {
  const vhosts = await vhostNames();
  return [
    heading("Definitions"),
    columns(
      formCard("Export", {
        action: "Download",
        body: () => [
          h(
            "p.muted",
            {},
            "Everything but messages, in RabbitMQ's JSON. An export of the whole broker holds password hashes, so keep it safe.",
          ),
          scopeField("What to export", vhosts),
        ],
        run: download,
      }),
      formCard("Import", {
        action: "Review",
        body: () => [
          h(
            "p.muted",
            {},
            "A file from shardmq or RabbitMQ. It is checked first, and if one item is bad, nothing changes. An import deletes nothing.",
          ),
          scopeField("Import into", vhosts),
          input("File", "file", { type: "file", accept: ".json,application/json", required: true }),
        ],
        run: upload,
      }),
    ),
  ];
}
