// What the forms for queues, access and imports say before a change, and after it.

import assert from "node:assert/strict";
import { utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { scenario, send } from "./harness.js";

const cancel = (ui) => ui.press("Cancel", ui.dialog);

scenario(
  "declaring points out mistakes, and deleting who is left without",
  async (ui, broker) => {
    const channel = await broker.channel();
    await channel.assertExchange("spare", "fanout");
    await channel.assertExchange("orders", "topic", { alternateExchange: "spare" });
    await channel.assertQueue("jobs");
    await channel.bindQueue("jobs", "spare", "");

    await ui.visit("queues");
    await ui.see("In memory: a restart keeps nothing.");
    await ui.see("durable in name only", ui.row("jobs"));
    await ui.press("Add queue");
    await ui.see("Durable: only in name", ui.dialog);
    await ui.submit({ Name: "jobs" });
    await ui.see("The queue “jobs” exists already in “/”.", ui.dialog);
    await ui.fill({ Name: "new", Arguments: { "max-length": "1" } });
    await ui.see("Did you mean “x-max-length”?", ui.dialog);
    await ui.fill({ Key: "x-message-tll" });
    await ui.see("Did you mean “x-message-ttl”?", ui.dialog);
    await ui.fill({ Key: "owner" });
    await ui.see("It is kept, and has no effect.", ui.dialog);
    ui.expectFailure("400");
    await ui.submit({ Key: "x-max-length", "Value type": "text" });
    await ui.see(
      "“x-max-length” must be an integer of 0 or more, and not the text “1”.",
      ui.dialog,
    );
    await ui.see("not a known argument", ui.dialog, false);
    await ui.submit({ Name: "q".repeat(300), "Value type": "number" });
    await ui.see("longer than 255 bytes", ui.dialog);
    assert.doesNotMatch(await ui.dialog.getByRole("alert").innerText(), /URL|line 1/);

    await ui.visit("exchanges");
    await ui.press("Add exchange");
    await ui.see("Durable: only in name", ui.dialog);
    await ui.submit({ Name: "spare", Type: "fanout" });
    await ui.see("The exchange “spare” exists already in “/”.", ui.dialog);
    await ui.visit("exchanges/%2F/spare");
    await ui.press("Delete");
    await ui.see("It has now 1 binding.", ui.dialog);
    await ui.see("What matches no binding of orders will be unroutable.", ui.dialog);
  },
  { flags: ["--in-memory"] },
);

scenario("rights, passwords and limits say what they do", async (ui, broker) => {
  await broker.api("PUT", "users/ann", { password: "ann", tags: "" });
  await ui.visit("permissions");
  await ui.press("Grant");
  await ui.dialog.getByLabel("Read").press("Enter");
  const values = await ui.dialog
    .locator("select, input")
    .evaluateAll((all) => all.map((it) => it.value));
  assert.deepEqual(values, ["", "", "", "", ""]);
  assert.deepEqual(await broker.get("users", "ann", "permissions"), []);
  await ui.submit({ User: "ann", Vhost: "/", Configure: ".*", Read: "^jobs|^Mail" }, "saved");

  await ui.visit("users/ann");
  await ui.press("Restrict keys");
  await ui.submit({ Vhost: "/", Exchange: "amq.fanout", Write: "^eu" });
  await ui.see("amq.fanout is a fanout exchange.", ui.dialog);
  await ui.submit({ Exchange: "amq.topc" });
  await ui.see("This restricts nothing", ui.dialog);
  await ui.see("Did you mean amq.topic?", ui.dialog);
  assert.deepEqual(await broker.get("topic-permissions"), []);
  await ui.submit({}, "saved");
  await ui.see("restricts nothing", ui.region("Topic permissions"));
  await ui.page.setViewportSize({ width: 360, height: 700 });
  await ui.see("^eu", ui.region("Topic permissions"));
  await ui.see("^jobs|^Mail", ui.region("Permissions"));

  const channel = await broker.channel({ user: "ann", password: "ann" });
  for (const queue of ["jobs", "Mail"]) {
    await channel.assertQueue(queue, { autoDelete: true });
    await channel.consume(queue, () => {});
  }
  await send(await broker.channel(), "", "Mail", ["a", "b"]);
  ui.expectFailure("400");
  await ui.press("Change", ui.region("Permissions"));
  await ui.submit({ Read: "(" });
  await ui.see("Read: invalid regular expression '('", ui.dialog);
  await ui.submit({ Read: "^jobs|^mail" });
  await ui.see("This cancels 1 consumer, of Mail.", ui.dialog);
  await ui.see("That deletes the auto-delete Mail, with 2 messages.", ui.dialog);
  await cancel(ui);
  await ui.press("Revoke", ui.region("Permissions"));
  await ui.see("This closes 1 connection, with 2 unacked messages.", ui.dialog);
  await cancel(ui);

  await ui.press("Change limits");
  await ui.submit({ "Most connections": "1", "Most channels": "10000000000000000000" });
  assert.equal(await ui.dialog.locator("input:invalid").count(), 1);
  await ui.submit({ "Most channels": "5" });
  await ui.see("The number of connections is 1 now.", ui.dialog);
  assert.deepEqual(await broker.get("user-limits"), []);
  await ui.submit({}, "saved");
  const [{ value }] = await broker.get("user-limits");
  assert.deepEqual(value, { "max-connections": 1, "max-channels": 5 });

  await ui.press("Change", ui.main.locator("> header"));
  await ui.see("connections that are open stay open", ui.dialog);
  await ui.submit({ Password: "new" });
  await ui.see(/Still open under the old password.*1 connection/, ui.dialog);
  await channel.checkQueue("jobs");
  await ui.press("Close", ui.dialog);

  await ui.visit("vhosts/%2F");
  for (const Tracing of [true, false]) {
    await ui.press("Change", ui.main.locator("> header"));
    await ui.submit({ Tracing }, "saved");
    await ui.see("look up a message", ui.main, Tracing);
    assert.equal((await broker.get("vhosts", "/")).tracing, Tracing);
  }
});

scenario(
  "an import says what it replaces, and its report outlasts the login",
  async (ui, broker) => {
    const file = join(broker.directory, "definitions.json");
    const choose = () => ui.dialog.getByLabel("File").setInputFiles(file);
    await broker.addVhost("other");
    await broker.api("PUT", "vhost-limits/%2F/max-queues", { value: 5 });
    await broker.api("PUT", "vhost-limits/other/max-queues", { value: 100 });
    await broker.api("PUT", "policies/%2F/cap", { pattern: "", definition: { "max-length": 1 } });
    const channel = await broker.channel({ vhost: "other" });
    await channel.assertQueue("q");
    await send(channel, "", "q", ["a", "b", "c"]);
    const exported = JSON.stringify(await broker.get("definitions", "/"));
    const limit = async () => (await broker.get("vhost-limits", "other"))[0].value["max-queues"];

    await writeFile(file, exported.slice(0, -3));
    await utimes(file, 0, 1);
    await ui.visit("definitions?vhost=other");
    await ui.press("Import");
    await choose();
    ui.expectFailure("400");
    await ui.submit({});
    await ui.see("Nothing was imported", ui.dialog);
    assert.doesNotMatch(await ui.dialog.getByRole("alert").innerText(), /EOF/);
    await writeFile(file, exported);
    await ui.submit({});
    await ui.see("Choose the file again.", ui.dialog);
    await choose();
    await ui.submit({});
    await ui.see("the limit max-queues goes from 100 to 5", ui.dialog);
    await ui.see("drops or dead-letters 2 of the messages", ui.dialog);
    assert.equal(await limit(), 100);
    await ui.submit({}, "imported");
    await ui.see("max-queues goes from 100 to 5", ui.region("Changed"));
    assert.equal(await limit(), 5);

    const users = [{ name: "guest", password: "other", tags: "administrator" }];
    await writeFile(file, JSON.stringify({ users, quues: [{ name: "typo" }] }));
    await ui.visit("definitions");
    await ui.press("Import");
    await choose();
    await ui.submit({});
    await ui.see('user "guest": the password is replaced', ui.dialog);
    ui.expectFailure("401");
    await ui.submit({});
    await ui.see("quues", ui.page.locator(".login").getByRole("region", { name: "Left out" }));
    await ui.logIn("guest", "other");
    await ui.press("Log out", ui.page);
    await ui.see("Log in");
    await ui.see("quues", ui.page, false);
  },
);
