// Finding one message, acting on it, and learning what became of it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { bodies, drain, odd, path, scenario, send } from "./harness.js";

const card = (ui, name) => ui.page.getByRole("article", { name, exact: true });
const choose = (ui, name) => card(ui, name).getByRole("checkbox").check();
const depth = async (channel, queue) => (await channel.checkQueue(queue)).messageCount;

/** A dead letter enters its queue a moment after its death. */
async function reaches(channel, queue, count) {
  while ((await depth(channel, queue)) < count);
}

async function search(ui, words) {
  await ui.page.getByRole("searchbox").fill(words);
  await ui.page.keyboard.press("Enter");
}

/** Confirms the open dialog once it has counted, and returns the file that this saves. */
async function saved(ui, counted) {
  const saving = ui.page.waitForEvent("download");
  await ui.see(counted, ui.dialog);
  await ui.submit({}, "Downloaded");
  return readFile(await (await saving).path(), "utf8");
}

scenario("one of 300 dead letters takes a search and two clicks", async (ui, broker) => {
  const [dead, work] = ["dead", "work"].map(odd);
  const channel = await broker.channel();
  const route = { deadLetterExchange: "", deadLetterRoutingKey: dead };
  await channel.assertQueue(dead);
  await channel.assertQueue(work, route);
  await channel.assertQueue("short", { ...route, maxLength: 0 });
  await channel.assertQueue("aside");
  for (let id = 0; id < 300; id++) {
    const options = { messageId: `m${id}`, headers: { shop: id % 100 ? "eu" : "us" } };
    const [queue, ttl] = id < 290 ? [work, { expiration: "0" }] : ["short"];
    channel.publish("", queue, Buffer.from(`{"Order":${1000 + id}}`), { ...options, ...ttl });
  }
  await reaches(channel, dead, 300);
  const address = path("queues", "/", dead, "messages");

  await ui.visit(address);
  await ui.see("1–20 of 300");
  await ui.see(/^290$/, ui.row(work).filter({ hasText: "Expired" }));
  await search(ui, 'order":1217');
  await ui.see("1 of 300 messages matches");
  await ui.press("Send back", card(ui, "Match 1"));
  await ui.see(`This sends back 1 message to ${work}.`, ui.dialog);
  await ui.submit({}, `Sent back 1 message to “${work}”.`);
  await ui.see("No message matches.");

  // It is alive again, and keeps its history.
  await ui.visit(path("queues", "/", work, "messages"));
  await ui.see("1217", card(ui, "Message 1"));
  await ui.see(`Earlier: Expired in ${work}`);
  assert.equal(await ui.main.getByRole("button", { name: "Send back" }).count(), 0);

  // The address holds the search.
  await ui.visit(address);
  await ui.main.getByText("More conditions").click();
  await ui.fill({ Header: "shop=us" }, ui.main);
  await ui.press("Search");
  await ui.see("3 of 299 messages match");
  await ui.page.reload();
  await ui.see("3 of 299 messages match");
  await ui.press("Move all matches");
  await send(channel, "", dead, ["later"], { headers: { shop: "us" } });
  await ui.submit({ "To queue": "aside" });
  await ui.see("This moves 3 messages to aside.", ui.dialog);
  await ui.submit({}, "Moved 3 messages");
  const orders = [1000, 1100, 1200].map((id) => `{"Order":${id}}`);
  assert.deepEqual(bodies(await drain(channel, "aside")), orders);
  for (const [query, found] of [
    ["property=message_id%3Dm42", '"Order": 1042'],
    ["property=message_id", "Give the property with its value"],
    ["body=order&exact_case=1", "No message matches."],
  ]) {
    await ui.visit(`${address}?${query}`);
    await ui.see(found);
  }

  // A choice holds across pages.
  await ui.visit(address);
  await choose(ui, "Message 2");
  await ui.press("Next");
  await choose(ui, "Message 21");
  await ui.see("2 chosen");
  await ui.press("Delete chosen");
  await ui.see("This deletes 2 messages", ui.dialog);
  await ui.submit({}, "Deleted 2 messages.");
  await ui.see("1003", card(ui, "Message 2"));
  assert.equal(await ui.main.getByRole("checkbox", { checked: true }).count(), 0);
  assert.equal(await depth(channel, dead), 295);

  await ui.press("Send back", ui.row(work));
  await ui.see("This sends back 284 messages", ui.dialog);
  await ui.submit({ "How many": "4" }, "Sent back 4 messages");
  await ui.see("1–20 of 291");
  await ui.follow("Show", ui.row("short"));
  await ui.see("10 of 291 messages match");
  await channel.deleteQueue("short");
  ui.expectFailure("404");
  await ui.press("Send back all matches");
  await ui.see("short does not exist, so 10 messages would not be taken.", ui.dialog);
  await ui.submit({});
  await ui.see("10 were not sent back, because the queue short does not exist.", ui.dialog);
});

