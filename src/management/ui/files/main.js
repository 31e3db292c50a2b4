// Fetches the page that the URL names, again and again, and draws it in the shell.

import { here } from "./core/address.js";
import { LOGIN_REFUSED, TOKEN, isError } from "./core/api.js";
import { find, h, render } from "./core/dom.js";
import { forgetHistory, pulse } from "./core/history.js";
import { keepRunning, poll, refresh } from "./core/poller.js";
import { hasToken, identify } from "./core/session.js";
import { loginPage } from "./pages/login.js";
import { closeDialogs } from "./parts/dialog.js";
import { blank } from "./parts/widgets.js";
import { pageAt } from "./sections.js";
import { applyTheme, shell } from "./shell.js";

/** @type {import("./shell.js").State} */
const state = { content: null };

/** The path that `state.content` is of. @type {string | undefined} */
let shown;
let hasEnded = false;

const currentPath = () => JSON.stringify(here().path);

function draw() {
  render(find("#app"), hasToken() ? shell(state) : loginPage(hasEnded));
  const heading = document.querySelector("main h1")?.textContent;
  document.title = [heading, state.pulse?.overview.cluster_name ?? "shardmq"]
    .filter(Boolean)
    .join(" · ");
}

/** @param {import("./core/dom.js").Child} content */
function show(content) {
  const previous = shown;
  shown = currentPath();
  state.content = h("div.page", { key: shown }, content);
  state.lostSince = state.awaited = undefined;
  draw();
  if (previous === undefined || previous === shown) return;
  scrollTo(0, 0);
  find("main").focus({ preventScroll: true });
}

/** @param {unknown} error */
function fail(error) {
  if (isError(error, LOGIN_REFUSED)) {
    localStorage.removeItem(TOKEN);
    forgetHistory();
    closeDialogs();
    [hasEnded, shown, state.content, state.pulse] = [true, undefined, null, undefined];
  } else if (isError(error, 0)) {
    state.lostSince ??= Date.now();
    if (shown !== currentPath()) state.content = null;
  } else {
    const title = isError(error, 404) ? "Not found" : "This page cannot be shown";
    show(blank(h("h1", {}, title), error instanceof Error ? error.message : String(error)));
  }
  draw();
}

/** @type {import("./core/poller.js").Task} */
async function update(isCurrent) {
  if (!hasToken()) return draw();
  try {
    await identify();
    // A page neither waits for this nor fails with it.
    const vitals = pulse().then(
      (samples) => (state.pulse = samples.at(-1)?.value),
      () => {},
    );
    const content = await pageAt(here().path);
    if (isCurrent()) show(content);
    await vitals;
    if (isCurrent()) draw();
  } catch (error) {
    if (isCurrent()) fail(error);
  }
}

addEventListener("hashchange", () => {
  state.awaited = shown === currentPath() ? "view" : "page";
  draw();
  if (state.awaited === "view") return poll();
  closeDialogs();
  return refresh();
});

// Another tab has logged in or out.
addEventListener("storage", (event) => event.key === TOKEN && location.reload());

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea, select, dialog *");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

applyTheme();
keepRunning(update);
