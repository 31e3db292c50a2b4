// Unusual values are shown, and come through an edit unchanged.

const { assert, uiTest } = require("./support.js");

const DIGITS = "9007199254740993";
const LONG = BigInt(DIGITS);

uiTest("saving a policy or a limit as it stands changes nothing", async (ui) => {
  const definition = { "max-length": LONG, "dead-letter-routing-key": "two\nlines" };
  await ui.api("PUT", "policies/%2F/odd", { pattern: "^q", priority: LONG, definition });
  const bound = { pattern: "^q", "apply-to": "all", definition: { "max-length": 1 } };
  await ui.api("PUT", "operator-policies/%2F/bound", bound);
  await ui.api("PUT", "vhost-limits/%2F/max-queues", { value: LONG });
  const before = await ui.apiText("GET", "definitions");
  assert.ok(before.split(DIGITS).length > 3, before);

  await ui.logIn("policies");
  await ui.press("Edit odd");
  await ui.submit("Save");
  await ui.follow("Operator");
  await ui.press("Edit bound");
  await ui.submit("Save");
  await ui.follow("Limits");
  await ui.press("Edit limits");
  await ui.submit("Save");
  assert.equal(await ui.apiText("GET", "definitions"), before);
});

uiTest("no header or timestamp keeps a message from being shown", async (ui) => {
  await ui.api("PUT", "queues/%2F/odd", {});
  for (const count of [LONG, { valueOf: 1, toString: 1 }]) {
    const headers = { "x-death": [{ queue: "source", reason: "expired", count }] };
    await ui.api("POST", "exchanges/%2F/amq.default/publish", {
      routing_key: "odd",
      properties: { headers, timestamp: LONG },
      payload: "",
      payload_encoding: "string",
    });
  }
  await ui.logIn("queues/%2F/odd?tab=messages");
  await ui.sees(DIGITS, ui.card("Message 1"));
  await ui.open("queues/%2F/odd?tab=messages&message=2");
  await ui.sees("source", ui.card("Message 2"));
});

uiTest("an argument is never dropped without a word", async (ui) => {
  await ui.logIn("tester?headers=null");
  await ui.sees("The headers in this address are not a JSON object.");
  await ui.follow("Queues");
  await ui.press("New queue");
  await ui.fill({ Name: "q" });
  await ui.press("x-max-length");
  await ui.press("x-max-length");
  await ui.press("Create queue", ui.dialog);
  await ui.sees("“x-max-length” is given twice.");
  await ui.fill({ "Arguments: name": "" });
  await ui.press("Create queue", ui.dialog);
  await ui.sees("The value “100000” has no name.");
  await ui.press("Remove", ui.dialog);
  assert.equal(await ui.page.locator(":focus").innerText(), "+ Add");
});
