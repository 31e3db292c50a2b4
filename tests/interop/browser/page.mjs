// The page's side of the tests. Each library is given one shape: `subscribe` and `send` take a key
// of amq.topic, and a body is bytes or text.

import { AMQPWebSocketClient } from "/amqp.mjs";

async function amqp({ url, vhost }) {
  const channel = await (await new AMQPWebSocketClient(url, vhost).connect()).channel();
  return {
    async subscribe(key, take) {
      const { name } = await channel.queueDeclare("");
      await channel.queueBind(name, "amq.topic", key);
      await channel.basicConsume(name, {}, (message) => take(message.body));
    },
    send: (key, body) => channel.basicPublish("amq.topic", key, body),
  };
}

async function mqtt({ url, vhost }, protocolVersion) {
  const username = vhost === "/" ? "guest" : `${vhost}:guest`;
  const options = { protocolVersion, username, password: "guest", reconnectPeriod: 0 };
  const client = await window.mqtt.connectAsync(url, options, false);
  return {
    subscribe(key, take) {
      client.on("message", (_, body) => take(body));
      return client.subscribeAsync(key, { qos: 1 });
    },
    send: (key, body) => client.publishAsync(key, body, { qos: 1 }),
  };
}

async function stomp({ url, vhost }, options) {
  const connectHeaders = { login: "guest", passcode: "guest", host: vhost };
  const client = new window.StompJs.Client({ brokerURL: url, connectHeaders, ...options });
  await new Promise((onConnect, fail) => {
    const onWebSocketClose = () => fail(new Error("closed"));
    client.configure({ onConnect, onWebSocketClose, reconnectDelay: 0 });
    client.activate();
  });
  return {
    subscribe: (key, take) =>
      new Promise((subscribed) => {
        client.watchForReceipt(key, subscribed);
        client.subscribe(`/topic/${key}`, (message) => take(message.binaryBody), { receipt: key });
      }),
    send(key, body) {
      const field = typeof body === "string" ? "body" : "binaryBody";
      client.publish({ destination: `/topic/${key}`, [field]: body });
    },
  };
}

const LIBRARIES = {
  amqp,
  "mqtt 3.1.1": (broker) => mqtt(broker, 4),
  "mqtt 5": (broker) => mqtt(broker, 5),
  stomp,
  "stomp in pieces": (broker) => stomp(broker, { splitLargeFrames: true }),
};

const connect = (client) => LIBRARIES[client.library](client);

// A number stands for that many bytes, which take every value.
function bodyOf(given) {
  return typeof given === "string" ? given : new Uint8Array(given).map((_, at) => at % 257);
}

window.isAdmitted = (client) =>
  connect(client).then(
    () => true,
    () => false,
  );

// Sends the bodies without waiting, and says for each receiver which did not arrive as sent.
window.exchange = async (sender, receivers, key, given) => {
  const bodies = given.map(bodyOf);
  const bytes = bodies.map((body) => (body.buffer ? body : new TextEncoder().encode(body)));
  const outcomes = [];
  for (const receiver of receivers) {
    const { promise, resolve } = Promise.withResolvers();
    const wrong = [];
    let place = 0;
    const { subscribe } = await connect(receiver);
    await subscribe(key, (got) => {
      const sent = bytes[place];
      if (got.length !== sent.length || got.some((byte, at) => byte !== sent[at])) wrong.push(place);
      if (++place === bodies.length) resolve(wrong);
    });
    outcomes.push(promise);
  }
  const { send } = await connect(sender);
  await Promise.all(bodies.map((body) => send(key, body)));
  return Promise.all(outcomes);
};

// What a page that has no library sees: the subprotocol, and each message with its type.
window.converse = (url, offered, text, count) =>
  new Promise((resolve, reject) => {
    const socket = new WebSocket(url, offered);
    const messages = [];
    socket.onopen = () => socket.send(text);
    socket.onclose = ({ code }) => reject(new Error(`closed with ${code}`));
    socket.onmessage = ({ data }) => {
      messages.push(typeof data === "string" ? data : "binary");
      if (messages.length === count) resolve({ protocol: socket.protocol, messages });
    };
  });
