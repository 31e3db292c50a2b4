// Virtual hosts: the list, one of them, and changing them.

import { go, href } from "../core/address.js";
import { create, get, getFirst, put, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { record } from "../core/history.js";
import { can } from "../core/session.js";
import { confirm, openForm, reporting } from "../parts/dialog.js";
import { input, row, select } from "../parts/fields.js";
import { vhostLink } from "../parts/names.js";
import { mainTable } from "../parts/table.js";
import { depthChart, depthColumns, rateColumns, ratesChart } from "../parts/traffic.js";
import {
  blank,
  button,
  columns,
  detailHeading,
  heading,
  muted,
  stressed,
  tagBadges,
} from "../parts/widgets.js";
import { limitsCard } from "./limits.js";
import { permissionCards } from "./permissions.js";
import { QUEUE_TYPES } from "./queues.js";
import { splitTags } from "./users.js";

/** @import { Vhost } from "../core/types.js" */

/** @param {Vhost} [present] */
const edit = (present) =>
  openForm(present ? `Edit virtual host “${present.name}”` : "New virtual host", {
    action: present ? "Save" : "Create virtual host",
    body: () => [
      !present && input("Name", "name", { required: true }),
      input("Description", "description", { value: present?.description }),
      row(
        input("Tags", "tags", { value: present?.tags.join(", ") }),
        select("Default queue type", "type", QUEUE_TYPES, present?.default_queue_type),
      ),
    ],
    async run(form) {
      const path = ["vhosts", present?.name ?? form.text("name")];
      await (present ? put : create)(path, {
        description: form.text("description"),
        tags: splitTags(form.text("tags")),
        default_queue_type: form.text("type"),
      });
      go(href(path));
      return "The virtual host is saved.";
    },
  });

/** @param {Vhost} vhost */
async function destroy({ name, messages }) {
  const [queues, connections] = await Promise.all([
    getFirst(["queues", name], 1),
    getFirst(["vhosts", name, "connections"], 1),
  ]);
  confirm({
    action: "Delete",
    kind: "virtual host",
    name,
    loss: [
      "This deletes all that it holds, including ",
      h(
        "strong",
        {},
        `${counted(queues.total_count, "queue")} with ${counted(messages, "message")}`,
      ),
      ", and closes ",
      stressed(connections.total_count, "connection"),
      ". It cannot be undone.",
    ],
    typed: true,
    async run() {
      await remove(["vhosts", name]);
      go(href(["vhosts"]));
      return "The virtual host is deleted.";
    },
  });
}

/** @type {import("../parts/table.js").Column<Vhost>[]} */
const COLUMNS = [
  { title: "Name", cell: (it) => [vhostLink(it.name), tagBadges(it)], sort: "name" },
  { title: "Description", cell: (it) => muted(it.description), minor: true },
  ...depthColumns,
  ...rateColumns(),
];

export const vhostsPage = async () => [
  heading(
    "Virtual hosts",
    can("administrator") && button("New virtual host", () => edit(), "primary"),
  ),
  await mainTable({
    path: () => ["vhosts"],
    search: "name",
    columns: COLUMNS,
    key: (it) => [it.name],
    empty: blank("No virtual hosts"),
  }),
];

/** @param {string} name */
export async function vhostPage(name) {
  /** @type {Vhost} */
  const vhost = await get(["vhosts", name]);
  const samples = record(["vhosts", name], vhost);
  return [
    detailHeading(
      "Virtual hosts",
      name,
      [tagBadges(vhost), muted(vhost.description)],
      h("a.button", { href: href(["queues"], { vhost: name }) }, "Queues"),
      button("Edit", () => edit(vhost)),
      button(
        "Delete",
        reporting(() => destroy(vhost)),
        "danger",
      ),
    ),
    columns(ratesChart(samples), depthChart(samples)),
    await Promise.all([permissionCards("vhost", name), limitsCard("vhost", name)]),
  ];
}
