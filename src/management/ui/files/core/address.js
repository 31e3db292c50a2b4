// Where the user is. All of it is in the URL's fragment, so every view can be linked to.

/** @typedef {Record<string, string | number | undefined>} Query */

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function here() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return {
    path: path.split("/").map(decode),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

/** With its question mark, and without what is unset or empty. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, `${value}`])).toString();
  return text && `?${text}`;
}

/** @param {string[]} path @param {Query} query */
export const href = (path, query = {}) =>
  `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** This page, with a changed query. @param {Query} changes */
export const amended = (changes) => href(here().path, { ...here().query, ...changes });

/** @param {string} to */
export const go = (to) => location.assign(to);

/** Changes the query, and adds nothing to the history. @param {Query} changes */
export const amend = (changes) => location.replace(amended(changes));
