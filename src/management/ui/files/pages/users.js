// Users: the list, one of them, and changing them.

import { go, href } from "../core/address.js";
import { create, get, put, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { isLocal, isSelf, logIn, user as self } from "../core/session.js";
import { confirm, openForm, reporting } from "../parts/dialog.js";
import { checkbox, input, row } from "../parts/fields.js";
import { userLink } from "../parts/names.js";
import { mainTable } from "../parts/table.js";
import {
  button,
  chips,
  detailHeading,
  heading,
  muted,
  stressed,
  tagBadges,
} from "../parts/widgets.js";
import { limitsCard } from "./limits.js";
import { permissionCards } from "./permissions.js";

/** @import { User } from "../core/types.js" */
/** @import { Form } from "../parts/fields.js" */

const TAGS = {
  management: "Uses this UI in its own virtual hosts",
  policymaker: "That, and sets policies and links",
  monitoring: "Sees every connection, and the broker's load",
  administrator: "Does everything",
};

/** @param {string} text */
export const splitTags = (text) =>
  text
    .split(",")
    .map((tag) => tag.trim())
    .filter(Boolean);

/** @param {string[]} tags @param {string} hint What an empty password means. */
const userFields = (tags, hint) => [
  row(
    input("Password", "password", { type: "password", autocomplete: "new-password", hint }),
    input("Repeat it", "repeated", { type: "password", autocomplete: "new-password" }),
  ),
  h(
    "fieldset",
    {},
    h("legend", {}, "Tags"),
    Object.entries(TAGS).map(([tag, hint]) => checkbox(tag, tag, tags.includes(tag), hint)),
  ),
  input("Other tags", "others", {
    value: tags.filter((tag) => !Object.hasOwn(TAGS, tag)).join(", "),
  }),
];

/** @param {Form} form */
function readUser(form) {
  if (form.text("password") !== form.text("repeated")) throw new Error("The two passwords differ.");
  const tags = [
    ...Object.keys(TAGS).filter((tag) => form.has(tag)),
    ...splitTags(form.text("others")),
  ];
  return { password: form.text("password"), tags };
}

const newUser = () =>
  openForm("New user", {
    action: "Create user",
    body: () => [
      input("Name", "name", { required: true }),
      userFields([], "Without one, it needs a certificate."),
    ],
    async run(form) {
      await create(["users", form.text("name")], readUser(form));
      go(href(["users", form.text("name")]));
      return "The user is created. It needs permissions in a virtual host before it can connect.";
    },
  });

/** @param {User} user */
const edit = ({ name, tags }) =>
  openForm(`Edit user “${name}”`, {
    action: "Save",
    body: () => userFields(tags, "Leave it empty to keep the present one."),
    async run(form) {
      const { password, tags } = readUser(form);
      // Without either, the API would remove the password.
      const { password_hash, hashing_algorithm } = await get(["users", name]);
      await put(["users", name], {
        tags,
        ...(password ? { password } : { password_hash, hashing_algorithm }),
      });
      if (password && isSelf(name) && self.auth_backend === "internal") await logIn(name, password);
      return "The user is saved.";
    },
  });

/** @param {string} name */
async function destroy(name) {
  /** @type {{ auth_backend: string }[]} */
  const named = await get(["connections", "username", name], { columns: "auth_backend" });
  const connections = named.filter((it) => isLocal(it.auth_backend));
  confirm({
    action: "Delete",
    kind: "user",
    name,
    loss: [
      "This removes its permissions, and closes its ",
      stressed(connections.length, "connection"),
      ".",
      isSelf(name) && h("strong", {}, " It is you: you will be logged out."),
    ],
    typed: isSelf(name),
    async run() {
      await remove(["users", name]);
      go(href(["users"]));
      return "The user is deleted.";
    },
  });
}

/** @type {import("../parts/table.js").Column<User>[]} */
const COLUMNS = [
  { title: "Name", cell: (it) => userLink(it.name), sort: "name" },
  {
    title: "Tags",
    cell: (it) => (it.tags.length > 0 ? tagBadges(it) : muted("none")),
    sort: "tags",
  },
  { title: "Password", cell: (it) => (it.password_hash ? "set" : muted("none")), minor: true },
  { title: "Limits", cell: (it) => chips(it.limits), minor: true },
];

export const usersPage = async () => [
  heading("Users", button("New user", newUser, "primary")),
  await mainTable({
    path: () => ["users"],
    search: "name",
    columns: COLUMNS,
    key: (it) => [it.name],
    empty: null,
  }),
];

/** @param {string} name */
export async function userPage(name) {
  /** @type {User} */
  const user = await get(["users", name]);
  return [
    detailHeading(
      "Users",
      name,
      tagBadges(user),
      button("Edit", () => edit(user)),
      button(
        "Delete",
        reporting(() => destroy(name)),
        "danger",
      ),
    ),
    await Promise.all([permissionCards("user", name), limitsCard("user", name)]),
  ];
}
