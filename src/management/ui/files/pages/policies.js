// Policies and operator policies.

import { href } from "../core/address.js";
import { create, put, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { parseNumber } from "../core/format.js";
import { can, vhostNames } from "../core/session.js";
import { confirm, openForm, reporting } from "../parts/dialog.js";
import { input, row, select, vhostField } from "../parts/fields.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { mainTable, nameColumn, vhostColumn } from "../parts/table.js";
import { blank, button, chips, code, heading, iconButton, tabs } from "../parts/widgets.js";
import { QUEUE_SETTINGS } from "./queues.js";

/** @import { Named, Policy, Settings } from "../core/types.js" */

/** @typedef {{ route: string, noun: string, role: import("../core/session.js").Role, targets: string[], offered: Record<string, unknown>, help: string }} Kind */

const QUEUE_TARGETS = ["queues", "classic_queues", "quorum_queues", "streams"];

/** @type {Record<string, Kind>} */
const KINDS = {
  Regular: {
    route: "policies",
    noun: "policy",
    role: "policymaker",
    targets: ["all", "exchanges", ...QUEUE_TARGETS],
    offered: {
      ...QUEUE_SETTINGS,
      "delivery-limit": 20,
      "max-age": "7D",
      "alternate-exchange": "",
      "federation-upstream": "",
      "federation-upstream-set": "all",
    },
    help: "A policy gives settings to every queue or exchange whose name matches, with no change to clients.",
  },
  Operator: {
    route: "operator-policies",
    noun: "operator policy",
    role: "administrator",
    targets: QUEUE_TARGETS,
    offered: Object.fromEntries(
      Object.entries(QUEUE_SETTINGS).filter(([name]) => !/^(dead|consumer)-/.test(name)),
    ),
    help: "An operator policy sets bounds that neither a queue's arguments nor a policy can exceed.",
  },
};

/** The rows that say how a queue or an exchange is set up. @param {Named & Settings} object */
export function settingFacts({
  vhost,
  policy,
  operator_policy,
  effective_policy_definition,
  arguments: all,
}) {
  const own = Object.fromEntries(Object.entries(all).filter(([name]) => name !== "x-queue-type"));
  /** @param {string | undefined} search @param {string} tab */
  const link = (search, tab) =>
    search && h("a.name", { href: href(["policies"], { vhost, search, tab }) }, search);
  return {
    Arguments: Object.keys(own).length > 0 && chips(own),
    Policy: link(policy, ""),
    "Operator policy": link(operator_policy, "operator"),
    "Set by policies": (policy || operator_policy) && chips(effective_policy_definition),
  };
}

/** @param {Kind} kind @param {Policy} [present] */
async function edit({ route, noun, targets, offered }, present) {
  const vhosts = present ? [present.vhost] : await vhostNames();
  // The API takes more targets for an operator policy than are offered.
  const choices = [...new Set([...targets, present?.["apply-to"] ?? targets[0]])];
  openForm(present ? `Edit ${noun} “${present.name}”` : `New ${noun}`, {
    action: "Save",
    body: () => [
      row(!present && input("Name", "name", { required: true }), vhostField(vhosts)),
      input("Pattern", "pattern", {
        value: present?.pattern,
        hint: "A regular expression for names, such as ^orders\\.",
      }),
      row(
        select("Applies to", "target", choices, present?.["apply-to"]),
        input("Priority", "priority", {
          type: "number",
          value: present?.priority ?? 0,
          hint: "Only the highest that matches applies.",
        }),
      ),
      pairsField("Definition", "definition", present?.definition, offered),
    ],
    async run(form) {
      await (present ? put : create)(
        [route, form.text("vhost"), present?.name ?? form.text("name")],
        {
          pattern: form.text("pattern"),
          "apply-to": form.text("target"),
          priority: parseNumber(form.text("priority")),
          definition: readPairs(form, "definition"),
        },
      );
      return `The ${noun} is saved.`;
    },
  });
}

/** @param {Kind} kind @param {Policy} policy */
const destroy = ({ route, noun }, { vhost, name, pattern, definition }) =>
  confirm({
    action: "Delete",
    kind: noun,
    name,
    loss: [
      "Whatever matches ",
      code(pattern),
      " loses these settings at once: ",
      chips(definition),
    ],
    run: () => remove([route, vhost, name]).then(() => `The ${noun} is deleted.`),
  });

export async function policiesPage() {
  const [tab, links] = tabs("tab", Object.keys(KINDS));
  const kind = KINDS[tab];
  /** @type {import("../parts/table.js").Column<Policy>[]} */
  const columns = [
    nameColumn,
    { ...vhostColumn, minor: true },
    { title: "Pattern", cell: (it) => code(it.pattern), sort: "pattern" },
    { title: "Applies to", cell: (it) => it["apply-to"], sort: "apply-to", minor: true },
    { title: "Definition", cell: (it) => chips(it.definition), minor: true },
    { title: "Priority", cell: (it) => it.priority, sort: "priority", numeric: true, minor: true },
    {
      title: "",
      cell: (it) =>
        can(kind.role) && [
          iconButton("edit", `Edit ${it.name}`, () => edit(kind, it)),
          iconButton("remove", `Delete ${it.name}`, () => destroy(kind, it)),
        ],
    },
  ];
  return [
    heading(
      "Policies",
      can(kind.role) &&
        button(
          `New ${kind.noun}`,
          reporting(() => edit(kind)),
          "primary",
        ),
    ),
    links,
    await mainTable({
      path: (...vhost) => [kind.route, ...vhost],
      scoped: true,
      search: "name",
      columns,
      key: (it) => [it.vhost, it.name],
      empty: blank("None yet", kind.help),
    }),
  ];
}
