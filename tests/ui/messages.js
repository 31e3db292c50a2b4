// The first message, the browser, and dead letters.

const { assert, uiTest } = require("./support.js");

uiTest("an empty broker sends a first message, and browsing consumes nothing", async (ui) => {
  await ui.logIn();
  await ui.press("Send one for me");
  await ui.sees('"greeting": "Hello, world"');

  const { channel } = await ui.client();
  channel.sendToQueue("hello", Buffer.from('{"id":12345678901234567891}'));
  channel.sendToQueue("hello", Buffer.from([0xff, 0x00, 0x41]));
  await channel.waitForConfirms();
  await ui.press("Refresh");
  await ui.card("Ready messages").getByText("12345678901234567891").click();
  await ui.sees('"id": 12345678901234567891');
  await ui.card("Ready messages").getByText("(binary)").click();
  await ui.sees(/ff 00 41 +··A/);

  const { fields } = await channel.get("hello");
  assert.deepEqual([fields.redelivered, fields.messageCount], [false, 2]);
});

uiTest("a stream is created and browsed, and its idle reader is not stalled", async (ui) => {
  await ui.logIn("queues");
  await ui.press("New queue");
  await ui.fill({ Name: "log", Type: "stream" });
  await ui.press("x-max-age");
  await ui.submit("Create queue");
  assert.equal((await ui.api("GET", "queues/%2F/log")).max_age_seconds, 7 * 86_400);

  const { channel } = await ui.client();
  for (const body of ["one", "two", "three"]) channel.sendToQueue("log", Buffer.from(body));
  await channel.waitForConfirms();
  await channel.prefetch(1);
  await channel.consume("log", () => {});
  assert.deepEqual(await ui.api("GET", "stalled-consumers"), []);
  await ui.sees("Last offset2");
  await ui.follow("Messages");
  await ui.sees("x-stream-offset");
  assert.equal(await ui.page.getByRole("button", { name: /Purge|Move/ }).count(), 0);
});

uiTest("a dead letter is replayed to the queue that it died in", async (ui) => {
  const { channel } = await ui.client();
  await channel.assertQueue("dead");
  await channel.assertQueue("work", { deadLetterExchange: "", deadLetterRoutingKey: "dead" });
  channel.sendToQueue("work", Buffer.from("try again"));
  await channel.waitForConfirms();
  channel.reject(await channel.get("work"), false);

  await ui.logIn("queues/%2F/dead?tab=messages");
  await ui.sees("rejected", ui.card("Message 1"));
  await ui.press("Replay dead letters");
  await ui.submit("Replay");
  await ui.sees("Replayed 1 message, leaving 0.");
  await ui.sees("No messages are waiting");
  assert.equal((await channel.get("work")).content.toString(), "try again");
});
