// What clients choose is shown as text, and any name can be reached.

const { assert, uiTest } = require("./support.js");

const markup = (place) =>
  `<img src=x class=injected onerror="window.ran=1"><b class=injected>${place}</b>`;

uiTest("markup in names, headers, client properties and bodies stays inert", async (ui) => {
  const { page } = ui;
  const [queue, exchange, key, tag] = ["queue", "exchange", "key", "tag"].map(markup);
  const { channel } = await ui.client({
    connection_name: markup("client"),
    [markup("property")]: { onclick: markup("nested") },
  });
  await channel.assertQueue(queue, { arguments: { [markup("argument")]: 1 } });
  await channel.assertExchange(exchange, "direct");
  await channel.bindQueue(queue, exchange, key);
  const headers = {
    [markup("header")]: markup("value"),
    "x-death": [{ queue: markup("death"), reason: markup("reason") }],
  };
  channel.publish(exchange, key, Buffer.from(markup("body")), {
    headers,
    contentType: "text/html",
  });
  await channel.waitForConfirms();
  await channel.assertQueue("other");
  await channel.consume("other", () => {}, { consumerTag: tag });

  async function shows(...places) {
    for (const place of places) await ui.sees(markup(place));
    assert.equal(await page.locator(".injected, [onclick]").count(), 0);
    assert.equal(await page.evaluate(() => window.ran), undefined);
  }
  await ui.logIn("queues");
  await ui.follow(queue);
  await shows("queue", "argument");
  await ui.follow("Messages");
  await shows("key", "header", "value", "body", "death", "reason");
  await ui.follow("Routing");
  await ui.follow(exchange, ui.card("Routing"));
  await ui.follow("Test a route");
  await shows("exchange", "key", "queue");
  await ui.follow("Consumers");
  await ui.follow(tag);
  await ui.at(tag);
  await ui.follow("Connections");
  await ui.follow(markup("client"));
  await shows("client", "property");
  await ui.sees("nested</b>");
  await ui.sees("internal", ui.card("Details"));
  await ui.press("Close");
  await ui.sees(markup("client"), ui.dialog);
  await shows();
  await ui.submit("Close");
  await ui.sees("No client is connected");
});

uiTest("names that mean something in a URL are reached like any other", async (ui) => {
  const names = [".", "..", "a/b", "100%", "%2F", "x#y?z=1&", "two  words+", "ünï"];
  await ui.api("POST", "definitions", {
    vhosts: [{ name: "detailed" }],
    permissions: [{ user: "guest", vhost: "detailed", configure: ".*", write: ".*", read: ".*" }],
    queues: names.map((name) => ({ name, vhost: "detailed" })),
  });
  await ui.api("PUT", "queues/%2F/elsewhere", {});
  await ui.logIn("queues?vhost=detailed");
  for (const name of names) {
    await ui.at("Queues");
    assert.equal(await ui.page.getByText("elsewhere").count(), 0);
    await ui.follow(name);
    await ui.at(name);
    if (name !== "..") await ui.page.goBack();
    else {
      await ui.press("Delete");
      await ui.submit("Delete");
      await ui.at("Queues");
      await ui.page.getByLabel("Virtual host").selectOption("detailed");
      await ui.page.getByText("elsewhere").waitFor({ state: "detached" });
    }
  }
  assert.equal((await ui.api("GET", "queues")).length, names.length);
});
