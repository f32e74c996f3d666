// The overview, long lists, and what holds for every page.

import assert from "node:assert/strict";
import { odd, path, scenario, send } from "./harness.js";
import { buildShop, LISTS } from "./scene.js";

scenario("every page draws, and fits a phone", async (ui, broker) => {
  await ui.page.setViewportSize({ width: 360, height: 700 });
  async function visitAll(addresses) {
    for (const address of addresses) {
      await ui.visit(address);
      assert.doesNotMatch(
        await ui.main.innerText(),
        /cannot be shown|undefined|NaN|\[object/,
        address,
      );
      assert.equal(
        await ui.page.evaluate(() => document.documentElement.scrollWidth),
        360,
        address,
      );
    }
  }
  await visitAll(LISTS);
  const { pages } = await buildShop(broker, { withOddNames: true });
  await visitAll([...LISTS, ...pages]);
  await ui.press("Menu", ui.page);
  await ui.follow("Queues", ui.page.getByRole("navigation"));
  // The menu keeps to the vhost of the last page.
  await ui.see("1 in all");
  await ui.visit("queues/%E0%A4%A");
  await ui.title("No such page");

  const background = () => ui.page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await ui.page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
});

scenario("the overview follows traffic, and opens with its history", async (ui, broker) => {
  await ui.see("No messages are waiting.");
  await ui.see(/used; publishers wait at/);
  await ui.see(/free; publishers wait below/);
  const { burst } = await buildShop(broker, { withOddNames: false });
  let isBusy = true;
  const traffic = (async () => {
    while (isBusy) await burst(1);
  })();
  for (const key of ["Publish", "Deliver", "Ack", "Ready", "Unacked"]) {
    await ui.see(new RegExp(`^${key} [1-9]`), ui.page.locator("figcaption"));
  }
  isBusy = false;
  await traffic;
  await ui.see("No consumers", ui.row("analytics"));

  await ui.page.reload();
  const curve = await ui.page.locator(".curve.publish").getAttribute("d");
  const heights = [...curve.matchAll(/[ML]\S+ ([\d.]+)/g)].map(([, y]) => y);
  assert.ok(new Set(heights).size > 1, curve);
  await ui.page.getByRole("img", { name: /^Rates/ }).hover();
  await ui.see(/^at \d\d:\d\d:\d\d$/);
});

scenario(
  "a banner says that memory blocks publishers, until a purge frees it",
  async (ui, broker) => {
    const channel = await broker.channel();
    await channel.assertQueue("flood");
    await ui.visit("queues/%2F/flood");
    send(channel, "", "flood", Array(36).fill(Buffer.alloc(1 << 20))).catch(() => {});
    await ui.see(/Publishers are blocked: .*memory/, ui.page.getByRole("alert"));
    await ui.press("Purge");
    await ui.submit({}, "purged");
    await ui.see("Publishers are blocked", ui.page, false);
  },
  { flags: ["--in-memory", "--memory-limit", "32MiB"] },
);

scenario(
  "a banner says that the disk blocks publishers",
  (ui) => ui.see(/Publishers are blocked: .*disk.* must stay free/, ui.page.getByRole("alert")),
  { flags: ["--disk-free-limit", "100000TiB"] },
);

scenario(
  "10,000 queues are paged, searched and sorted through the address",
  async (ui, broker) => {
    const names = Array.from({ length: 10_000 }, (_, i) => `q${String(i).padStart(4, "0")}`);
    await broker.api("POST", "definitions/%2F", {
      queues: names.map((name) => ({ name, durable: true })),
      bindings: names.map((destination) => ({
        source: "amq.fanout",
        destination,
        destination_type: "queue",
        routing_key: "",
      })),
    });
    await send(await broker.channel(), "", "q7654", ["one"]);
    const first = ui.page.locator("tbody tr").first();
    await ui.visit("queues");
    await ui.see("Page 1 of 200");
    assert.equal(await ui.page.locator("tbody tr").count(), 50);
    await ui.press("Next");
    await ui.see("q0050", first);
    await ui.page.getByRole("searchbox").pressSequentially("q76");
    await ui.see("100 of 10,000");
    await ui.press("Ready");
    await ui.see("q7654", first);
    assert.match(ui.page.url(), /#\/queues\?q=q76&sort=-messages_ready$/);
    await ui.follow("q7654");
    await ui.title("q7654");
    await ui.page.goBack();
    await ui.see("100 of 10,000");
    await ui.see("q7654", first);

    await ui.visit("bindings?sort=-destination&page=2");
    await ui.see("q9949", first);
    await ui.visit("routes?exchange=amq.fanout");
    await ui.see("10,000 queues would get it");
    await ui.see("9,941 more are not drawn.");
  },
  { flags: ["--in-memory"] },
);

scenario("the keyboard is enough, and a refresh keeps the focus", async (ui, broker) => {
  const { keyboard } = ui.page;
  async function tabTo(text) {
    for (let presses = 0; presses < 60; presses++) {
      await keyboard.press("Tab");
      if ((await ui.page.evaluate(() => document.activeElement.textContent)) === text) return;
    }
    assert.fail(`Tab does not reach ${text}`);
  }
  await tabTo("Queues");
  await keyboard.press("Enter");
  await ui.title("Queues");
  await tabTo("Add queue");
  await broker.api("PUT", "queues/%2F/elsewhere", { durable: true });
  await ui.see("elsewhere");
  await keyboard.press("Enter");
  await keyboard.type("typed\n");
  await ui.title("typed");

  await tabTo("Delete");
  await keyboard.press("Enter");
  await ui.see("Delete this queue?");
  await keyboard.press("Enter");
  await ui.dialog.waitFor({ state: "detached" });
  assert.ok(await broker.get("queues", "/", "typed"));
  ui.expectFailure("404");
  await keyboard.press("Enter");
  await tabTo("Delete");
  await keyboard.press("Enter");
  await ui.title("Queues");
  assert.equal(await broker.get("queues", "/", "typed"), undefined);
  await ui.page.getByLabel("Pause updates").press("Space");
  await ui.see(/^Paused/);
});

scenario("a drain has a banner, and the audit page says who changed what", async (ui, broker) => {
  const banner = ui.page.getByRole("alert").filter({ hasText: "The broker is draining." });
  await broker.api("POST", "drain", {});
  await ui.visit("queues");
  await ui.see("leveret drain --cancel", banner);
  await broker.api("DELETE", "drain");
  await broker.api("PUT", path("users", odd("ann")), { password: "hunter2", tags: "monitoring" });

  await ui.visit("audit");
  await banner.waitFor({ state: "detached" });
  const rows = await ui.page.locator("tbody tr").allInnerTexts();
  assert.match(rows[0], /\d\d:\d\d:\d\d\s+guest\s+127\.0\.0\.1\s+user\./);
  assert.match(rows.join(), /drain\.cancelled[^]*drain\.started/);
  assert.doesNotMatch(rows.join(), /hunter2/);
  await ui.page.getByLabel("Search changes").fill("<img");
  await ui.see("2 of 4");
  await ui.see(odd("ann"), ui.row("user.created"));
});
