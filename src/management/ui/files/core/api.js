// The HTTP API, and its refusals in plain words.

import { queryString } from "./address.js";
import { parseJson } from "./format.js";

/** @import { Query } from "./address.js" */

/** @typedef {{ query?: Query, body?: unknown, headers?: Record<string, string> }} Options */

/** The key in `localStorage`. */
export const TOKEN = `shardmq token ${location.pathname}`;

const READ_TIMEOUT_MS = 20_000;

/** Names that are also fixed parts of some route, which is matched before it is decoded. */
const ROUTE_WORDS = new Set(["detailed", "without-permissions", "bulk-delete"]);

export class ApiError extends Error {
  /** @param {number} status Zero if the broker did not answer. @param {string} code @param {string} reason */
  constructor(status, code, reason) {
    super(reason);
    this.status = status;
    this.code = code;
  }
}

/** @param {unknown} error @param {string | number} kind A status or a code. */
export const isError = (error, kind) =>
  error instanceof ApiError && (error.status === kind || error.code === kind);

/** What the API says when a login or a token is not good. */
export const LOGIN_REFUSED = "not_authorized";

/** @param {string} name */
function segment(name) {
  if (name === "") return "amq.default";
  if (name === "." || name === "..") return `%FF${name}`;
  if (ROUTE_WORDS.has(name)) return `%${name.charCodeAt(0).toString(16)}${name.slice(1)}`;
  return encodeURIComponent(name);
}

/** @param {Response} response @param {string} text */
function refusal({ status, headers }, text) {
  if (headers.get("content-type") !== "application/json") {
    const isDown = [502, 503, 504].includes(status);
    return new ApiError(isDown ? 0 : status, "", `The server answered with status ${status}.`);
  }
  const { error, reason } = JSON.parse(text);
  /** @type {Record<string, string>} */
  const plain = {
    Not_Authorized: "The user name or the password is wrong.",
    "Not Found": "It does not exist, or no longer does.",
    "Not management user": "This user has no tag that allows using the admin UI.",
    vhost_not_found: "That virtual host does not exist.",
    queue_not_found: "That queue does not exist.",
    exchange_not_found: "That exchange does not exist.",
    vhost_or_user_not_found: "That user or virtual host does not exist.",
  };
  const otherwise = status === 401 ? `You may not do that: ${reason}.` : reason;
  return new ApiError(status, error, plain[reason] ?? otherwise);
}

/**
 * @param {string} method @param {string[]} path @param {Options} options
 * @returns {Promise<string>}
 */
export async function send(method, path, { query = {}, body, headers } = {}) {
  // With a token, even a bad one, the broker never has the browser ask for a password.
  const init = {
    method,
    headers: { authorization: `Bearer ${localStorage.getItem(TOKEN)}`, ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : undefined,
  };
  const url = `api/${path.map(segment).join("/")}${queryString(query)}`;
  let response, text;
  try {
    response = await fetch(url, init);
    text = await response.text();
  } catch {
    const doubt = method === "GET" ? "" : " It may or may not have done this.";
    throw new ApiError(0, "", `The broker did not answer.${doubt}`);
  }
  if (!response.ok) throw refusal(response, text);
  return text;
}

/** @param {string} method @param {string[]} path @param {Options} options */
export const call = async (method, path, options = {}) =>
  parseJson((await send(method, path, options)) || "null");

/** @param {string[]} path @param {Query} [query] */
export const get = (path, query) => call("GET", path, { query });

/** `undefined` if there is no such thing. @param {string[]} path @param {Query} [query] */
export const lookUp = (path, query) =>
  get(path, query).catch((error) => (isError(error, 404) ? undefined : Promise.reject(error)));

/** The first items of a list, and its counts. @param {string[]} path @param {number} size @param {Query} query */
export const getFirst = (path, size, query = {}) =>
  get(path, { page: 1, page_size: size, ...query });

/** @param {string[]} path @param {unknown} body */
export const put = (path, body) => call("PUT", path, { body });

/** Like `put`, which alone would replace what has that name. @param {string[]} path @param {unknown} body */
export async function create(path, body) {
  if (await lookUp(path, { columns: "name" })) throw new Error("That name is already taken.");
  await put(path, body);
}

/** @param {string[]} path @param {unknown} body */
export const post = (path, body) => call("POST", path, { body });

/** @param {string[]} path @param {Options} [options] */
export const remove = (path, options) => call("DELETE", path, options);
