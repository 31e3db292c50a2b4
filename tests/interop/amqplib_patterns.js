// The five classic messaging patterns through amqplib, against the broker at AMQP_URL.

const assert = require("node:assert/strict");
const { EventEmitter, on } = require("node:events");
const { afterEach, test } = require("node:test");
const amqp = require("amqplib");

const open = new Set();

// A channel on a connection of its own, so that a test spans shards.
async function connect() {
  const connection = await amqp.connect(process.env.AMQP_URL);
  const channel = await connection.createConfirmChannel();
  channel.disconnect = async () => {
    open.delete(channel);
    await connection.close();
  };
  open.add(channel);
  return channel;
}

afterEach(() => Promise.all([...open].map((channel) => channel.disconnect())));

// Starts a consumer, and returns a function that waits for its next message.
async function consume(channel, queue, options) {
  const emitter = new EventEmitter();
  const messages = on(emitter, "message");
  await channel.consume(queue, (message) => emitter.emit("message", message), options);
  return async () => (await messages.next()).value[0];
}

// Publishes each key as its own body. A subscriber is its bindings and what it must get.
async function checkRoutes(kind, keys, subscribers) {
  const exchange = `amqplib.${kind}`;
  const publisher = await connect();
  await publisher.assertExchange(exchange, kind, { durable: false, autoDelete: true });
  const inboxes = [];
  for (const [bindings, expected] of subscribers) {
    const channel = await connect();
    const { queue } = await channel.assertQueue("", { exclusive: true });
    await Promise.all(bindings.map((binding) => channel.bindQueue(queue, exchange, binding)));
    inboxes.push({ channel, queue, expected });
  }
  keys.forEach((key) => publisher.publish(exchange, key, Buffer.from(key)));
  await publisher.waitForConfirms();
  for (const { channel, queue, expected } of inboxes) {
    assert.equal((await channel.checkQueue(queue)).messageCount, expected.length);
    const next = await consume(channel, queue, { noAck: true });
    for (const key of expected) {
      assert.equal(String((await next()).content), key);
    }
  }
}

test("a work queue passes a lost worker's task to another", async () => {
  const queue = "amqplib.tasks";
  const [boss, quitter, worker] = await Promise.all([connect(), connect(), connect()]);
  await boss.assertQueue(queue, { durable: true });
  for (let task = 0; task < 10; task++) {
    boss.sendToQueue(queue, Buffer.from(String(task)), { persistent: true });
  }
  await boss.waitForConfirms();
  await Promise.all([quitter.prefetch(1), worker.prefetch(1)]);
  const abandoned = await consume(quitter, queue);
  assert.equal(Number((await abandoned()).content), 0);

  const next = await consume(worker, queue);
  for (const task of [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]) {
    const message = await next();
    assert.deepEqual([Number(message.content), message.fields.redelivered], [task, task === 0]);
    if (task === 9) {
      await quitter.disconnect();
    }
    worker.ack(message);
  }
  await worker.close();
  assert.equal((await boss.deleteQueue(queue)).messageCount, 0);
});

test("every subscriber gets every message", () => {
  const keys = ["one", "two", "three"];
  return checkRoutes("fanout", keys, Array(4).fill([[""], keys]));
});

test("routing follows the key", () =>
  checkRoutes("direct", ["info", "debug", "error"], [
    [["error"], ["error"]],
    [["error", "info"], ["info", "error"]],
  ]));

test("topics follow the pattern", () => {
  const keys = ["eu.paid", "us.paid", "eu.card.failed", "paid"];
  return checkRoutes("topic", keys, [
    [["*.paid"], ["eu.paid", "us.paid"]],
    [["eu.#", "#.failed"], ["eu.paid", "eu.card.failed"]],
    [["#"], keys],
  ]);
});

test("each call gets its own reply", async () => {
  const [server, client] = await Promise.all([connect(), connect()]);
  await server.assertQueue("amqplib.square", { durable: false, autoDelete: true });
  await server.consume("amqplib.square", (request) => {
    const { replyTo, correlationId } = request.properties;
    const square = Number(request.content) ** 2;
    server.sendToQueue(replyTo, Buffer.from(String(square)), { correlationId });
    server.ack(request);
  });
  const { queue: replyTo } = await client.assertQueue("", { exclusive: true });
  const next = await consume(client, replyTo, { noAck: true });
  for (let number = 0; number < 20; number++) {
    const correlationId = `call ${number}`;
    client.sendToQueue("amqplib.square", Buffer.from(String(number)), { replyTo, correlationId });
    const { properties, content } = await next();
    assert.deepEqual([properties.correlationId, Number(content)], [correlationId, number ** 2]);
  }
});
