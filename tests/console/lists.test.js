// What lists show, how they are ordered and searched, and what survives a refresh or a visit.

import assert from "node:assert/strict";
import { odd, path, scenario, send } from "./harness.js";

const numbers = (count) => Array.from({ length: count }, (_, index) => String(index));

/** The texts of a column, from top to bottom, each up to its first line break. */
async function column(ui, label) {
  const labels = await ui.main.locator("thead th").allTextContents();
  const cells = ui.main.locator(`tbody td:nth-child(${labels.indexOf(label) + 1})`);
  return (await cells.allInnerTexts()).map((text) => text.split("\n")[0].trim());
}

const firstRow = (ui) => ui.main.locator("tbody tr").first();
const focused = (ui) => ui.page.evaluate(() => document.activeElement.textContent);

scenario("queues rank by total, and the focus follows its row", async (ui, broker) => {
  const channel = await broker.channel();
  await channel.assertQueue("capped", { maxLength: 2 });
  await channel.assertQueue("retrying", { arguments: { "x-delayed-retry-min": 3_600_000 } });
  for (const queue of ["taken", "waiting"]) await channel.assertQueue(queue);
  for (const [queue, count] of Object.entries({ capped: 2, retrying: 7, taken: 9, waiting: 5 })) {
    await send(channel, "", queue, numbers(count));
  }
  for (let index = 0; index < 6; index++) channel.nack(await channel.get("retrying"));
  for (let index = 0; index < 4; index++) await channel.get("taken");

  await ui.visit("queues");
  await ui.press("Total");
  await ui.see("taken", firstRow(ui));
  assert.deepEqual(await column(ui, "Total"), ["9", "7", "5", "2"]);
  assert.deepEqual(await column(ui, "Unacked"), ["4", "0", "0", "0"]);
  await ui.see("6 in back-off", ui.row("retrying"));
  assert.deepEqual(
    await ui
      .row(/\bfull/)
      .getByRole("link")
      .allTextContents(),
    ["capped"],
  );
  await ui.visit("queues?sort=-messages_awaiting_ack");
  await ui.see("taken", firstRow(ui));

  await ui.visit("queues?sort=-messages");
  await ui.main.getByRole("link", { name: "waiting" }).focus();
  await send(channel, "", "waiting", numbers(20));
  await ui.refresh();
  await ui.see("waiting", firstRow(ui));
  assert.equal(await focused(ui), "waiting");
  await channel.deleteQueue("waiting");
  await ui.refresh();
  await ui.see("taken", firstRow(ui));
  assert.ok(await ui.page.evaluate(() => !document.activeElement.closest("tr")));
});

scenario("bindings that differ only in their arguments are told apart", async (ui, broker) => {
  const channel = await broker.channel();
  await channel.assertQueue("q");
  for (const table of [{ size: "1" }, { size: 1 }, { format: "pdf", size: true }]) {
    await channel.bindQueue("q", "amq.headers", "", table);
  }
  for (const key of [".", ".."]) await channel.bindQueue("q", "amq.direct", key);
  const left = async (source) => broker.get("bindings", "/", "e", source, "q", "q");

  await ui.visit("bindings?q=headers");
  const texts = await ui.main.locator("tbody .entry").allTextContents();
  assert.deepEqual(texts.sort(), ["format: pdf", 'size: "1"', "size: 1", "size: true"]);
  await ui.visit("bindings?q=pdf");
  await ui.see("1 of 5");

  await ui.press("Add binding");
  const ends = { "From exchange": "amq.headers", Named: "q" };
  await ui.submit({ ...ends, Arguments: { size: "1" } });
  await ui.see("That binding exists already.", ui.dialog);
  await ui.submit({ Value: "2" }, "added");

  await ui.page.getByRole("searchbox").fill('size: "1"');
  await ui.see('size: "1"', firstRow(ui));
  await ui.press("Unbind");
  await ui.see('size: "1"', ui.dialog);
  await ui.submit({}, "removed");
  const sizes = (await left("amq.headers")).map((binding) => binding.arguments.size);
  assert.deepEqual(sizes.sort(), [1, "2", true]);

  await ui.visit("exchanges/%2F/amq.direct");
  for (const key of [/^\.$/, /^\.\.$/]) {
    await ui.press("Unbind", ui.page.getByRole("row").filter({ has: ui.page.getByText(key) }));
    await ui.submit({}, "removed");
    await ui.see(key, ui.main, false);
  }
  assert.deepEqual(await left("amq.direct"), []);
});

