// Shovels and federation.

const { assert, uiTest } = require("./support.js");

uiTest("a shovel is defined, edited and deleted, and its password is never shown", async (ui) => {
  await ui.api("PUT", "users/ann", { password: "hunter2", tags: "" });
  await ui.api("PUT", "permissions/%2F/ann", { configure: ".*", write: ".*", read: ".*" });
  const { channel } = await ui.client();
  await channel.assertQueue("from");
  for (let sent = 0; sent < 17; sent++) channel.sendToQueue("from", Buffer.from("x"));

  await ui.logIn("shovels");
  await ui.press("New shovel");
  const uri = `amqp://ann:hunter2@${ui.addresses.amqp}`;
  const ends = { "Source URI": "amqp://", "Source queue": "from", "Destination URI": uri };
  await ui.submit("Save", { Name: "mover", ...ends, "Destination queue": "to" });
  await ui.page.getByRole("cell", { name: "17", exact: true }).waitFor();
  await ui.press("Restart mover");
  await ui.sees("The link is restarting.");

  await ui.follow("Definitions", ui.page.getByRole("main"));
  await ui.page.getByRole("columnheader", { name: "State" }).waitFor({ state: "detached" });
  await ui.press("Edit mover");
  await ui.fill({ "Destination queue": "elsewhere" });
  assert.doesNotMatch(await ui.page.content(), /hunter2/);
  await ui.submit("Save");
  const { value } = await ui.api("GET", "parameters/shovel/%2F/mover");
  assert.deepEqual([value["dest-uri"], value["dest-queue"]], [uri, "elsewhere"]);

  await ui.press("Delete mover");
  await ui.submit("Delete");
  await ui.sees("No shovels");
});

uiTest("an upstream and a set federate an exchange, and a failing link says why", async (ui) => {
  await ui.api("PUT", "exchanges/%2F/events", { type: "topic" });
  await ui.logIn("federation");
  await ui.press("New upstream");
  await ui.submit("Save", { Name: "hq", URI: `amqp://nobody:wrong@${ui.addresses.amqp}` });
  await ui.follow("Sets");
  await ui.press("New upstream set");
  await ui.submit("Save", { Name: "sites", Upstreams: "hq\nParis, Texas\n" });
  await ui.press("Edit sites");
  await ui.submit("Save");
  const { value } = await ui.api("GET", "parameters/federation-upstream-set/%2F/sites");
  assert.deepEqual(value, [{ upstream: "hq" }, { upstream: "Paris, Texas" }]);
  const definition = { "federation-upstream-set": "sites" };
  await ui.api("PUT", "policies/%2F/federated", { pattern: "^events$", definition });
  await ui.follow("Status");
  await ui.sees(/refused/i);
  await ui.press("Restart hq");
  await ui.sees("The link is restarting.");
  await ui.follow("events");
  await ui.at("events");
});

uiTest("a policymaker cannot save another's link without the login that is hidden", async (ui) => {
  await ui.api("PUT", "users/pat", { password: "secret", tags: "policymaker" });
  await ui.api("PUT", "permissions/%2F/pat", { configure: ".*", write: ".*", read: ".*" });
  const [path, uri] = [
    "parameters/federation-upstream/%2F/hq",
    `amqp://ann:hunter2@${ui.addresses.amqp}`,
  ];
  await ui.api("PUT", path, { value: { uri } });
  await ui.logIn("federation", "pat", "secret");
  await ui.press("Edit hq");
  await ui.press("Save", ui.dialog);
  await ui.dialog.locator("input[name=uri]:invalid").waitFor();
  assert.equal((await ui.api("GET", path)).value.uri, uri);

  const own = uri.replace("ann:hunter2", "pat:secret");
  await ui.submit("Save", { URI: own });
  await ui.press("Edit hq");
  await ui.submit("Save");
  assert.equal((await ui.api("GET", path)).value.uri, own);
});
