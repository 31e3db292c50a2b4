// Pages in Chromium that use @stomp/stompjs, MQTT.js and @cloudamqp/amqp-client over WebSocket.

const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { readFile } = require("node:fs/promises");
const { createServer } = require("node:http");
const { after, before, test } = require("node:test");
const { launch } = require("./chromium");

const { INTEROP_PORTS, INTEROP_RABBITMQ, INTEROP_VHOST: vhost = "/", NODE_PATH } = process.env;
const PORTS = Object.fromEntries((INTEROP_PORTS ?? "").split(/\s+/).map((pair) => pair.split("=")));
const LIBRARIES = ["amqp", "mqtt 3.1.1", "mqtt 5", "stomp", "stomp in pieces"];
const FILES = {
  "/": `${__dirname}/page.html`,
  "/page.mjs": `${__dirname}/page.mjs`,
  "/amqp.mjs": `${NODE_PATH}/@cloudamqp/amqp-client/dist/amqp-websocket-client.mjs`,
  "/mqtt.js": `${NODE_PATH}/mqtt/dist/mqtt.min.js`,
  "/stomp.js": `${NODE_PATH}/@stomp/stompjs/bundles/stomp.umd.min.js`,
};
// A number stands for that many binary bytes.
const BODIES = {
  text: ["", "é€".repeat(60_000), ...Array.from(Array(200).keys(), String)],
  binary: [300, 1_000_000, 300],
};
const PATIENT = { timeout: 1000 * (process.env.INTEROP_PATIENCE ?? 60) };

const server = createServer(async ({ url }, response) => {
  if (!FILES[url]) return response.writeHead(404).end();
  response.setHeader("content-type", url === "/" ? "text/html" : "text/javascript");
  response.end(await readFile(FILES[url]));
});
let browser, context, local;

async function open(origin) {
  const page = await context.newPage();
  await page.goto(origin);
  return page;
}

before(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  const pages = `127.0.0.1:${server.address().port}`;
  browser = await launch(`--host-resolver-rules=MAP *.test:80 ${pages}, MAP *.test 127.0.0.1`);
  context = await browser.newContext({ ignoreHTTPSErrors: true });
  local = await open(`http://${pages}`);
});

after(async () => {
  server.close();
  await browser?.close();
});

// A client of each library whose protocol has such a port.
function clients(scheme, host = "127.0.0.1") {
  return LIBRARIES.flatMap((library) => {
    const port = PORTS[`${library.split(" ")[0]}-${scheme}`];
    return port ? [{ library, vhost, url: `${scheme}://${host}:${port}/ws` }] : [];
  });
}

const call = (page, ...given) => page.evaluate(([name, ...rest]) => globalThis[name](...rest), given);

for (const scheme of ["ws", "wss"]) {
  // TLS cannot tell one library's variants apart.
  const isVariant = ({ library }) => ["mqtt 3.1.1", "stomp in pieces"].includes(library);
  const everyone = clients(scheme).filter((client) => scheme === "ws" || !isVariant(client));
  for (const sender of everyone) {
    for (const [kind, bodies] of Object.entries(BODIES)) {
      // RabbitMQ sends STOMP as text even if it is not, and the browser then closes the socket.
      const isReachable = ({ library }) => kind === "text" || !library.startsWith("stomp");
      const receivers = INTEROP_RABBITMQ ? everyone.filter(isReachable) : everyone;
      test(`${kind} from ${sender.library} reaches every library over ${scheme}`, PATIENT, async () => {
        const wrong = await call(local, "exchange", sender, receivers, randomUUID(), bodies);
        assert.deepEqual(wrong, Array(receivers.length).fill([]));
      });
    }
  }
}

// Older libraries, such as stomp-websocket, parse each message alone and expect text.
for (const offered of [[], ["v10.stomp", "v11.stomp", "v12.stomp"]]) {
  const { url } = clients("ws").find(({ library }) => library === "stomp") ?? {};
  test(`offered [${offered}], STOMP sends each frame as one text`, { ...PATIENT, skip: !url }, async () => {
    const destination = `destination:/topic/${randomUUID()}`;
    const frames = [
      `CONNECT\naccept-version:1.2\nhost:${vhost}\nlogin:guest\npasscode:guest\n\n\0`,
      `SUBSCRIBE\nid:0\n${destination}\n\n\0`,
      ...["é", "b", "c".repeat(99_999)].map((body) => `SEND\n${destination}\n\n${body}\0`),
    ];
    const { protocol, messages } = await call(local, "converse", url, offered, frames.join(""), 4);
    assert.equal(protocol, offered.at(-1) ?? "");
    assert.deepEqual(
      messages.map((text) => text.replace(/\n.*\n\n(.?).*\0\n?$/s, " $1")),
      ["CONNECTED ", "MESSAGE é", "MESSAGE b", "MESSAGE c"],
    );
  });
}

// with-broker lists http://listed.test. RabbitMQ admits a page from anywhere.
for (const [what, origin, host, admitted] of [
  ["a listed origin is admitted", "http://listed.test", "127.0.0.1", true],
  ["a foreign origin is refused", "http://foreign.test", "127.0.0.1", false],
  ["a name that its owner points at loopback is refused", "http://own.test", "own.test", false],
]) {
  test(`a page from ${what}`, PATIENT, async () => {
    const page = await open(origin);
    for (const client of clients("ws", host)) {
      if (admitted || INTEROP_RABBITMQ) {
        assert.ok(await call(page, "isAdmitted", client), client.library);
      } else {
        const refusal = page.waitForEvent("console", (line) => line.text().includes("code: 403"));
        assert.ok(!(await call(page, "isAdmitted", client)), client.library);
        await refusal;
      }
    }
    await page.close();
  });
}
