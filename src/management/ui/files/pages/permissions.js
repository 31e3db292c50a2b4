// The permissions and topic permissions of a user or of a virtual host.

import { put, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { confirm, openForm } from "../parts/dialog.js";
import { input, nameField, row } from "../parts/fields.js";
import { exchangeLink, userLink, vhostLink } from "../parts/names.js";
import { table } from "../parts/table.js";
import { blank, button, card, code, iconButton, muted } from "../parts/widgets.js";

/** @import { Permission } from "../core/types.js" */

/** @typedef {{ route: string, title: string, rights: ("configure" | "write" | "read")[], help: string, none: string }} Kind */

/** @type {Kind} */
const PLAIN = {
  route: "permissions",
  title: "Permissions",
  rights: ["configure", "write", "read"],
  help: "Each is a regular expression for the names of queues and exchanges. .* allows all, and an empty one allows none.",
  none: "A user can connect only to a virtual host in which it has permissions.",
};

/** @type {Kind} */
const TOPIC = {
  route: "topic-permissions",
  title: "Topic permissions",
  rights: ["write", "read"],
  help: "Each is a regular expression for the keys that may be published with, or bound with, on that topic exchange.",
  none: "Routing keys are not restricted.",
};

/** @param {string} word */
const capitalized = (word) => word[0].toUpperCase() + word.slice(1);

/** @param {Kind} kind @param {Partial<Permission>} given */
const grant = (kind, given) =>
  openForm(
    `${kind.title}${given.user ? ` of “${given.user}”` : ""}${given.vhost ? ` in “${given.vhost}”` : ""}`,
    {
      action: "Save",
      body: () => [
        !given.user && nameField("User", "user", () => ["users"], { required: true }),
        !given.vhost && nameField("Virtual host", "vhost", () => ["vhosts"], { required: true }),
        kind === TOPIC &&
          !given.exchange &&
          nameField(
            "Exchange",
            "exchange",
            (form) => ["exchanges", given.vhost ?? form.text("vhost")],
            { required: true },
          ),
        row(
          kind.rights.map((right) =>
            input(capitalized(right), right, { value: given[right] ?? ".*" }),
          ),
        ),
        h("p.muted", {}, kind.help),
      ],
      async run(form) {
        const { vhost = "", user = "", ...permission } = { ...given, ...Object.fromEntries(form) };
        await put([kind.route, vhost, user], permission);
        return "The permissions are saved.";
      },
    },
  );

/** @param {Kind} kind @param {Permission} permission */
const revoke = (kind, { user, vhost, exchange }) =>
  confirm({
    action: "Remove",
    kind: `${kind.title.toLowerCase()} of`,
    name: user,
    loss:
      exchange === undefined
        ? ["It will no longer be able to use the virtual host ", code(vhost), "."]
        : ["It will be free to use any key on the exchange ", code(exchange), "."],
    run: () =>
      remove([kind.route, vhost, user, ...(exchange === undefined ? [] : [exchange])]).then(
        () => "The permissions are removed.",
      ),
  });

/** @param {Kind} kind @param {"user" | "vhost"} owner @param {string} name */
async function permissionCard(kind, owner, name) {
  /** @type {import("../parts/table.js").Column<Permission>[]} */
  const columns = [
    owner === "user"
      ? { title: "In virtual host", cell: (it) => vhostLink(it.vhost) }
      : { title: "User", cell: (it) => userLink(it.user) },
    ...kind.rights.map((right) => ({
      title: capitalized(right),
      cell: (/** @type {Permission} */ it) => (it[right] ? code(it[right]) : muted("nothing")),
    })),
    {
      title: "",
      cell: (it) => [
        iconButton("edit", "Edit permissions", () => grant(kind, it)),
        iconButton("remove", "Remove permissions", () => revoke(kind, it)),
      ],
    },
  ];
  if (kind === TOPIC)
    columns.splice(1, 0, {
      title: "Exchange",
      cell: (it) => exchangeLink(it.vhost, it.exchange ?? ""),
    });
  const content = await table({
    path: () => [`${owner}s`, name, kind.route],
    columns,
    key: (it) => [it.vhost, it.user, it.exchange],
    empty: blank("None", kind.none),
    prefix: `${kind.route}-`,
    size: 20,
  });
  return card(
    kind.title,
    content,
    button(kind === PLAIN ? "Grant" : "Restrict", () => grant(kind, { [owner]: name })),
  );
}

/** @param {"user" | "vhost"} owner @param {string} name */
export const permissionCards = (owner, name) =>
  Promise.all([PLAIN, TOPIC].map((kind) => permissionCard(kind, owner, name)));
