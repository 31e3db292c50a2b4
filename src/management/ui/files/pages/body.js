// A message's body as text, JSON or hex.

import { h } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { banner, blank, tabs } from "../parts/widgets.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Message } from "../core/types.js" */

const ROW_BYTES = 16;
const DEEPEST_INDENT = 32;

/** `text` is absent unless it is UTF-8. @param {Message} message Its payload is in Base64. */
export function decodeBody({ payload, payload_bytes }) {
  const raw = Uint8Array.from(atob(payload), (character) => character.charCodeAt(0));
  const isCut = raw.length < payload_bytes;
  try {
    // As a stream, it may end in the middle of a character.
    return {
      raw,
      isCut,
      text: new TextDecoder("utf-8", { fatal: true }).decode(raw, { stream: isCut }),
    };
  } catch {
    return { raw, isCut };
  }
}

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Lays out the very tokens that were sent, since parsing would round numbers. @param {string} text */
function indented(text) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g) ?? [];
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    const kind = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "value";
    return h("span", { class: kind }, token);
  });
}

/** @param {Uint8Array} raw */
function hexDump(raw) {
  const hex = (/** @type {number} */ value, width = 2) => value.toString(16).padStart(width, "0");
  const rows = [];
  for (let offset = 0; offset < raw.length; offset += ROW_BYTES) {
    const row = [...raw.subarray(offset, offset + ROW_BYTES)];
    const shown = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·"));
    rows.push(
      `${hex(offset, 4)}  ${row
        .map((byte) => hex(byte))
        .join(" ")
        .padEnd(ROW_BYTES * 3)} ${shown.join("")}`,
    );
  }
  return rows.join("\n");
}

/** @param {Message} message @returns {Child} */
export function bodyView(message) {
  const { raw, isCut, text } = decodeBody(message);
  if (raw.length === 0) return blank("The body is empty");
  const json = text !== undefined && isJson(text) ? text : undefined;
  const views = [...(json ? ["JSON"] : []), "Text", "Hex"];
  const [view, links] = tabs("view", views, text === undefined ? "Hex" : views[0]);
  const content =
    view === "Hex"
      ? hexDump(raw)
      : view === "JSON" && json
        ? indented(json)
        : new TextDecoder().decode(raw);
  return h(
    "div.padded",
    {},
    links,
    h("pre.body", { key: view, class: view !== "Hex" && "wrapped", tabindex: 0 }, content),
    isCut &&
      banner("warn", `This is the first ${bytes(raw.length)} of ${bytes(message.payload_bytes)}.`),
  );
}
