// A line chart of the recent past, whose legend reads out the moment under the pointer.

import { h, render } from "../core/dom.js";
import { duration } from "../core/format.js";

/** @import { Sample } from "../core/history.js" */

/**
 * `value` is given the sample before too. Where it returns nothing, the line has a gap.
 * @template T @typedef {{ name: string, value: (now: T, before?: T) => number | undefined }} Series
 */

const SHORTEST_SPAN_MS = 60_000;

/** More would blend into grey. */
const MOST_SHADED = 2;

/** Nothing was sampled in a longer gap, because the tab was hidden or the broker away. */
const GAP_MS = 25_000;

/** Where the pointer is, from 0 to 1. @type {WeakMap<Element, number>} */
const pointers = new WeakMap();

/** The least round number that is no less, and has a round half. @param {number} value @param {boolean} isBinary */
function ceiling(value, isBinary) {
  if (value <= 0) return 0;
  if (isBinary) return 2 ** Math.ceil(Math.log2(Math.max(2, value)));
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** The unbroken stretches of a line, as SVG points. @param {number[]} times @param {(number[] | undefined)[]} points */
function stretches(times, points) {
  /** @type {number[][][]} */
  const all = [];
  for (const [index, point] of points.entries()) {
    if (!point) continue;
    if (!points[index - 1] || times[index] - times[index - 1] > GAP_MS) all.push([]);
    all[all.length - 1].push(point);
  }
  return all;
}

/** @param {number[][]} points @param {number} index */
function trace(points, index) {
  const line = `M${points.map((point) => point.map((it) => it.toFixed(2))).join("L")}h0`;
  return [
    index < MOST_SHADED &&
      h("path.area", { class: `series-${index}`, d: `${line}V100H${points[0][0]}z` }),
    h("path.line", { class: `series-${index}`, d: line }),
  ];
}

/**
 * @template T
 * @param {string} title @param {Sample<T>[]} samples @param {Series<T>[]} series
 * @param {(value: number) => string} format @param {{ binary?: boolean, least?: number, note?: string }} scale
 */
export function chart(title, samples, series, format, { binary = false, least = 2, note } = {}) {
  const times = samples.map((sample) => sample.at);
  const end = times[times.length - 1];
  const span = Math.max(SHORTEST_SPAN_MS, end - times[0]);
  const lines = series.map(({ value }) =>
    samples.map((sample, index) => value(sample.value, samples[index - 1]?.value)),
  );
  const top = ceiling(Math.max(least, ...lines.flat().map((value) => value ?? 0)), binary);
  const xs = times.map((at) => 100 - ((end - at) / span) * 100);
  const y = (/** @type {number} */ value) => 100 - (value / top) * 100;
  const paths = lines.map((values, index) => {
    const points = values.map((value, at) =>
      value === undefined ? undefined : [xs[at], y(value)],
    );
    return stretches(times, points).map((stretch) => trace(stretch, index));
  });

  /** @param {HTMLElement} element */
  function draw(element) {
    const pointer = pointers.get(element);
    const distances = xs.map((x) => Math.abs(x - (pointer ?? 1) * 100));
    const at = distances.indexOf(Math.min(...distances));
    const legend = series.map(({ name }, index) => {
      const value = lines[index][at];
      return h(
        "li",
        { class: `series-${index}` },
        name,
        h("b", {}, value === undefined ? "–" : format(value)),
      );
    });
    const dots = lines.map(
      ({ [at]: value }, index) =>
        value !== undefined &&
        h("path.dot", { class: `series-${index}`, d: `M${xs[at]} ${y(value)}h0` }),
    );
    /** @param {PointerEvent & { currentTarget: Element }} event */
    function point({ type, clientX, currentTarget }) {
      const { left, width } = currentTarget.getBoundingClientRect();
      if (type === "pointerleave") pointers.delete(element);
      else pointers.set(element, (clientX - left) / width);
      draw(element);
    }
    const aside = pointer === undefined ? note : new Date(times[at]).toLocaleTimeString();
    const labels = (/** @type {string[]} */ texts) => texts.map((text) => h("span", {}, text));
    render(element, [
      h("header", {}, h("h2", {}, title), h("span.muted", {}, aside)),
      h("ul.legend", {}, legend),
      h(
        "div.axes",
        { "aria-hidden": "true" },
        h("div.y", {}, labels([format(top), format(top / 2), "0"])),
        h(
          "div.plot",
          { onpointermove: point, onpointerleave: point },
          h(
            "svg",
            { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
            h("path.rule", { d: "M0 0H100M0 50H100M0 100H100" }),
            paths.toReversed(),
            dots.toReversed(),
            pointer !== undefined && h("path.cursor", { d: `M${xs[at]} 0V100` }),
          ),
        ),
        h("div.x", {}, labels([`${duration(span / 1000)} ago`, "now"])),
      ),
    ]);
  }
  return h("section.card.chart", { key: title, "aria-label": title, own: draw });
}
