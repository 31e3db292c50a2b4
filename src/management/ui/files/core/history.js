// The recent past of some figures. The broker keeps none, so it starts when a page is opened.

import { get } from "./api.js";
import { can } from "./session.js";

/** @import { BrokerNode, Overview, Shard } from "./types.js" */

/** @template T @typedef {{ at: number, value: T }} Sample */

const KEPT_MS = 600_000;
const CLOSEST_MS = 1000;
const MOST_SUBJECTS = 20;

/** The least recently used comes first. @type {Map<string, Sample<any>[]>} */
const subjects = new Map();

/**
 * Adds a sample, and returns all that are kept.
 * @template T @param {string[]} subject @param {T} value @returns {Sample<T>[]}
 */
export function record(subject, value) {
  const [key, at] = [JSON.stringify(subject), Date.now()];
  const samples = (subjects.get(key) ?? []).filter(
    (sample) => sample.at > at - KEPT_MS && sample.at <= at - CLOSEST_MS,
  );
  samples.push({ at, value });
  subjects.delete(key);
  subjects.set(key, samples);
  for (const old of [...subjects.keys()].slice(0, -MOST_SUBJECTS)) subjects.delete(old);
  return samples;
}

export const forgetHistory = () => subjects.clear();

/** @typedef {{ overview: Overview, node?: BrokerNode, shards?: Shard[] }} Pulse */

/** @type {Promise<Sample<Pulse>[]> | undefined} */
let asking;

/** Samples the broker as a whole. Callers at the same time share one sample. */
export function pulse() {
  const ifMonitor = (/** @type {string} */ list, columns = "") =>
    can("monitoring") ? get([list], { columns }) : undefined;
  asking ??= Promise.all([
    get(["overview"]),
    ifMonitor("nodes"),
    ifMonitor("shards", "id,busy_fraction,latency_seconds"),
  ])
    .then(([overview, nodes, shards]) => record([], { overview, node: nodes?.[0], shards }))
    .finally(() => (asking = undefined));
  return asking;
}