scenario("a download and an edit keep every type and byte", async (ui, broker) => {
  const channel = await broker.channel();
  for (const queue of ["q", "copy"]) await channel.assertQueue(queue);
  const headers = {
    binary: Buffer.from([0xff, 0x00]),
    small: { "!": "short", value: 7 },
    lines: "a\nb",
    nested: { type: "order", at: { "!": "timestamp", value: 5 } },
  };
  await send(channel, "", "q", ["one\r\ntwo", Buffer.from([0xfe])], { headers, priority: 3 });
  const exact = async (queue) => {
    const found = await broker.api("POST", `queues/%2F/${queue}/search`, { exact: true });
    return found.messages.map(({ properties, payload }) => ({ properties, payload }));
  };
  const before = await exact("q");

  await ui.visit("queues/%2F/q/messages");
  await card(ui, "Message 1").getByText("Headers and properties").click();
  await ui.see("binary: <bytes ff 00>");
  await ui.press("Download all");
  const file = await saved(ui, "2 messages");
  const load = ["queues", "import", "copy", "-", "--api", broker.ready.http_url];
  execFileSync(broker.process.spawnfile, load, { input: file });
  assert.deepEqual(await exact("copy"), before);

  await ui.press("Edit", card(ui, "Message 1"));
  await ui.submit({ Body: "one\nthree", "Delete the original": true });
  await ui.see("The original is deleted from q for good.", ui.dialog);
  await ui.submit({}, "The original is deleted.");
  assert.deepEqual(await exact("q"), [before[1], { ...before[0], payload: "one\r\nthree" }]);

  await ui.see("three", card(ui, "Message 2"));
  await ui.press("Edit", card(ui, "Message 1"));
  await ui.fill({ "Delete the original": true });
  await channel.get("q", { noAck: true });
  await ui.submit({});
  await ui.see("The original has moved on", ui.dialog);
  await ui.submit({ "Delete the original": false, "Publish to": "exchange" }, "published");
  assert.deepEqual((await exact("q"))[1], before[1]);

  // Two bodies that differ only beyond what is shown.
  await channel.purgeQueue("q");
  const twins = ["a", "b"].map((end) => "x".repeat(40_000) + end);
  await send(channel, "", "q", twins);
  await ui.visit("queues/%2F/q/messages");
  await ui.see("The first 32 KiB", card(ui, "Message 2"));
  await channel.get("q", { noAck: true });
  ui.expectFailure("404");
  await ui.press("Download", card(ui, "Message 1"));
  await ui.see("That message has moved on.");
  const saving = ui.page.waitForEvent("download");
  await ui.press("Download", card(ui, "Message 2"));
  assert.equal(await readFile(await (await saving).path(), "utf8"), twins[1]);

  await channel.assertQueue("log", { arguments: { "x-queue-type": "stream" } });
  await channel.assertExchange("later", "x-delayed-message", {
    arguments: { "x-delayed-type": "fanout" },
  });
  await send(channel, "", "log", ["hay", "needle"]);
  await send(channel, "later", "", ["hay", "needle"], { headers: { "x-delay": 3_600_000 } });
  for (const [address, title] of [
    ["queues/%2F/log/messages", "Offset 1"],
    ["exchanges/%2F/later/delayed", "Match 1"],
  ]) {
    await ui.visit(address);
    await search(ui, "needle");
    await choose(ui, title);
    await ui.press("Download chosen");
    assert.equal(JSON.parse(await saved(ui, "1 message")).payload, "needle");
    assert.equal(await ui.main.getByRole("button", { name: /(Move|Delete) chosen/ }).count(), 0);
  }
});

