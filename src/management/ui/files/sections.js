// The pages, by the first segment of their path.

import { ApiError } from "./core/api.js";
import { can } from "./core/session.js";
import { bindingsPage } from "./pages/bindings.js";
import { channelPage, channelsPage } from "./pages/channels.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { consumerPage, consumersPage } from "./pages/consumers.js";
import { definitionsPage } from "./pages/definitions.js";
import { exchangePage, exchangesPage } from "./pages/exchanges.js";
import { limitsPage } from "./pages/limits.js";
import { federationPage, shovelsPage } from "./pages/links.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { shardsPage } from "./pages/shards.js";
import { testerPage } from "./pages/tester.js";
import { userPage, usersPage } from "./pages/users.js";
import { vhostPage, vhostsPage } from "./pages/vhosts.js";

/** @import { Role } from "./core/session.js" */

/** @typedef {(...names: string[]) => Promise<import("./core/dom.js").Child>} Page */

/**
 * Of its pages, the one is shown that takes as many names as follow in the path. It needs one of
 * its `roles`, if it has any.
 * @typedef {{ path: string, title: string, pages: Page[], roles?: Role[] }} Section
 */

/** @type {Record<string, Section[]>} */
export const GROUPS = {
  "": [
    { path: "", title: "Overview", pages: [overviewPage] },
    { path: "shards", title: "Shards", pages: [shardsPage], roles: ["monitoring"] },
  ],
  Routing: [
    { path: "queues", title: "Queues", pages: [queuesPage, queuePage] },
    { path: "exchanges", title: "Exchanges", pages: [exchangesPage, exchangePage] },
    { path: "bindings", title: "Bindings", pages: [bindingsPage] },
    { path: "tester", title: "Route tester", pages: [testerPage] },
  ],
  Clients: [
    { path: "connections", title: "Connections", pages: [connectionsPage, connectionPage] },
    { path: "channels", title: "Channels", pages: [channelsPage, channelPage] },
    { path: "consumers", title: "Consumers", pages: [consumersPage, consumerPage] },
  ],
  Links: [
    {
      path: "shovels",
      title: "Shovels",
      pages: [shovelsPage],
      roles: ["policymaker", "monitoring"],
    },
    {
      path: "federation",
      title: "Federation",
      pages: [federationPage],
      roles: ["policymaker", "monitoring"],
    },
  ],
  Admin: [
    { path: "users", title: "Users", pages: [usersPage, userPage], roles: ["administrator"] },
    { path: "vhosts", title: "Virtual hosts", pages: [vhostsPage, vhostPage] },
    { path: "policies", title: "Policies", pages: [policiesPage] },
    { path: "limits", title: "Limits", pages: [limitsPage] },
    {
      path: "definitions",
      title: "Definitions",
      pages: [definitionsPage],
      roles: ["administrator"],
    },
  ],
};

/** @param {Section} section */
export const isOpen = ({ roles }) => !roles || roles.some(can);

/** @param {string[]} path */
export function pageAt([first, ...names]) {
  const section = Object.values(GROUPS)
    .flat()
    .find(({ path }) => path === first);
  const page = section?.pages.find((page) => page.length === names.length);
  if (!section || !page) throw new ApiError(404, "", "There is no page at this address.");
  if (!isOpen(section)) throw new Error(`It needs the ${section.roles?.join(" or ")} tag.`);
  return page(...names);
}
