// Links to the things that have a page.

import { href } from "../core/address.js";
import { h } from "../core/dom.js";
import { can } from "../core/session.js";

/** @param {string[]} path @param {string} text */
const link = (path, text) => h("a.name", { href: href(path) }, text);

/** @param {string} name */
export const exchangeTitle = (name) => name || "(default)";

/** @param {string} name */
export const exchangeInUrl = (name) => name || "amq.default";

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => link(["queues", vhost, name], name);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) =>
  link(["exchanges", vhost, exchangeInUrl(name)], exchangeTitle(name));

/** @param {string} name @param {string} text */
export const connectionLink = (name, text = peerOf(name)) => link(["connections", name], text);

/** @param {string} name */
export const channelLink = (name) => link(["channels", name], peerOf(name));

/** @param {import("../core/types.js").Consumer} consumer */
export const consumerLink = ({ channel_details, consumer_tag }) =>
  link(["consumers", channel_details.name, consumer_tag], consumer_tag);

/** @param {string} name */
export const plainName = (name) => h("span.name", {}, name);

/** @param {string} section @param {string} name */
const adminLink = (section, name) =>
  can("administrator") ? link([section, name], name) : plainName(name);

/** Only for a local user: a directory's has no page. @param {string} name */
export const userLink = (name) => adminLink("users", name);

/** @param {string} name */
export const vhostLink = (name) => adminLink("vhosts", name);

/** A connection's or channel's name without the broker's own address. @param {string} name */
export const peerOf = (name) => name.replace(/ -> \S+/, "");
