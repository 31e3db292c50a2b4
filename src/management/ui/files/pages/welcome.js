// What an empty broker shows: how to send a first message.

import { go, href } from "../core/address.js";
import { post, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { user, vhostNames } from "../core/session.js";
import { reporting } from "../parts/dialog.js";
import { button, card, tabs } from "../parts/widgets.js";

const QUEUE = "hello";

/** @param {string} vhost */
async function sendSample(vhost) {
  await put(["queues", vhost, QUEUE], { durable: true });
  await post(["exchanges", vhost, "", "publish"], {
    routing_key: QUEUE,
    properties: { content_type: "application/json", delivery_mode: 2 },
    payload: JSON.stringify({ greeting: "Hello, world" }),
    payload_encoding: "string",
  });
  go(href(["queues", vhost, QUEUE], { tab: "messages" }));
}

/** Text that is safe inside quotes in any of the examples. @param {string} text */
const escaped = (text) => encodeURIComponent(text).replaceAll("'", "%27");

/** @param {string} text */
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {string} vhost @param {number} port @returns {Record<string, string[]>} */
function examples(vhost, port) {
  const password = user.name === "guest" ? "guest" : "PASSWORD";
  const url = `amqp://${escaped(user.name)}:${password}@${location.hostname}:${port}/${escaped(vhost)}`;
  const ctl = [
    "shardmq ctl",
    location.port !== "15672" && `--url ${location.origin}`,
    user.name !== "guest" && `--user ${shellWord(user.name)}`,
    vhost !== "/" && `--vhost ${shellWord(vhost)}`,
  ]
    .filter(Boolean)
    .join(" ");
  return {
    Shell: [
      `${ctl} declare queue ${QUEUE}`,
      `${ctl} publish ${QUEUE} 'Hello, world'`,
      `${ctl} get ${QUEUE}`,
    ],
    Python: [
      "import pika",
      `channel = pika.BlockingConnection(pika.URLParameters("${url}")).channel()`,
      `channel.queue_declare("${QUEUE}", durable=True)`,
      `channel.basic_publish("", "${QUEUE}", b"Hello, world")`,
    ],
    "Node.js": [
      'import amqp from "amqplib";',
      `const channel = await (await amqp.connect("${url}")).createChannel();`,
      `await channel.assertQueue("${QUEUE}");`,
      `channel.sendToQueue("${QUEUE}", Buffer.from("Hello, world"));`,
    ],
  };
}

/** @param {import("../core/types.js").Overview} overview */
export async function welcome({ listeners }) {
  const [vhost] = await vhostNames();
  if (vhost === undefined) return null;
  const all = examples(vhost, listeners?.find((it) => it.protocol === "amqp")?.port ?? 5672);
  const [language, links] = tabs("language", Object.keys(all));
  return card(
    "Send your first message",
    h(
      "div.padded",
      {},
      h(
        "p.muted",
        {},
        "There are no queues yet. Any RabbitMQ client works unchanged, or you can try it from here.",
      ),
      links,
      h("pre", { tabindex: 0 }, all[language].join("\n")),
    ),
    button(
      "Send one for me",
      reporting(() => sendSample(vhost)),
      "primary",
    ),
  );
}
