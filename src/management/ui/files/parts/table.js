// Tables. The broker searches, sorts and pages them, and the URL says how.

import { amend, amended, here } from "../core/address.js";
import { get, isError } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { vhostNames } from "../core/session.js";
import { blank } from "./widgets.js";

/** @import { Child } from "../core/dom.js" */

/**
 * `sort` is the API's field. A `minor` column is left out on a narrow screen.
 * @template T
 * @typedef {{ title: string, cell: (row: T) => Child, sort?: string, numeric?: boolean, minor?: boolean }} Column
 */

/**
 * `path` gives the route, for one virtual host if it is `scoped` and one is chosen. `search` says what
 * a search looks at. A `prefix` keeps the parameters of a second table on a page apart.
 * @template T
 * @typedef {{
 *   path: (...vhost: string[]) => string[], columns: Column<T>[], key: (row: T) => unknown[],
 *   empty: Child, query?: import("../core/address.js").Query, scoped?: boolean, search?: string,
 *   prefix?: string, size?: number,
 * }} Listing
 */

const TYPING_PAUSE_MS = 200;
export const VHOST = "Virtual host";

/** The last that was chosen, which the links to other lists carry along. */
export let chosenVhost = "";
let typing = 0;

addEventListener("hashchange", () => clearTimeout(typing));

/** @template T @param {Column<T>} column */
const classOf = ({ title, numeric, minor }) =>
  [numeric && "numeric", minor && "minor", !title && "controls"].filter(Boolean).join(" ");

/**
 * Rows that are already at hand.
 * @template T @param {Column<T>[]} columns @param {T[]} rows @param {(row: T) => unknown[]} key
 * @param {(column: Column<T>) => Child} header
 */
export function grid(
  columns,
  rows,
  key,
  header = (column) => h("th", { class: classOf(column) }, column.title),
) {
  const line = (/** @type {T} */ row) =>
    h(
      "tr",
      { key: JSON.stringify(key(row)) },
      columns.map((column) => h("td", { class: classOf(column) }, column.cell(row))),
    );
  const head = h("thead", {}, h("tr", {}, columns.map(header)));
  return h("div.scroller", {}, h("table", {}, head, h("tbody", {}, rows.map(line))));
}

/** @param {string} prefix @param {number} page @param {number} size @param {number} total */
export function pager(prefix, page, size, total) {
  const last = Math.ceil(total / size);
  /** @param {string} label @param {string} text @param {number} to */
  const step = (label, text, to) => {
    const isThere = to !== page && to >= 1 && to <= last;
    return h(
      "a.button",
      { href: isThere && amended({ [`${prefix}page`]: to }), "aria-label": label },
      text,
    );
  };
  const range = `${count((page - 1) * size + 1)}–${count(Math.min(total, page * size))}`;
  return (
    last > 1 &&
    h(
      "footer.pager",
      {},
      h("span", {}, `${range} of ${count(total)}`),
      step("First page", "«", 1),
      step("Previous page", "‹", page - 1),
      step("Next page", "›", page + 1),
      step("Last page", "»", last),
    )
  );
}

/** @param {string} prefix @param {string} subject */
function searchBox(prefix, subject) {
  const { [`${prefix}search`]: text = "", [`${prefix}regex`]: regex } = here().query;
  const change = (/** @type {string} */ name, /** @type {string} */ value) =>
    amend({ [prefix + name]: value, [`${prefix}page`]: "" });
  return h(
    "div.search",
    {},
    h("input", {
      type: "search",
      placeholder: `Search by ${subject}`,
      "aria-label": `Search by ${subject}`,
      spellcheck: "false",
      own(input) {
        if (input !== document.activeElement) Object.assign(input, { value: text });
      },
      oninput({ target: { value } }) {
        clearTimeout(typing);
        typing = setTimeout(() => change("search", value), TYPING_PAUSE_MS);
      },
    }),
    h(
      "button",
      {
        title: "Regular expression",
        "aria-label": "Regular expression",
        "aria-pressed": `${!!regex}`,
        onclick: () => change("regex", regex ? "" : "true"),
      },
      ".*",
    ),
  );
}

