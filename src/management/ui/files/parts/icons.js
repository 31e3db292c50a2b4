// Line drawings on a grid of 16.

import { h } from "../core/dom.js";

/** @param {number} x @param {number} y @param {number} r */
const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

/** @type {Record<string, string>} */
const PATHS = {
  overview: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  shards: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  queues: "M1.5 4.5h13v7h-13zM8.5 4.5v7M11.5 4.5v7",
  exchanges: "M8 1.5 14.5 8 8 14.5 1.5 8z",
  bindings: `${circle(3.5, 12, 1.75)}${circle(12.5, 4, 1.75)}M5.25 12C10 12 6 4 10.75 4`,
  tester: "M1.5 8h4c3 0 2-4.5 5-4.5H14M5.5 8c3 0 2 4.5 5 4.5H14M12 1.5l2 2-2 2M12 10.5l2 2-2 2",
  connections: "M6 1.5v3M10 1.5v3M4 4.5h8V7a4 4 0 0 1-8 0zM8 11v3.5",
  channels: "M2 5h12l-2.5-2.5M14 11H2l2.5 2.5",
  consumers: "M8 2v7.5M5 6.5l3 3 3-3M2.5 10v3.5h11V10",
  users: `${circle(8, 5, 2.75)}M2.5 14c.5-5 10.5-5 11 0`,
  vhosts: "M8 2l6 3.5L8 9 2 5.5zM2 10l6 3.5 6-3.5",
  policies: "M2 4.5h12M2 11.5h12M5.5 2.5v4M10.5 9.5v4",
  limits: "M3.5 13a6 6 0 1 1 9 0M8 9.5 10.5 6",
  definitions: "M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4",
  shovels: "M1.5 4.5v7M14.5 4.5v7M4 8h8M9.5 5.5 12 8l-2.5 2.5",
  federation: `${circle(8, 8, 6)}M2 8h12M8 2c-3.5 3.5-3.5 8.5 0 12M8 2c3.5 3.5 3.5 8.5 0 12`,
  restart: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12 1.5v3H9",
  menu: "M2 4h12M2 8h12M2 12h12",
  theme: `${circle(8, 8, 5.5)}M8 2.5v11M10 3.5v9M11.5 5v6`,
  logout: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
  remove: "M4 4l8 8M12 4l-8 8",
  edit: "M2.5 13.5l.5-3 8-8L13.5 5l-8 8z",
};

/** @param {string} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
