// Building a topology, testing it, and carrying it over in a file.

const { assert, uiTest } = require("./support.js");

uiTest("a topology is built, tested, published to, exported, and taken down", async (ui) => {
  const { page } = ui;
  await ui.logIn("queues");
  await ui.press("New queue");
  await ui.press("x-max-length");
  await ui.fill({ Name: "audit", "Arguments: value": "many" });
  await ui.press("Create queue");
  await ui.sees("The value of “x-max-length” is not valid as number.");
  await ui.submit("Create queue", { "Arguments: value": "5" });
  await ui.at("audit");
  assert.equal((await ui.api("GET", "queues/%2F/audit")).arguments["x-max-length"], 5);

  await ui.follow("Exchanges");
  await ui.press("New exchange");
  await ui.submit("Create exchange", { Name: "events", Type: "topic" });
  await ui.press("New binding", ui.card("Bindings from it"));
  await ui.submit("Bind", { Destination: "audit", "Binding key": "order.#" });
  await ui.sees("order.#", ui.card("Routing"));

  await ui.press("Publish");
  await ui.fill({ "Routing key": "order.new", Body: "one lamp" });
  await ui.press("Publish", ui.dialog);
  await ui.sees("Published 1 message.");
  await ui.fill({ "Routing key": "user.new" });
  await ui.press("Publish", ui.dialog);
  await ui.follow("See why");
  await ui.sees("It would reach no queue.");
  await ui.fill({ "Routing key": "order.paid" }, page);
  await ui.press("Test");
  await ui.sees("It would reach 1 queue: audit");
  assert.equal((await ui.api("GET", "queues/%2F/audit")).messages, 1);

  await ui.follow("Policies");
  await ui.press("New policy");
  await ui.press("message-ttl");
  await ui.submit("Save", { Name: "brief", Pattern: "^audit$", "Definition: value": "3600000" });
  assert.equal((await ui.api("GET", "queues/%2F/audit")).policy, "brief");

  await ui.follow("Definitions");
  const [download] = await Promise.all([page.waitForEvent("download"), ui.press("Download")]);

  await ui.follow("Bindings");
  await ui.press("Unbind audit");
  await ui.submit("Unbind");
  await ui.sees("No bindings yet");
  await ui.open("queues/%2F/audit");
  await ui.press("Purge");
  await ui.sees("1 ready message", ui.dialog);
  await ui.submit("Purge");
  await ui.press("Delete");
  await ui.sees("0 messages", ui.dialog);
  await ui.submit("Delete");
  await ui.sees("No queues yet");

  await ui.follow("Definitions");
  await page.getByLabel("File").setInputFiles(await download.path());
  await ui.press("Review");
  await ui.submit("Import");
  const bindings = await ui.api("GET", "exchanges/%2F/events/bindings/source");
  assert.deepEqual(
    bindings.map((it) => [it.routing_key, it.destination]),
    [["order.#", "audit"]],
  );
});
