// Keeps the page up to date while it can be seen.

const PERIOD_MS = 2000;

/** A page that is slow to fetch rests this many times as long, to spare the broker. */
const REST_FACTOR = 5;
const LONGEST_REST_MS = 15_000;

/** @typedef {(isCurrent: () => boolean) => Promise<void>} Task */

/** @type {Task | undefined} */
let task;
let round = 0;
let timer = 0;
let isPaused = false;

/** @type {Map<string, Promise<any>>} */
const remembered = new Map();

/** Runs the task now. A run that is under way is no longer current. */
export async function poll() {
  const [own, began] = [++round, performance.now()];
  clearTimeout(timer);
  await task?.(() => own === round);
  if (own !== round) return;
  const rest = Math.min(LONGEST_REST_MS, REST_FACTOR * (performance.now() - began));
  timer = setTimeout(resume, Math.max(PERIOD_MS, rest));
}

function resume() {
  if (task && !isPaused && !document.hidden) poll();
}

document.addEventListener("visibilitychange", resume);

/** Like `poll`, and also fetches again what was fetched `once`. */
export function refresh() {
  remembered.clear();
  return poll();
}

/** @param {Task} given */
export function keepRunning(given) {
  task = given;
  return refresh();
}

export const paused = () => isPaused;

export function togglePause() {
  isPaused = !isPaused;
  poll();
}

/**
 * For what should not be fetched at every poll.
 * @template T @param {string} key @param {() => Promise<T>} fetch @returns {Promise<T>}
 */
export function once(key, fetch) {
  const result = remembered.get(key) ?? fetch();
  remembered.set(key, result);
  result.catch(() => remembered.delete(key));
  return result;
}
