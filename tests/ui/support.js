// A new broker and a new browser context for each test.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { mkdtemp, rm } = require("node:fs/promises");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { createInterface } = require("node:readline");
const { after, test } = require("node:test");
const amqp = require("amqplib");
const chromium = require("../interop/browser/chromium");

const PATIENCE_MS = 60_000;

const browser = chromium.launch();
after(async () => (await browser).close());

async function startBroker(t, settings) {
  const folder = await mkdtemp(join(tmpdir(), "shardmq-ui-"));
  const ports = ["--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"];
  const child = spawn(
    process.env.SHARDMQ,
    ["serve", "--shards", "2", "--data-dir", folder, ...ports, ...settings],
    {
      stdio: ["ignore", "ignore", "pipe"],
    },
  );
  const exited = once(child, "exit");
  t.after(async () => {
    child.kill("SIGKILL");
    await exited;
    await rm(folder, { recursive: true });
  });
  const [addresses, log] = [{}, []];
  for await (const line of createInterface(child.stderr)) {
    log.push(line);
    const [, protocol, address] = /listening.*protocol="(\w+)" address=(\S+)/.exec(line) ?? [];
    addresses[protocol] = address;
    if (addresses.amqp && addresses.http) break;
  }
  assert.ok(addresses.http, log.join("\n"));
  child.stderr.resume();
  return addresses;
}

/** A BigInt becomes a number with all of its digits. */
const toJson = (value) =>
  JSON.stringify(value, (_, it) => (typeof it === "bigint" ? `${it}n` : it))?.replaceAll(
    /"(\d+)n"/g,
    "$1",
  );

class Ui {
  constructor(page, addresses) {
    Object.assign(this, { page, addresses, dialog: page.getByRole("dialog") });
  }

  /** The API, as guest. */
  async api(method, path, body) {
    const text = await this.apiText(method, path, body);
    return text && JSON.parse(text);
  }

  async apiText(method, path, body) {
    const response = await fetch(`http://${this.addresses.http}/api/${path}`, {
      method,
      headers: { authorization: `Basic ${btoa("guest:guest")}` },
      body: toJson(body),
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${text}`);
    return text;
  }

  async client(clientProperties) {
    const connection = await amqp.connect(`amqp://${this.addresses.amqp}`, { clientProperties });
    // It ends with the broker.
    connection.on("error", () => {});
    return { connection, channel: await connection.createConfirmChannel() };
  }

  open(fragment = "") {
    return this.page.goto(`http://${this.addresses.http}/#/${fragment}`);
  }

  async logIn(fragment, user = "guest", password = "guest") {
    await this.open(fragment);
    await this.fill({ "User name": user, Password: password }, this.page);
    await this.press("Log in");
  }

  async fill(fields, within = this.dialog) {
    for (const [label, value] of Object.entries(fields)) {
      const field = within.getByLabel(label, { exact: true }).last();
      if (value === true) await field.check();
      else if (await field.evaluate((it) => it.matches("select"))) await field.selectOption(value);
      else await field.fill(value);
    }
  }

  press(name, within = this.page) {
    return within.getByRole("button", { name, exact: true }).first().click();
  }

  follow(name, within = this.page) {
    return within.getByRole("link", { name, exact: true }).first().click();
  }

  /** Fills in the open dialog, and waits for it to succeed. */
  async submit(action, fields = {}) {
    await this.fill(fields);
    await this.press(action, this.dialog);
    await this.dialog.waitFor({ state: "detached" });
  }

  sees(text, within = this.page) {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  at(name) {
    return this.page.getByRole("heading", { level: 1, name, exact: true }).waitFor();
  }

  card(name) {
    return this.page.getByRole("region", { name, exact: true });
  }
}

/** It fails on any uncaught error, breach of the content policy, or request to another origin. */
function uiTest(name, body, settings = []) {
  test(name, async (t) => {
    const addresses = await startBroker(t, settings);
    const page = await (await browser).newPage();
    t.after(() => page.close());
    page.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "console",
      (message) => /Content.Security|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    page.on(
      "request",
      (request) => request.url().includes(addresses.http) || faults.push(request.url()),
    );
    try {
      await body(new Ui(page, addresses));
    } catch (error) {
      t.diagnostic(`${faults.join("\n")}\n${await page.locator("body").innerText()}`);
      throw error;
    }
    assert.deepEqual(faults, []);
  });
}

module.exports = { assert, uiTest };
