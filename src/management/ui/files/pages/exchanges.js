// Exchanges: the list, one of them, and making one.

import { go, href } from "../core/address.js";
import { create, get, getFirst, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { record } from "../core/history.js";
import { vhostNames } from "../core/session.js";
import { confirm, openForm, reporting } from "../parts/dialog.js";
import { checkbox, input, row, select, vhostField } from "../parts/fields.js";
import { exchangeLink, exchangeTitle, vhostLink } from "../parts/names.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { exchangePicture } from "../parts/picture.js";
import { mainTable, vhostColumn } from "../parts/table.js";
import { rateColumns, ratesChart } from "../parts/traffic.js";
import {
  badge,
  blank,
  button,
  card,
  columns,
  detailHeading,
  facts,
  flags,
  heading,
  policyBadge,
} from "../parts/widgets.js";
import { bindingsCard } from "./bindings.js";
import { settingFacts } from "./policies.js";
import { openPublish } from "./publish.js";

/** @import { Exchange, Overview } from "../core/types.js" */

const STATS = { Published: "publish_in", Routed: "publish_out" };
const DELAYED = "x-delayed-message";

async function newExchange() {
  /** @type {[string[], Overview]} */
  const [vhosts, overview] = await Promise.all([vhostNames(), get(["overview"])]);
  const types = overview.exchange_types.map((type) => type.name);
  openForm("New exchange", {
    action: "Create exchange",
    body: (form) => [
      input("Name", "name", { required: true }),
      row(
        vhostField(vhosts),
        select("Type", "type", types),
        form.text("type") === DELAYED &&
          select(
            "Then routes as",
            "delayed",
            types.filter((type) => type !== DELAYED),
          ),
      ),
      row(
        checkbox("Durable", "durable", true, "Survives a restart"),
        checkbox("Auto-delete", "auto_delete", false, "Goes with its last binding"),
        checkbox("Internal", "internal", false, "Closed to publishers"),
      ),
      pairsField("Arguments", "arguments", {}, { "alternate-exchange": "" }),
    ],
    async run(form) {
      const path = ["exchanges", form.text("vhost"), form.text("name")];
      await create(path, {
        type: form.text("type"),
        durable: form.has("durable"),
        auto_delete: form.has("auto_delete"),
        internal: form.has("internal"),
        arguments: {
          "x-delayed-type": form.get("delayed") ?? undefined,
          ...readPairs(form, "arguments"),
        },
      });
      go(href(path));
      return "The exchange is created.";
    },
  });
}

/** @param {Exchange} exchange */
async function destroy({ vhost, name, messages_delayed }) {
  const path = ["exchanges", vhost, name];
  const [from, to] = await Promise.all(
    ["source", "destination"].map((end) => getFirst([...path, "bindings", end], 1)),
  );
  const losses = [counted(from.total_count + to.total_count, "binding")];
  if (messages_delayed) losses.push(counted(messages_delayed, "delayed message"));
  confirm({
    action: "Delete",
    kind: "exchange",
    name,
    loss: [
      "This also deletes its ",
      h("strong", {}, losses.join(" and ")),
      ". Clients that publish to it will get an error.",
    ],
    async run() {
      await remove(path);
      go(href(["exchanges"]));
      return "The exchange is deleted.";
    },
  });
}

/** @param {Exchange} exchange */
const badges = ({ durable, auto_delete, internal, policy }) => [
  flags({ transient: !durable, "auto-delete": auto_delete, internal }),
  policy && policyBadge(policy),
];

/** @type {import("../parts/table.js").Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", cell: (it) => [exchangeLink(it.vhost, it.name), badges(it)], sort: "name" },
  vhostColumn,
  { title: "Type", cell: (it) => it.type, sort: "type" },
  ...rateColumns(STATS),
];

export const exchangesPage = async () => [
  heading("Exchanges", button("New exchange", reporting(newExchange), "primary")),
  await mainTable({
    path: (...vhost) => ["exchanges", ...vhost],
    scoped: true,
    search: "name",
    columns: COLUMNS,
    key: (it) => [it.vhost, it.name],
    empty: blank("No exchanges", "This user has permissions in no virtual host."),
  }),
];

/** @param {string} vhost @param {string} spelled */
export async function exchangePage(vhost, spelled) {
  const path = ["exchanges", vhost, spelled];
  /** @type {Exchange} */
  const exchange = await get(path);
  const { name, type, messages_delayed } = exchange;
  const [picture, ...bindings] = await Promise.all([
    exchangePicture(exchange),
    name &&
      bindingsCard("Bindings from it", [...path, "bindings", "source"], { vhost, source: name }),
    name &&
      bindingsCard("Bindings to it", [...path, "bindings", "destination"], {
        vhost,
        destination: name,
        destination_type: "exchange",
      }),
  ]);
  return [
    detailHeading(
      "Exchanges",
      exchangeTitle(name),
      [badge(type), badges(exchange)],
      h("a.button", { href: href(["tester"], { vhost, exchange: spelled }) }, "Test a route"),
      !exchange.internal && button("Publish", () => openPublish(vhost, name)),
      !/^(amq\.|$)/.test(name) &&
        button(
          "Delete",
          reporting(() => destroy(exchange)),
          "danger",
        ),
    ),
    card("Routing", picture),
    columns(
      ratesChart(record(path, exchange), STATS),
      card(
        "Settings",
        facts({
          "Virtual host": vhostLink(vhost),
          Type: `${type}, ${exchange.durable ? "durable" : "transient"}`,
          "Delayed messages": messages_delayed !== undefined && count(messages_delayed),
          ...settingFacts(exchange),
        }),
      ),
    ),
    bindings,
  ];
}
