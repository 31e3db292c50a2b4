// The limits of virtual hosts and of users.

import { get, put, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, parseNumber } from "../core/format.js";
import { can } from "../core/session.js";
import { openForm } from "../parts/dialog.js";
import { input, nameField, row } from "../parts/fields.js";
import { userLink, vhostLink } from "../parts/names.js";
import { table } from "../parts/table.js";
import { blank, button, card, facts, heading, iconButton, muted } from "../parts/widgets.js";

/** @typedef {"vhost" | "user"} Owner */
/** @typedef {Record<string, number | undefined>} Limits */

const KINDS = {
  vhost: {
    title: "Virtual host",
    link: vhostLink,
    limits: { "max-connections": "Connections", "max-queues": "Queues" },
  },
  user: {
    title: "User",
    link: userLink,
    limits: { "max-connections": "Connections", "max-channels": "Channels" },
  },
};

/** @param {number | undefined} limit */
const shown = (limit = -1) => (limit < 0 ? muted("unlimited") : count(limit));

/** @param {Owner} owner @param {string} [name] @param {Limits} present */
function edit(owner, name, present = {}) {
  const limits = Object.entries(KINDS[owner].limits);
  openForm(name ? `Limits of “${name}”` : "Set limits", {
    action: "Save",
    body: () => [
      !name && nameField(KINDS[owner].title, "name", () => [`${owner}s`], { required: true }),
      row(
        limits.map(([limit, title]) =>
          input(title, limit, {
            type: "number",
            min: -1,
            value: present[limit],
            // Without a name, the present limits are not known, and an empty field leaves one be.
            placeholder: name ? "unlimited" : "unchanged",
          }),
        ),
      ),
      h("p.muted", {}, "A limit refuses new ones. It closes and deletes nothing."),
    ],
    async run(form) {
      for (const [limit] of limits) {
        const path = [`${owner}-limits`, name ?? form.text("name"), limit];
        if (form.text(limit)) await put(path, { value: parseNumber(form.text(limit)) });
        else if (limit in present) await remove(path);
      }
      return "The limits are saved.";
    },
  });
}

/** @param {Owner} owner @param {string} name */
export async function limitsCard(owner, name) {
  /** @type {Limits} */
  const present = (await get([`${owner}-limits`, name]))[0]?.value ?? {};
  const rows = Object.entries(KINDS[owner].limits).map(([limit, title]) => [
    title,
    shown(present[limit]),
  ]);
  return card(
    "Limits",
    facts(Object.fromEntries(rows)),
    button("Set limits", () => edit(owner, name, present)),
  );
}

/** @param {Owner} owner */
async function listCard(owner) {
  /** @typedef {Record<Owner, string> & { value: Limits }} Row */
  const { title, link, limits } = KINDS[owner];
  /** @type {import("../parts/table.js").Column<Row>[]} */
  const columns = [
    { title: "Name", cell: (it) => link(it[owner]), sort: owner },
    ...Object.entries(limits).map(([limit, title]) => ({
      title,
      cell: (/** @type {Row} */ it) => shown(it.value[limit]),
      sort: `value.${limit}`,
      numeric: true,
    })),
    {
      title: "",
      cell: (it) =>
        can("administrator") &&
        iconButton("edit", "Edit limits", () => edit(owner, it[owner], it.value)),
    },
  ];
  const content = await table({
    path: () => [`${owner}-limits`],
    columns,
    key: (it) => [it[owner]],
    empty: blank(`No ${title.toLowerCase()} has limits`),
    prefix: `${owner}-`,
  });
  return card(
    `${title}s`,
    content,
    can("administrator") && button("Set limits", () => edit(owner)),
  );
}

export const limitsPage = async () => [
  heading("Limits"),
  await Promise.all([listCard("vhost"), listCard("user")]),
];
