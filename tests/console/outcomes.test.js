// What publishing, moving and deleting say beforehand, and what they say has happened.

import assert from "node:assert/strict";
import { bodies, drain, scenario, send } from "./harness.js";

const depth = async (channel, queue) => (await channel.checkQueue(queue)).messageCount;

scenario("a move says what its target will do, and why it has ended", async (ui, broker) => {
  const channel = await broker.channel();
  await channel.assertQueue("from");
  await channel.assertQueue("brief", { durable: false, messageTtl: 5000 });
  await channel.assertQueue("small", { maxLength: 20 });
  await channel.assertQueue("work", { deadLetterExchange: "", deadLetterRoutingKey: "from" });
  await send(channel, "", "from", Array(50).fill("x"), { persistent: true });
  await ui.visit("queues/%2F/from");
  await ui.press("Delete");
  await ui.see("from in the vhost / goes for good", ui.dialog);
  await ui.see("work sends its dead letters here, and nowhere else, so they will be dropped.");
  await ui.press("Cancel", ui.dialog);

  await ui.press("Move");
  ui.expectFailure("404");
  for (const [queue, ...told] of [
    ["nowhere", "This vhost has no queue “nowhere”."],
    ["brief", "This moves 50 messages to brief.", "is transient", /TTL of 5 s .* is dropped/],
    ["small", "small is full after 20 more, so 30 messages would not be taken."],
  ]) {
    await ui.submit({ "To queue": queue });
    for (const text of told) await ui.see(text, ui.dialog);
    assert.equal(await depth(channel, "from"), 50);
  }
  await ui.submit({});
  await ui.see("Moved 20 messages to small.", ui.dialog);
  await ui.see("The rest was not moved, because the queue small is full.", ui.dialog);
  await ui.press("Close", ui.dialog);

  ui.expectFailure("net::");
  await broker.kill();
  const address = new URL(broker.ready.http_url).host;
  await broker.launch("--http-listen", address, "--disk-free-limit", "100000TiB");
  await ui.refresh();
  await ui.see("Publishers are blocked");
  await ui.press("Move");
  await ui.submit({ "To queue": "work" });
  await ui.see(/No queue takes any message for now, because .*disk/, ui.dialog);
  await ui.submit({});
  await ui.see("The rest was not moved, because the disk alarm is on.", ui.dialog);
});

scenario(
  "a change that gets no answer has an unknown outcome",
  async (ui, broker) => {
    const channel = await broker.channel();
    for (const queue of ["from", "to"]) await channel.assertQueue(queue);
    await send(channel, "", "from", ["moved", "purged"]);
    await ui.visit("queues/%2F/from");

    await ui.page.route("**/move", async (route) => {
      await route.fetch();
      await route.abort();
    });
    ui.expectFailure("net::");
    await ui.press("Move");
    await ui.submit({ "To queue": "to", "How many": "1" });
    await ui.press("Move 1 message", ui.dialog);
    await ui.see("so the outcome is unknown", ui.dialog);
    await ui.press("Close", ui.dialog);
    assert.deepEqual(bodies(await drain(channel, "to")), ["moved"]);

    await ui.press("Purge");
    await ui.see("now 1 message", ui.dialog);
    broker.process.kill("SIGSTOP");
    await ui.submit({});
    await ui.see("Waiting for the broker…", ui.dialog);
    await ui.page.keyboard.press("Escape");
    assert.deepEqual(await ui.dialog.getByRole("button").allTextContents(), ["Purge"]);
    await ui.page.clock.fastForward(9000);
    await ui.see("not answering, so the outcome is unknown", ui.dialog);
    await ui.press("Close", ui.dialog);
    broker.process.kill("SIGCONT");
    await ui.see("The queue is purged.", ui.page.getByRole("status"));
  },
  { movableClock: true },
);

scenario(
  "a publish refuses what it would mangle, and says who has the message",
  async (ui, broker) => {
    const channel = await broker.channel();
    await channel.assertQueue("open");
    await channel.assertQueue("shut", { maxLength: 1, overflow: "reject-publish" });
    await channel.assertQueue("ring", { maxLength: 1 });
    for (const queue of ["shut", "ring"]) await send(channel, "", queue, ["old"]);
    for (const queue of ["open", "shut"]) await channel.bindQueue(queue, "amq.fanout", "");

    await ui.visit("exchanges/%2F/amq.fanout");
    await ui.press("Publish");
    await ui.see("a restart still loses it", ui.dialog);
    for (const [label, rows, told] of [
      ["Properties", [["content-type", "a"]], /row 1: “content-type” .* mean “content_type”/],
      ["Headers", [["", "a"]], "Headers, row 1: The value “a” has no key."],
      ["Headers", Array(2).fill(["k", "a"]), "Headers, row 2: The key “k” is there twice."],
      ["Headers", [["k", "[9007199254740993]", "JSON"]], /row 1: .*“k” is too large/],
      ["Headers", [["k", '{"a":1,"a":2}', "JSON"]], /row 1: .*“k” has a key twice/],
      ["Headers", [["x-delay", "5s", "text"]], /row 1: “x-delay” is in milliseconds/],
    ]) {
      const group = ui.dialog.getByRole("group", { name: label });
      for (const [key, value, type] of rows) {
        await ui.fill({ [label]: { [key]: value } });
        if (type) await group.getByLabel("Value type").last().selectOption(type);
      }
      await ui.submit({});
      await ui.see(told, ui.dialog.getByRole("alert"));
      for (const remove of (await group.getByLabel("Remove").all()).reverse()) await remove.click();
    }
    await ui.fill({ Headers: { k: "v" } });
    await ui.dialog.getByLabel("Key", { exact: true }).press("Enter");
    assert.equal(await ui.page.locator(":focus").getAttribute("aria-label"), "Value");
    assert.equal(await depth(channel, "open"), 0);

    await ui.submit({ Body: "new" });
    await ui.see(/shut.* is full/, ui.dialog);
    await ui.press("Publish anyway", ui.dialog);
    await ui.see(/Refused by 'shut', which is full. Taken by 'open'/, ui.dialog);
    assert.deepEqual(await ui.dialog.getByRole("button").allTextContents(), ["Close"]);
    await ui.press("Close", ui.dialog);
    assert.deepEqual(bodies(await drain(channel, "open")), ["new"]);

    await ui.visit("queues/%2F/ring");
    await ui.press("Publish");
    await ui.submit({ Body: "new" });
    await ui.see(/ring.* is full.* oldest/, ui.dialog);
    await ui.press("Cancel", ui.dialog);
    assert.deepEqual(bodies(await drain(channel, "ring")), ["old"]);
  },
  { flags: ["--in-memory"] },
);

scenario(
  "a message that comes back after the count was shown does not go unannounced",
  async (ui, broker) => {
    const channel = await broker.channel();
    await channel.assertQueue("q");
    await send(channel, "", "q", ["held", "ready"]);
    const held = await channel.get("q");
    await ui.visit("queues/%2F/q/messages");
    await ui.see("ready", ui.main);
    // The dialog must not count again by itself.
    await ui.page.clock.pauseAt(Date.now() + 1000);
    await ui.press("Delete all");
    await ui.see("1 would be left out, because a consumer holds it unacked.", ui.dialog);
    channel.nack(held);
    await channel.checkQueue("q");
    await ui.press("Delete", ui.dialog);
    await ui.see("Nothing was done, because that would now be 2 messages.", ui.dialog);
    assert.equal((await channel.checkQueue("q")).messageCount, 2);
    await ui.page.clock.resume();
  },
  { movableClock: true },
);
