// Lists, live updates, and trouble.

const { assert, uiTest } = require("./support.js");

uiTest("a list is searched, sorted and paged, and updates leave the focus alone", async (ui) => {
  const { page } = ui;
  const queues = Array.from({ length: 120 }, (_, index) => ({ name: `q${index + 100}` }));
  await ui.api("POST", "definitions/%2F", { queues });
  await ui.logIn("queues");
  await ui.follow("Last page");
  await ui.sees("101–120 of 120");
  await page.keyboard.press("/");
  await page.keyboard.type("q15");
  await ui.sees("q150");

  const { channel } = await ui.client();
  for (let sent = 0; sent < 77; sent++) channel.sendToQueue("q157", Buffer.from("x"));
  await page.getByRole("cell", { name: "77", exact: true }).waitFor();
  assert.equal(await page.evaluate(() => document.activeElement.value), "q15");

  await ui.follow("Ready");
  await page.reload();
  await page.locator("tbody tr:first-child", { hasText: "q157" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 10);

  await page.context().setOffline(true);
  await ui.sees("The broker cannot be reached.");
  await page.context().setOffline(false);
  await page.getByRole("alert").waitFor({ state: "detached" });
});

uiTest("the overview finds a growing queue and a stalled consumer, on a phone too", async (ui) => {
  const { page } = ui;
  const consumers = { stuck: () => {}, working: (channel, message) => channel.ack(message) };
  const { channel: publisher } = await ui.client();
  for (const [name, handle] of Object.entries(consumers)) {
    const { channel } = await ui.client();
    await channel.assertQueue(name);
    await channel.prefetch(1);
    await channel.consume(name, (message) => handle(channel, message), {
      consumerTag: `${name}-tag`,
    });
  }
  const publish = () =>
    Object.keys(consumers).map((name) => publisher.sendToQueue(name, Buffer.from("x")));
  const timer = setInterval(publish, 200);
  try {
    await page.setViewportSize({ width: 375, height: 700 });
    await ui.logIn();
    await ui.sees("stuck", ui.card("Growing queues"));
    const sections = await page
      .locator("nav a")
      .evaluateAll((all) => all.map((it) => it.childNodes[1].data));
    for (const section of sections.toReversed()) {
      await ui.press("Menu");
      await ui.follow(section, page.getByRole("navigation"));
      await ui.at(section);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, section);
    }
    await ui.sees("stuck-tag", ui.card("Stalled consumers"));
    assert.doesNotMatch(await ui.card("Stalled consumers").innerText(), /working/);
  } finally {
    clearInterval(timer);
  }
});

uiTest(
  "an alarm is shown on every page",
  async (ui) => {
    await ui.logIn("users");
    await ui.sees("Disk alarm: publishers are blocked.");
  },
  ["--disk-free-limit", "1000TB"],
);
