// What surrounds every page: the navigation, the user, and warnings.

import { here, href } from "./core/address.js";
import { find, h } from "./core/dom.js";
import { bytes, compact } from "./core/format.js";
import { paused, poll, togglePause } from "./core/poller.js";
import { logOut, user } from "./core/session.js";
import { icon } from "./parts/icons.js";
import { chosenVhost } from "./parts/table.js";
import { banner, iconButton } from "./parts/widgets.js";
import { GROUPS, isOpen } from "./sections.js";

/**
 * While another page is `awaited`, or another view of this one, `content` is still the old one.
 * @typedef {{
 *   content: import("./core/dom.js").Child, pulse?: import("./core/history.js").Pulse,
 *   awaited?: "page" | "view", lostSince?: number,
 * }} State
 */

const THEME = "shardmq theme";
const THEMES = ["system", "light", "dark"];

const theme = () => localStorage.getItem(THEME) ?? THEMES[0];

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

function nextTheme() {
  localStorage.setItem(THEME, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  applyTheme();
  poll();
}

/** @param {State} state */
function navigation({ pulse }) {
  /** @param {import("./sections.js").Section} section */
  const link = ({ path, title }) => {
    const total = pulse?.overview.object_totals[path];
    return h(
      "a",
      {
        href: href([path], { vhost: chosenVhost }),
        "aria-current": here().path[0] === path && "page",
      },
      icon(path || "overview"),
      title,
      total !== undefined && h("span.total", { "aria-hidden": "true" }, compact(total)),
    );
  };
  const groups = Object.entries(GROUPS).map(([title, sections]) => {
    const links = sections.filter(isOpen).map(link);
    return links.length > 0 && [title && h("h2", {}, title), links];
  });
  return h(
    "nav",
    { id: "menu", popover: true, "aria-label": "Sections", onclick: closeMenu },
    groups,
  );
}

const closeMenu = () => find("#menu").togglePopover(false);

/** @param {State} state */
function warnings({ pulse, lostSince }) {
  if (lostSince) {
    const since = new Date(lostSince).toLocaleTimeString();
    const detail = `It has not answered since ${since}, so what is shown may be out of date. Trying again.`;
    return banner("bad", "The broker cannot be reached.", detail);
  }
  const node = pulse?.node;
  return [
    node?.mem_alarm &&
      banner(
        "bad",
        "Memory alarm: publishers are blocked.",
        `${bytes(node.mem_used)} of ${bytes(node.mem_limit)} is in use. Consume or purge messages, or raise the limit.`,
      ),
    node?.disk_free_alarm &&
      banner(
        "bad",
        "Disk alarm: publishers are blocked.",
        `${bytes(node.disk_free)} is free, and the limit is ${bytes(node.disk_free_limit)}. Free some space, or drain queues.`,
      ),
  ];
}

/** @param {State} state */
export function shell(state) {
  const status = state.lostSince ? "Offline" : paused() ? "Paused" : "Live";
  const hint = paused() ? "Resume updates" : "Pause updates";
  return h(
    "div.shell",
    {},
    h("button.skip", { onclick: () => find("main").focus() }, "Skip to the content"),
    h(
      "header.top",
      {},
      h("button.plain.menu", { popovertarget: "menu", "aria-label": "Menu" }, icon("menu")),
      h("a.brand", { href: "#/" }, h("img", { src: "ui/icon.svg", alt: "" }), "shardmq"),
      h("span.cluster", {}, state.pulse?.overview.cluster_name),
      h(
        "button.plain.status",
        { class: status.toLowerCase(), title: hint, onclick: togglePause },
        status,
      ),
      iconButton("theme", `Theme: ${theme()}`, nextTheme),
      h("span.user", {}, user.name),
      iconButton("logout", "Log out", logOut),
    ),
    navigation(state),
    h(
      "main",
      { tabindex: -1 },
      warnings(state),
      h(
        "div",
        { class: (state.lostSince || state.awaited) && "stale", inert: state.awaited === "page" },
        state.content,
      ),
    ),
  );
}
