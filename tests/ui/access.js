// Logging in and out, users, and what their tags allow.

const { assert, uiTest } = require("./support.js");

uiTest("a login survives a reload, stores no password, and ends with a logout", async (ui) => {
  const { page } = ui;
  await ui.api("PUT", "users/zoë", { password: "pässword", tags: "management" });
  await ui.logIn("queues", "zoë", "wrong");
  await ui.sees("The user name or the password is wrong.");
  await page.getByLabel("Password").fill("pässword");
  await page.keyboard.press("Enter");
  await ui.at("Queues");
  await page.reload();
  await ui.at("Queues");

  const stored = await page.evaluate(() => Object.values({ ...localStorage, ...sessionStorage }));
  assert.equal(stored.length, 1);
  assert.doesNotMatch(stored[0] + Buffer.from(stored[0], "base64url"), /ssword/);
  const sections = await page.getByRole("navigation").innerText();
  assert.doesNotMatch(sections, /Users|Definitions|Shards/);
  await ui.open("users");
  await ui.sees("It needs the administrator tag.");

  await ui.press("Log out");
  await ui.at("Log in");
  const headers = { authorization: `Bearer ${stored[0]}` };
  assert.equal((await fetch(`http://${ui.addresses.http}/api/whoami`, { headers })).status, 401);

  await ui.logIn("", "zoë", "pässword");
  await ui.at("Overview");
  await ui.api("DELETE", "users/zoë");
  await ui.sees("Your session has ended.");
});

uiTest("an administrator manages a user and a virtual host", async (ui) => {
  await ui.logIn("vhosts");
  await ui.press("New virtual host");
  await ui.submit("Create virtual host", { Name: "shop" });
  await ui.at("shop");

  await ui.follow("Users");
  await ui.press("New user");
  await ui.fill({ Name: "guest" });
  await ui.press("Create user");
  await ui.sees("That name is already taken.");
  await ui.submit("Create user", {
    Name: "ann",
    Password: "secret",
    "Repeat it": "secret",
    management: true,
  });
  await ui.press("Grant");
  await ui.submit("Save", { "Virtual host": "shop", Configure: "^ann" });
  await ui.sees("^ann", ui.card("Permissions"));
  await ui.press("Set limits");
  await ui.submit("Save", { Connections: "3" });

  const before = await ui.api("GET", "users/ann");
  await ui.press("Edit");
  await ui.submit("Save", { monitoring: true });
  const changed = { tags: ["management", "monitoring"], limits: { "max-connections": 3 } };
  assert.deepEqual(await ui.api("GET", "users/ann"), { ...before, ...changed });
  assert.equal((await ui.api("GET", "permissions/shop/ann")).configure, "^ann");

  await ui.press("Delete");
  await ui.sees("Delete user “ann”?");
  await ui.submit("Delete");
  await ui.at("Users");
  assert.deepEqual(await ui.api("GET", "users?columns=name"), [{ name: "guest" }]);

  await ui.open("vhosts/shop");
  await ui.press("Delete");
  await ui.press("Delete", ui.dialog);
  await ui.sees("That is not its name.");
  await ui.submit("Delete", { "Type its name to confirm": "shop" });
  assert.deepEqual(await ui.api("GET", "vhosts?columns=name"), [{ name: "/" }]);
});
