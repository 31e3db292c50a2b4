// The definitions of shovels, upstreams and upstream sets, which are all parameters.

import { create, get, put, remove } from "../core/api.js";
import { can, vhostNames } from "../core/session.js";
import { confirm, openForm, reporting } from "../parts/dialog.js";
import { input, row, vhostField } from "../parts/fields.js";
import { mainTable, nameColumn, vhostColumn } from "../parts/table.js";
import { iconButton } from "../parts/widgets.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Named } from "../core/types.js" */
/** @import { Form } from "../parts/fields.js" */

/**
 * `fields` and `read` are given the present value, if there is one. `loss` says what a deletion does.
 * @template V
 * @typedef {{
 *   component: string, noun: string, loss: string, empty: Child,
 *   fields: (present?: V) => Child, read: (form: Form, present?: V) => V,
 *   columns: import("../parts/table.js").Column<{ value: V }>[],
 * }} Component
 */

/** @param {Component<any>} component @param {Named} parameter */
const pathOf = ({ component }, { vhost, name }) => ["parameters", component, vhost, name];

/** Without its user, password and query. @param {unknown} uri One, or a list. */
export const withoutSecrets = (uri) =>
  [uri]
    .flat()
    .map((it) =>
      String(it)
        .replace(/\?.*/s, "")
        .replace(/\/\/[^/]*@/, "//"),
    )
    .join(", ");

/** A URI that is already set is not shown again. @param {string} label @param {string} key @param {unknown} present */
export function uriField(label, key, present) {
  if (!present) {
    const placeholder = "amqp://user:password@host/vhost";
    return input(label, key, {
      required: true,
      placeholder,
      hint: "amqp:// alone is this broker.",
    });
  }
  // To all but administrators and its author, the API gives a URI without its login and query.
  const isWhole = can("administrator") || [present].flat().join(", ") !== withoutSecrets(present);
  return input(label, key, {
    required: !isWhole,
    placeholder: withoutSecrets(present),
    hint: isWhole
      ? "Leave it empty to keep the present one."
      : "Give it again in full: it may have a login that you cannot see.",
  });
}

/** @template V @param {Component<V>} kind @param {Named} [named] Absent for a new one. */
export async function editParameter(kind, named) {
  const vhosts = named ? [named.vhost] : await vhostNames();
  /** @type {V | undefined} */
  const present = named && (await get(pathOf(kind, named))).value;
  openForm(named ? `Edit ${kind.noun} “${named.name}”` : `New ${kind.noun}`, {
    action: "Save",
    body: () => [
      row(!named && input("Name", "name", { required: true }), vhostField(vhosts)),
      kind.fields(present),
    ],
    async run(form) {
      const path = pathOf(kind, named ?? { vhost: form.text("vhost"), name: form.text("name") });
      await (named ? put : create)(path, { value: kind.read(form, present) });
      return `The ${kind.noun} is saved.`;
    },
  });
}

/** @template V @param {Component<V>} kind @param {Named} named */
export const parameterControls = (kind, named) => [
  iconButton(
    "edit",
    `Edit ${named.name}`,
    reporting(() => editParameter(kind, named)),
  ),
  iconButton("remove", `Delete ${named.name}`, () =>
    confirm({
      action: "Delete",
      kind: kind.noun,
      name: named.name,
      loss: kind.loss,
      run: () => remove(pathOf(kind, named)).then(() => `The ${kind.noun} is deleted.`),
    }),
  ),
];

/** @template V @param {Component<V>} kind */
export function parameterTable(kind) {
  /** @type {import("../parts/table.js").Column<Named & { value: V }>[]} */
  const columns = [
    nameColumn,
    { ...vhostColumn, minor: true },
    ...kind.columns,
    { title: "", cell: (it) => parameterControls(kind, it) },
  ];
  return mainTable({
    path: (...vhost) => ["parameters", kind.component, ...vhost],
    scoped: true,
    search: "name",
    columns,
    key: (it) => [it.vhost, it.name],
    empty: kind.empty,
  });
}