scenario(
  "clients are found and ordered by the names that they give",
  async (ui, broker) => {
    await broker.api("PUT", "users/watcher", { password: "secret", tags: "monitoring" });
    await broker.grant("watcher", "/");
    await broker.api("PUT", "queues/%2F/q", { durable: true });
    for (const name of ["mailer", "archiver", "shipper", "biller"]) {
      const login = name === "biller" && { user: "watcher", password: "secret" };
      const channel = await broker.channel({ name, ...login });
      await channel.prefetch(name === "shipper" ? 1 : 0, true);
      await channel.consume("q", () => {});
    }
    await ui.logIn("watcher", "secret");
    await ui.visit("connections");
    assert.deepEqual(await column(ui, "Connection"), ["archiver", "biller", "mailer", "shipper"]);
    for (const [name, buttons] of Object.entries({ mailer: 0, biller: 1 })) {
      await ui.visit("connections");
      await ui.follow(name);
      await ui.title(name);
      assert.equal(await ui.main.getByRole("button", { name: "Close" }).count(), buttons, name);
    }
    for (const list of ["consumers", "channels"]) {
      await ui.visit(`${list}?q=shipper`);
      await ui.see("1 of 4");
      assert.deepEqual(await column(ui, "Prefetch"), ["1, shared"], list);
    }
    await ui.follow("shipper (1)");
    for (const region of ["Details", "Consumers"]) await ui.see("1, shared", ui.region(region));
  },
  { anonymous: true },
);

scenario("the vhost filter lasts until its vhost is deleted", async (ui, broker) => {
  const menu = ui.page.getByRole("navigation", { name: "Main" });
  const filter = ui.main.getByLabel("Vhost");
  // The API has routes of its own with the names of this vhost, and of the user below.
  for (const vhost of ["detailed", odd("last")]) await broker.addVhost(vhost);
  for (const queue of ["%2F/outside", "detailed/inside", "detailed/spare"]) {
    await broker.api("PUT", `queues/${queue}`, { durable: true });
  }
  await ui.visit("queues");
  await filter.selectOption("detailed");
  await ui.see("2 in all");
  await ui.follow("spare");
  await ui.title("spare");
  ui.expectFailure("404");
  await ui.press("Delete");
  await ui.submit({}, "deleted");
  await ui.see("1 in all");
  await ui.follow("inside");
  await ui.title("inside");
  for (const title of ["Overview", "Routes", "Users", "Exchanges"]) {
    await ui.follow(title, menu);
    await ui.title(title);
    assert.match(ui.page.url(), /\?vhost=detailed$/, title);
  }

  await filter.selectOption("/");
  await filter.selectOption("detailed");
  await ui.page.waitForURL(/detailed/);
  await broker.api("DELETE", path("vhosts", "detailed"));
  await ui.refresh();
  await ui.see("The vhost “detailed” is gone", ui.page.getByRole("status"));
  await ui.see(odd("last"), ui.main.locator("tbody"));
  assert.equal(await filter.inputValue(), "");
  await ui.follow("Queues", menu);
  await ui.see("outside");

  await ui.visit("users");
  await ui.press("Add user");
  await ui.submit({ Name: "without-permissions" }, "saved");
  await ui.title("without-permissions");
});
