// Bindings: all of them, those of a queue or an exchange, and making and removing one.

import { post, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { vhostNames } from "../core/session.js";
import { confirm, openForm, reporting } from "../parts/dialog.js";
import { input, nameField, row, select, vhostField } from "../parts/fields.js";
import { exchangeLink, queueLink } from "../parts/names.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { condition } from "../parts/picture.js";
import { mainTable, table, vhostColumn } from "../parts/table.js";
import { badge, blank, button, card, chips, code, heading, iconButton } from "../parts/widgets.js";

/** @import { Binding } from "../core/types.js" */
/** @import { Form } from "../parts/fields.js" */

/** @param {Pick<Binding, "vhost" | "source" | "destination"> & { destination_type: string }} ends */
const pathOf = (ends) => [
  "bindings",
  ends.vhost,
  "e",
  ends.source,
  ends.destination_type[0],
  ends.destination,
];

/** @param {Partial<Binding>} given The fields that are not asked for. */
async function newBinding(given) {
  const vhosts = given.vhost ? [given.vhost] : await vhostNames();
  const typeIn = (/** @type {Form} */ form) => given.destination_type ?? form.text("type");
  const end = given.source
    ? ` from “${given.source}”`
    : given.destination
      ? ` to “${given.destination}”`
      : "";
  openForm(`New binding${end}`, {
    action: "Bind",
    body: () => [
      vhostField(vhosts),
      !given.source &&
        nameField("From exchange", "source", (form) => ["exchanges", form.text("vhost")], {
          required: true,
        }),
      !given.destination &&
        row(
          select("To", "type", ["queue", "exchange"]),
          nameField(
            "Destination",
            "destination",
            (form) => [`${typeIn(form)}s`, form.text("vhost")],
            { required: true },
          ),
        ),
      input("Binding key", "key", {
        hint: "For a topic exchange, * stands for one word and # for any number.",
      }),
      pairsField("Arguments", "arguments", {}, { "x-match": "all" }),
    ],
    async run(form) {
      const ends = {
        vhost: form.text("vhost"),
        source: form.text("source"),
        destination: form.text("destination"),
      };
      const binding = { routing_key: form.text("key"), arguments: readPairs(form, "arguments") };
      await post(pathOf({ ...ends, ...given, destination_type: typeIn(form) }), binding);
      return "The binding is created.";
    },
  });
}

/** @param {Binding} binding */
const unbind = (binding) =>
  confirm({
    action: "Unbind",
    kind: binding.destination_type,
    name: binding.destination,
    loss: [
      "This removes 1 binding: from ",
      h("strong.name", {}, binding.source),
      ", for ",
      code(condition(binding)),
      ". No message is dropped.",
    ],
    run: () =>
      remove([...pathOf(binding), binding.properties_key]).then(() => "The binding is removed."),
  });

/** @type {import("../parts/table.js").Column<Binding>[]} */
const COLUMNS = [
  { title: "From", cell: (it) => exchangeLink(it.vhost, it.source), sort: "source" },
  {
    title: "Key and arguments",
    cell: (it) => [(it.routing_key || !condition(it)) && code(it.routing_key), chips(it.arguments)],
    sort: "routing_key",
  },
  {
    title: "To",
    cell: ({ vhost, destination, destination_type }) =>
      destination_type === "queue"
        ? queueLink(vhost, destination)
        : [exchangeLink(vhost, destination), badge("exchange")],
    sort: "destination",
  },
  { ...vhostColumn, minor: true },
  { title: "", cell: (it) => iconButton("remove", `Unbind ${it.destination}`, () => unbind(it)) },
];

const LISTING = {
  query: { implied: "false" },
  search: "source, key or destination",
  key: (/** @type {Binding} */ it) => [pathOf(it), it.properties_key],
};

/** @param {string} title @param {string[]} path @param {Partial<Binding>} given What they all share. */
export async function bindingsCard(title, path, given) {
  const known = [vhostColumn.title, given.source ? "From" : "To"];
  const content = await table({
    ...LISTING,
    path: () => path,
    columns: COLUMNS.filter((column) => !known.includes(column.title)),
    empty: blank("None"),
    prefix: given.source ? "from-" : "to-",
    size: 20,
  });
  return card(
    title,
    content,
    button(
      "New binding",
      reporting(() => newBinding(given)),
    ),
  );
}

export const bindingsPage = async () => [
  heading(
    "Bindings",
    button(
      "New binding",
      reporting(() => newBinding({})),
      "primary",
    ),
  ),
  await mainTable({
    ...LISTING,
    path: (...vhost) => ["bindings", ...vhost],
    scoped: true,
    columns: COLUMNS,
    empty: blank(
      "No bindings yet",
      "A binding tells an exchange where to send messages. The default exchange needs none: it sends each to the queue that its key names.",
    ),
  }),
];