scenario("a search and a move go in slices, and stop between them", async (ui, broker) => {
  const channel = await broker.channel();
  for (const queue of ["deep", "many", "to"]) await channel.assertQueue(queue);
  // One request looks at 64 MiB.
  await send(channel, "", "deep", [...Array(17).fill(Buffer.alloc(4 << 20)), "needle"]);
  await send(channel, "", "many", Array(10_001).fill(""));
  /** Holds back the second request of a kind, until what this returns is called. */
  async function holdSecond(pattern) {
    let [number, release] = [0];
    const released = new Promise((resolve) => (release = resolve));
    await ui.page.route(pattern, async (route) => {
      if (++number === 2) await released;
      await route.continue();
    });
    return release;
  }

  let release = await holdSecond("**/deep/search");
  await ui.visit("queues/%2F/deep/messages?q=needle");
  await ui.see(/^Looked at 1\d of 18, and found 0$/);
  await ui.press("Stop");
  release();
  await ui.see("None is found so far.");
  await ui.press("Go on");
  await ui.see("1 of 18 messages matches");

  release = await holdSecond("**/many/move");
  await ui.visit("queues/%2F/many");
  await ui.press("Move");
  await ui.submit({ "To queue": "to" });
  await ui.press("Move 10,001 messages", ui.dialog);
  await ui.see("5,000 of 10,001", ui.dialog);
  await ui.press("Stop", ui.dialog);
  release();
  await ui.see("Moved 10,000 messages to to.", ui.dialog);
  await ui.see("You stopped it", ui.dialog);
  assert.equal(await depth(channel, "many"), 1);
});

scenario("a message's state and its life are shown, to those who may read", async (ui, broker) => {
  const id = odd("id");
  await broker.api("PUT", "vhosts/%2F", { description: "kept" });
  await ui.follow("Tracing", ui.page.getByRole("navigation"));
  await ui.see("Tracing is off");
  await ui.see("tracing: true");
  await ui.see(/Nothing is known from before \d\d:/);
  await ui.press("Turn tracing on");
  await ui.submit({}, "Tracing is on.");
  assert.equal((await broker.get("vhosts", "/")).description, "kept");

  const channel = await broker.channel({ name: "worker" });
  await channel.assertQueue("dead");
  await channel.assertQueue("q", {
    deadLetterExchange: "",
    deadLetterRoutingKey: "dead",
    arguments: { "x-delayed-retry-min": 3_600_000 },
  });
  await send(channel, "", "q", ["dies"], { messageId: id, correlationId: "talk" });
  await send(channel, "", "q", ["backs off", "is held", "waits"]);
  await send(channel, "", "q", ["expires"], { expiration: "0" });
  channel.reject(await channel.get("q"), false);
  channel.nack(await channel.get("q"));
  await channel.get("q");
  await reaches(channel, "dead", 1);

  await ui.visit("queues/%2F/q");
  const figures = await ui.main.locator(".tiles").innerText();
  assert.match(figures, /Ready\s+1\s+Expired\s+1\s+Unacked\s+1\s+In back-off\s+1\s/);
  await ui.follow("Messages (4)");
  await ui.see(/^in back-off$/, card(ui, "Message 1"));
  await ui.see(/^unacked$/, card(ui, "Message 2"));
  await ui.see(/^expired$/, card(ui, "Message 4"));
  await ui.press("Delete all");
  await ui.see("1 would be left out, because a consumer holds it unacked.", ui.dialog);

  await ui.visit("queues/%2F/dead/messages");
  await ui.follow("Its life");
  const life = ui.region("Its life");
  await ui.see(/^Published by guest \('worker'/, life);
  const events = ["published", "enqueued", "delivered", "rejected", "dead-lettered", "enqueued"];
  assert.deepEqual(await life.locator(".badge").allTextContents(), events);
  await ui.fill({ "Message-id or correlation-id": "talk" }, ui.main);
  await ui.press("Look up");
  await ui.see(`message-id ${id}`, life);
  await ui.follow("Look for it there");
  await ui.see("dies", card(ui, "Match 1"));
  // A corrected dead letter goes to where it died.
  await ui.press("Edit");
  await ui.submit({ Body: "lives" }, "The copy is published to “q”.");
  const { fields, content } = (await drain(channel, "q")).at(-1);
  assert.deepEqual([fields.routingKey, String(content)], ["q", "lives"]);

  await channel.assertQueue("own", { exclusive: true });
  await ui.visit("queues/%2F/own");
  await ui.see("exclusive to worker");

  await broker.api("PUT", "users/ann", { password: "ann", tags: "management" });
  await broker.grant("ann", "/", { read: "" });
  await ui.press("Log out", ui.page);
  await ui.logIn("ann", "ann");
  ui.expectFailure("401");
  await ui.visit("queues/%2F/q/messages");
  await ui.see("The messages cannot be read.", ui.main.getByRole("alert"));
  await ui.title("q");
  await ui.visit("tracing?id=talk");
  await ui.see("No step is known");
  assert.equal(await ui.main.getByRole("button", { name: "Turn tracing" }).count(), 0);
});
