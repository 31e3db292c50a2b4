// Who is logged in, and what its tags allow. The broker checks again; this only hides what would fail.

import { TOKEN, call, get, remove } from "./api.js";
import { utf8Bytes } from "./format.js";
import { once } from "./poller.js";

/** @typedef {"management" | "policymaker" | "monitoring" | "administrator"} Role */

/** @type {{ name: string, tags: string[], auth_backend: string }} */
export let user = { name: "", tags: [], auth_backend: "" };

/** Under any other backend, a name is that of a local user. @param {string} backend */
export const isLocal = (backend) => backend !== "ldap";

/** A local user and a directory's may share a name. @param {string} name @param {string} backend */
export const isSelf = (name, backend = "internal") =>
  name === user.name && isLocal(backend) === isLocal(user.auth_backend);

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

export async function identify() {
  user = await once("whoami", () => get(["whoami"]));
}

/** @param {Role} role */
export const can = (role) =>
  role === "management" || user.tags.includes(role) || user.tags.includes("administrator");

/** @param {string} name @param {string} password */
export async function logIn(name, password) {
  const headers = { authorization: `Basic ${btoa(utf8Bytes(`${name}:${password}`))}` };
  localStorage.setItem(TOKEN, (await call("POST", ["session"], { headers })).token);
}

export async function logOut() {
  // If the broker cannot be told, forgetting the token still ends the session here.
  await remove(["session"]).catch(() => {});
  localStorage.removeItem(TOKEN);
  // Nothing that this user saw stays in memory for the next.
  location.replace(location.pathname);
}

/** @returns {Promise<string[]>} */
export const vhostNames = () =>
  once("vhosts", async () => {
    /** @type {{ name: string }[]} */
    const all = await get(["vhosts"], { columns: "name" });
    return all.map((vhost) => vhost.name);
  });