/** @param {string[]} names @param {string} chosen */
const vhostPicker = (names, chosen) =>
  h(
    "select",
    {
      key: `vhost ${chosen}`,
      "aria-label": VHOST,
      onchange: ({ target }) => amend({ vhost: target.value, page: "" }),
    },
    h("option", { value: "" }, "All virtual hosts"),
    names.map((name) => h("option", { value: name, selected: name === chosen }, name)),
  );

/** @template T @param {string} prefix @returns {(column: Column<T>) => Child} */
const sortingHeader = (prefix) => (column) => {
  const { [`${prefix}sort`]: field, [`${prefix}reverse`]: isReversed } = here().query;
  const isSorted = !!field && field === column.sort;
  const reverse = (isSorted ? !isReversed : column.numeric) ? "true" : "";
  const href = amended({
    [`${prefix}sort`]: column.sort,
    [`${prefix}reverse`]: reverse,
    [`${prefix}page`]: "",
  });
  return h(
    "th",
    { class: classOf(column), "aria-sort": isSorted && (isReversed ? "descending" : "ascending") },
    column.sort ? h("a", { href }, column.title) : column.title,
  );
};

/** @template T @param {Listing<T>} listing @returns {Promise<Child>} */
export async function table({
  path,
  columns,
  key,
  empty,
  query,
  scoped,
  search,
  prefix = "",
  size = 50,
}) {
  const state = (/** @type {string} */ name) => here().query[prefix + name];
  const vhosts = await vhostNames();
  const vhost = (scoped && vhosts.find((name) => name === here().query.vhost)) || "";
  if (scoped) chosenVhost = vhost;

  /** @param {number} page @returns {Promise<import("../core/types.js").Page<T> | Error>} */
  async function fetchPage(page) {
    try {
      const found = await get(vhost ? path(vhost) : path(), {
        ...query,
        page,
        page_size: size,
        search: state("search"),
        use_regex: state("regex"),
        sort: state("sort"),
        sort_reverse: state("reverse"),
      });
      return found.items.length === 0 && page > 1 ? fetchPage(1) : found;
    } catch (error) {
      if (isError(error, "page_out_of_range")) return fetchPage(1);
      // A pattern that is half typed must not take the search box away.
      if (isError(error, 400) || isError(error, "not_authorised"))
        return /** @type {Error} */ (error);
      throw error;
    }
  }
  const found = await fetchPage(Math.max(1, Math.trunc(Number(state("page"))) || 1));
  const shown = columns.filter(({ title }) => title !== VHOST || (vhosts.length > 1 && !vhost));
  const isShort =
    !(found instanceof Error) && found.total_count <= (scoped ? 0 : 5) && !state("search");
  const tools = [
    !!search && !isShort && searchBox(prefix, search),
    !!scoped && vhosts.length > 1 && vhostPicker(vhosts, vhost),
  ];
  const toolbar = tools.some(Boolean) && h("div.toolbar", {}, tools);
  if (found instanceof Error) return [toolbar, blank("This list cannot be shown", found.message)];
  if (found.items.length === 0)
    return [toolbar, found.total_count ? blank("Nothing matches that search") : empty];
  return [
    toolbar,
    grid(shown, found.items, key, sortingHeader(prefix)),
    pager(prefix, found.page, size, found.filtered_count),
  ];
}

/** A table that is a page's whole content. @template T @param {Listing<T>} listing */
export const mainTable = async (listing) => h("section.card", {}, await table(listing));

/** For what has no page of its own. @type {Column<{ name: string }>} */
export const nameColumn = {
  title: "Name",
  cell: (row) => h("strong.name", {}, row.name),
  sort: "name",
};

/** @type {Column<{ vhost: string }>} */
export const vhostColumn = {
  title: VHOST,
  cell: (row) => h("span.name.muted", {}, row.vhost),
  sort: "vhost",
};
