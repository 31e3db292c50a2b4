// Shovels and federation: how they are doing, and their definitions.

import { remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { refresh } from "../core/poller.js";
import { can } from "../core/session.js";
import { notify, reporting } from "../parts/dialog.js";
import { input, row, select, textArea } from "../parts/fields.js";
import { exchangeLink, queueLink } from "../parts/names.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { mainTable, nameColumn, vhostColumn } from "../parts/table.js";
import { countColumn } from "../parts/traffic.js";
import {
  badge,
  blank,
  button,
  chips,
  heading,
  iconButton,
  stateBadge,
  tabs,
} from "../parts/widgets.js";
import {
  editParameter,
  parameterControls,
  parameterTable,
  uriField,
  withoutSecrets,
} from "./parameters.js";

/** @import { Child } from "../core/dom.js" */
/** @import { FederationLink, Shovel, Table } from "../core/types.js" */
/** @import { Form } from "../parts/fields.js" */
/** @import { Column } from "../parts/table.js" */
/** @import { Component } from "./parameters.js" */

const ACK_MODES = ["on-confirm", "on-publish", "no-ack"];

/** @param {Table} table @param {string[]} keys */
const without = (table, keys) =>
  Object.fromEntries(Object.entries(table).filter(([key]) => !keys.includes(key)));

/** The fields that shovels and upstreams both end with. @param {Table} present @param {string[]} own @param {Table} offered */
const otherFields = (present, own, offered) => [
  select("Acknowledge the source", "ack-mode", ACK_MODES, String(present["ack-mode"])),
  pairsField("Other settings", "others", without(present, [...own, "ack-mode"]), {
    ...offered,
    "reconnect-delay": 5,
  }),
];

/** @param {string[]} own The keys that have fields. @returns {(form: Form, present?: Table) => Table} */
const reader = (own) => (form, present) => {
  const value = (/** @type {string} */ key) =>
    form.text(key) || (key.endsWith("uri") ? present?.[key] : undefined);
  return {
    ...Object.fromEntries([...own, "ack-mode"].map((key) => [key, value(key)])),
    ...readPairs(form, "others"),
  };
};

/** One end of a link. @param {unknown} uri @param {unknown} queue @param {unknown} [exchange] */
const end = (uri, queue, exchange) => [
  h("span.name", {}, String(queue ?? exchange ?? "(as published)")),
  queue === undefined && exchange !== undefined && badge("exchange"),
  h("small.name", {}, withoutSecrets(uri)),
];

const SHOVEL_KEYS = ["src-uri", "src-queue", "dest-uri", "dest-queue"];

/** @type {Component<Table>} */
const SHOVEL = {
  component: "shovel",
  noun: "shovel",
  loss: "It stops. What it has not moved stays in its source queue, or is dropped if its source is an exchange.",
  empty: blank(
    "No shovels",
    "A shovel moves messages from one place to another, within this broker or between two.",
  ),
  fields: (present = {}) => [
    row(
      uriField("Source URI", "src-uri", present["src-uri"]),
      input("Source queue", "src-queue", {
        value: present["src-queue"],
        hint: "Or add src-exchange below.",
      }),
    ),
    row(
      uriField("Destination URI", "dest-uri", present["dest-uri"]),
      input("Destination queue", "dest-queue", {
        value: present["dest-queue"],
        hint: "Or add dest-exchange below.",
      }),
    ),
    otherFields(present, SHOVEL_KEYS, {
      "src-exchange": "",
      "src-exchange-key": "#",
      "dest-exchange": "",
      "dest-exchange-key": "",
      "src-prefetch-count": 1000,
      "src-delete-after": "queue-length",
      "dest-add-forward-headers": true,
    }),
  ],
  read: reader(SHOVEL_KEYS),
  columns: Object.entries({ From: "src", To: "dest" }).map(([title, side]) => ({
    title,
    cell: ({ value }) =>
      end(value[`${side}-uri`], value[`${side}-queue`], value[`${side}-exchange`]),
  })),
};

/** @type {Component<Table>} */
const UPSTREAM = {
  component: "federation-upstream",
  noun: "upstream",
  loss: "Its links stop, and the messages that wait upstream for federated exchanges are dropped.",
  empty: blank(
    "No upstreams",
    "An upstream is a broker to take messages from. A policy then says which exchanges and queues do.",
  ),
  fields: (present = {}) => [
    uriField("URI", "uri", present.uri),
    otherFields(present, ["uri"], {
      exchange: "",
      queue: "",
      "max-hops": 1,
      "prefetch-count": 1000,
      expires: 3_600_000,
      "message-ttl": 3_600_000,
      "trust-user-id": true,
    }),
  ],
  read: reader(["uri"]),
  columns: [
    { title: "URI", cell: ({ value }) => h("span.name", {}, withoutSecrets(value.uri)) },
    { title: "Settings", cell: ({ value }) => chips(without(value, ["uri"])), minor: true },
  ],
};

/** @type {Component<{ upstream: string }[]>} */
const UPSTREAM_SET = {
  component: "federation-upstream-set",
  noun: "upstream set",
  loss: "The links that use it stop, and the messages that wait upstream for federated exchanges are dropped.",
  empty: blank(
    "No upstream sets",
    "A set lets one policy name several upstreams. The set “all” needs no definition.",
  ),
  fields: (present = []) =>
    textArea("Upstreams", "upstreams", present.map((it) => it.upstream).join("\n"), {
      required: true,
      hint: "One name on each line.",
    }),
  // An entry that stays keeps what it overrides.
  read: (form, present = []) =>
    [...new Set(form.text("upstreams").match(/[^\r\n]+/g))].flatMap((upstream) => {
      const kept = present.filter((it) => it.upstream === upstream);
      return kept.length > 0 ? kept : [{ upstream }];
    }),
  columns: [
    {
      title: "Upstreams",
      cell: ({ value }) =>
        value.map((it) => h("div.name", {}, it.upstream, " ", chips(without(it, ["upstream"])))),
    },
  ],
};

/** @param {string} state @param {string | null} error */
const health = (state, error) => [
  stateBadge(state),
  error && h("small.name", {}, state === "running" ? `Earlier: ${error}` : error),
];

/** @param {string} name @param {string[]} path */
const restartButton = (name, path) =>
  iconButton(
    "restart",
    `Restart ${name}`,
    reporting(async () => {
      await remove([...path, "restart"]);
      notify("The link is restarting.");
      await refresh();
    }),
  );

const COUNTS = [
  countColumn("Moved", "forwarded", true),
  countColumn("Pending", "pending", true),
  countColumn("Failures", "failures", true),
];

/** @type {Column<Shovel>[]} */
const SHOVEL_COLUMNS = [
  nameColumn,
  { ...vhostColumn, minor: true },
  { title: "From", cell: (it) => end(it.src_uri, it.src_queue, it.src_exchange), minor: true },
  { title: "To", cell: (it) => end(it.dest_uri, it.dest_queue, it.dest_exchange), minor: true },
  { title: "State", cell: (it) => health(it.state, it.last_error), sort: "state" },
  ...COUNTS,
  {
    title: "",
    cell: (it) =>
      can("policymaker") && [
        restartButton(it.name, ["shovels", "vhost", it.vhost, it.name]),
        parameterControls(SHOVEL, it),
      ],
  },
];

/** @type {Column<FederationLink>[]} */
const LINK_COLUMNS = [
  {
    title: "Federates",
    cell: (it) => [
      it.queue ? queueLink(it.vhost, it.queue) : exchangeLink(it.vhost, it.exchange ?? ""),
      badge(it.type),
    ],
  },
  { ...vhostColumn, minor: true },
  { title: "Upstream", cell: (it) => end(it.uri, it.upstream), sort: "upstream", minor: true },
  { title: "State", cell: (it) => health(it.status, it.last_error), sort: "status" },
  ...COUNTS,
  {
    title: "",
    cell: (it) =>
      can("policymaker") &&
      restartButton(it.upstream, ["federation-links", "vhost", it.vhost, it.id, it.node]),
  },
];

/**
 * The state of links takes the monitoring tag, and their definitions the policymaker tag.
 * @param {string} title @param {() => Promise<Child>} status @param {Record<string, Component<any>>} components By tab.
 */
async function page(title, status, components) {
  const [tab, links] = tabs("tab", [
    ...(can("monitoring") ? ["Status"] : []),
    ...(can("policymaker") ? Object.keys(components) : []),
  ]);
  const kind = components[tab] ?? Object.values(components)[0];
  return [
    heading(
      title,
      can("policymaker") &&
        button(
          `New ${kind.noun}`,
          reporting(() => editParameter(kind)),
          "primary",
        ),
    ),
    links,
    await (tab in components ? parameterTable(kind) : status()),
  ];
}

const shovelStatus = () =>
  mainTable({
    path: (...vhost) => ["shovels", ...vhost],
    scoped: true,
    search: "name",
    columns: SHOVEL_COLUMNS,
    key: (it) => [it.vhost, it.name],
    empty: SHOVEL.empty,
  });

const linkStatus = () =>
  mainTable({
    path: (...vhost) => ["federation-links", ...vhost],
    scoped: true,
    columns: LINK_COLUMNS,
    key: (it) => [it.vhost, it.id],
    empty: blank(
      "No federation links",
      "Define an upstream, and then a policy with the key federation-upstream. Each exchange or queue that it matches gets a link.",
    ),
  });

export const shovelsPage = () => page("Shovels", shovelStatus, { Definitions: SHOVEL });

export const federationPage = () =>
  page("Federation", linkStatus, { Upstreams: UPSTREAM, Sets: UPSTREAM_SET });
