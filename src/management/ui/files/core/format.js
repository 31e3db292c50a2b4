// Numbers, times and values as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => short.format(value).replace("K", "k");

/** @param {number} value */
export const perSecond = (value) => `${compact(Math.round(value * 10) / 10 || 0)}/s`;

/** @param {number} value @param {string} noun @param {string} nouns */
export const counted = (value, noun, nouns = `${noun}s`) =>
  `${count(value)} ${value === 1 ? noun : nouns}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, value)) / 10));
  const scaled = value / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${Number(scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0))} ${unit}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0";
  /** @type {[number, string][]} */
  const units = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
    [1e-3, "ms"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1e-6, "µs"];
  const scaled = seconds / size;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${unit}`;
}

/** @param {number} fraction */
export const percent = (fraction) => `${Math.round(fraction * 100)}%`;

/** @param {number} ms Since 1970. */
export const moment = (ms) =>
  new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {unknown} value */
export const literal = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** An integer that a number cannot hold. It keeps its digits as text and in JSON, and is rounded in sums. */
class LongInteger {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }

  valueOf() {
    return Number(this.digits);
  }

  toString() {
    return this.digits;
  }

  toJSON() {
    return /** @type {JSON & { rawJSON: (text: string) => object }} */ (JSON).rawJSON(this.digits);
  }
}

/** @param {string} text */
export function parseNumber(text) {
  const isLong = /^-?[1-9]\d+$/.test(text) && !Number.isSafeInteger(Number(text));
  return isLong ? new LongInteger(text) : Number(text);
}

/** Like `JSON.parse`, but it rounds no integer. @param {string} text @returns {any} */
export function parseJson(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  /** @param {string} _ @param {unknown} value @param {{ source?: string }} context */
  const keep = (_, value, { source = "" } = {}) =>
    typeof value === "number" ? parseNumber(source) : value;
  return JSON.parse(text, keep);
}

/** @param {string} text */
export const utf8Bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** The rate that the API gives beside a figure. @param {object | undefined} figures @param {string} name */
export const rateOf = (figures, name) =>
  /** @type {Record<string, { rate: number } | undefined>} */ (figures)?.[`${name}_details`]
    ?.rate ?? 0;
