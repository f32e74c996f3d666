// What a dialog says before it destroys something, and what happens when two people change one thing.

import assert from "node:assert/strict";
import { bodies, drain, odd, path, scenario, send } from "./harness.js";

const numbers = (count) => Array.from({ length: count }, (_, index) => String(index));
const IN_AN_HOUR = { headers: { "x-delay": 3_600_000 } };

function delayedExchange(channel, name, options) {
  const type = { arguments: { "x-delayed-type": "fanout" } };
  return channel.assertExchange(name, "x-delayed-message", { ...type, ...options });
}

/** Opens a dialog, waits until it says each of `texts`, and cancels. */
async function warns(ui, verb, texts, within) {
  await ui.press(verb, within);
  for (const text of texts) await ui.see(text, ui.dialog);
  await ui.press("Cancel", ui.dialog);
}

scenario("purge and delete count afresh all that will go", async (ui, broker) => {
  const channel = await broker.channel();
  await channel.assertQueue("q", { arguments: { "x-delayed-retry-min": 3_600_000 } });
  await ui.visit("queues/%2F/q");
  await ui.page.getByLabel("Pause updates").check();
  await ui.see(/^Paused/);
  await send(channel, "", "q", numbers(511));
  for (let index = 0; index < 10; index++) channel.nack(await channel.get("q"));
  await channel.get("q");
  await warns(ui, "Delete", ["511 messages (500 ready, 10 in back-off, 1 unacked)"]);
  await ui.press("Purge");
  await ui.see("now 510 messages (500 ready, 10 in back-off)", ui.dialog);
  await send(channel, "", "q", ["while the dialog is open"]);
  await ui.see("now 511 messages", ui.dialog);
});

scenario("a loss that has not been shown cannot be agreed to", async (ui, broker) => {
  const channel = await broker.channel();
  await channel.assertQueue("q");
  await ui.visit("queues/%2F/q");
  await send(channel, "", "q", ["kept"]);
  await ui.main.getByRole("button", { name: "Purge" }).evaluate((purge) => {
    purge.click();
    document.querySelector("dialog form").requestSubmit();
  });
  await ui.see("now 1 message", ui.dialog);
  await ui.press("Cancel", ui.dialog);
  assert.deepEqual(bodies(await drain(channel, "q")), ["kept"]);
});

scenario("whatever takes delayed messages along says so", async (ui, broker) => {
  const [vhost, later] = [await broker.addVhost(odd("vhost")), odd("later")];
  const channel = await broker.channel({ vhost });
  await delayedExchange(channel, later, { autoDelete: true });
  await channel.assertExchange("middle", "fanout", { autoDelete: true });
  await channel.assertQueue("q");
  await channel.bindExchange("middle", later, "");
  await channel.bindQueue("q", "middle", "only");
  await send(channel, later, "", numbers(7), IN_AN_HOUR);
  const told = [`${later} is deleted too, with 7 delayed messages.`];

  await ui.visit(path("vhosts", vhost));
  await warns(ui, "Delete", ["1 queue and 7 messages (7 delayed)", "closes 1 connection"]);
  await ui.visit(path("exchanges", vhost, later));
  await warns(ui, "Unbind", told);
  await warns(ui, "Delete", ["now 7 delayed messages"]);
  await ui.visit(path("exchanges", vhost, "middle"));
  await warns(ui, "Delete", told);
  await ui.visit(path("queues", vhost, "q"));
  await warns(ui, "Unbind", [...told, "middle is deleted too."]);
  await ui.press("Delete");
  await ui.see(told[0], ui.dialog);
  await channel.bindQueue("q", "amq.fanout", "");
  await channel.bindExchange("amq.fanout", later, "");
  await ui.see(later, ui.dialog, false);
});

scenario("whatever closes a connection says which queues go with it", async (ui, broker) => {
  const channel = await broker.channel({ name: "worker" });
  await channel.assertQueue("own", { exclusive: true });
  await channel.assertQueue("brief", { autoDelete: true });
  await channel.assertQueue("lasting");
  await channel.prefetch(1);
  await channel.consume("brief", () => {});
  for (const queue of ["own", "brief", "lasting"]) await send(channel, "", queue, numbers(3));
  const told = ["2 exclusive or auto-delete queues, with 6 messages (5 ready, 1 unacked)"];
  await ui.visit("connections");
  await ui.follow("worker");
  await warns(ui, "Close connection", told);
  await ui.visit("users/guest");
  await warns(ui, "Delete", told);
  await warns(ui, "Revoke", told);
});

const RULES = { configure: "", write: "", read: "" };
const POLICY = { pattern: "^a", definition: { "max-length": 1 } };
for (const [what, address, target, first, second, typed] of [
  [
    "user",
    "users/ann",
    "users/ann",
    { password: "old", tags: "" },
    { password: "new", tags: "" },
    { monitoring: true },
  ],
  ["vhost", "vhosts/v", "vhosts/v", { tags: "old" }, { tags: "new" }, { Description: "mine" }],
  [
    "permission",
    "permissions?q=bob",
    "permissions/%2F/bob",
    { ...RULES, read: ".*" },
    RULES,
    { Write: "^mine" },
  ],
  [
    "policy",
    "policies/%2F/p",
    "policies/%2F/p",
    POLICY,
    { ...POLICY, pattern: "^b" },
    { Priority: "3" },
  ],
]) {
  scenario(`saving a ${what} undoes nobody else's change or deletion`, async (ui, broker) => {
    await broker.api("PUT", "users/bob", { password: "bob", tags: "" });
    ui.expectFailure("412|404");
    for (const [method, body] of [["PUT", second], ["DELETE"]]) {
      await broker.api("PUT", target, first);
      await ui.visit(address);
      await ui.main.getByRole("button", { name: "Change", exact: true }).first().click();
      await broker.api(method, target, body);
      const theirs = await broker.api("GET", target);
      await ui.submit(typed);
      if (what === "policy") await ui.press("Save", ui.dialog);
      await ui.see("Someone else has changed or deleted this", ui.dialog);
      await ui.press("Cancel", ui.dialog);
      assert.deepEqual(await broker.api("GET", target), theirs);
    }
  });
}

scenario("an export of the whole broker does not go into one vhost", async (ui, broker) => {
  await broker.addVhost("other");
  await broker.api("PUT", "queues/other/theirs", { durable: true });
  const buffer = Buffer.from(JSON.stringify(await broker.get("definitions")));
  await ui.visit("definitions?vhost=%2F");
  await ui.press("Import");
  const file = { name: "all.json", mimeType: "application/json", buffer };
  await ui.dialog.getByLabel("File").setInputFiles(file);
  ui.expectFailure("400");
  await ui.submit({});
  await ui.see("Nothing was imported", ui.dialog);
  assert.deepEqual(await broker.get("queues", "/"), []);
});

scenario("held and dropped messages are shown with their reasons", async (ui, broker) => {
  const channel = await broker.channel();
  const dying = { messageTtl: 0, deadLetterExchange: "amq.direct" };
  const keeping = { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" };
  await channel.assertQueue("holds", { ...dying, arguments: keeping });
  await channel.assertQueue(odd("drops"), dying);
  for (const queue of ["holds", odd("drops")]) await send(channel, "", queue, numbers(3));

  await ui.visit("queues/%2F/holds");
  await ui.see("Dead letters held");
  await warns(ui, "Purge", ["now 3 messages (3 held as dead letters)."]);
  await warns(ui, "Delete", ["3 messages (3 held as dead letters)."]);
  await ui.follow("Messages (3)");
  await ui.see("held dead letter: expired");
  for (const address of ["", path("queues", "/", odd("drops"))]) {
    await ui.visit(address);
    await ui.see(/^3$/, ui.row("Matched no queue"));
  }
  await ui.visit("incidents?q=no_route");
  await ui.see("amq.direct", ui.row(odd("drops")));
});

scenario("a vhost is protected from deletion, and given LavinMQ's rules", async (ui, broker) => {
  await ui.visit(path("vhosts", await broker.addVhost("v")));
  const change = async (values) => {
    await ui.press("Change", ui.page.locator("main > header"));
    await ui.submit(values, "saved");
    const { protected_from_deletion, lavinmq_rules } = await broker.get("vhosts", "v");
    return [protected_from_deletion, lavinmq_rules];
  };
  assert.deepEqual(await change({ Protect: true, LavinMQ: true }), [true, true]);
  await ui.see(/^LavinMQ$/);
  ui.expectFailure("412");
  await ui.press("Delete");
  await ui.see("It is protected, so the broker will refuse this.", ui.dialog);
  await ui.submit({ "Type its name to confirm": "v" });
  await ui.see(/protected/, ui.dialog.getByRole("alert"));
  await ui.press("Cancel", ui.dialog);
  assert.deepEqual(await change({ Protect: false }), [false, true]);
});

scenario("losing the last administrator with a password takes a second yes", async (ui, broker) => {
  const WARNING = /no administrator who has a password.*leveret recover-admin NAME/;
  await broker.api("PUT", "users/robot", { password_hash: "", tags: "administrator" });
  await ui.visit("users/guest");
  await ui.press("Change", ui.main.locator("> header"));
  await ui.fill({ administrator: false });
  await ui.see(WARNING, ui.dialog);
  await ui.submit({});
  await ui.see("Nothing was changed.", ui.dialog);
  await ui.fill({ administrator: true });
  await ui.see(WARNING, ui.dialog, false);
  await ui.submit({}, "saved");

  await broker.api("PUT", "users/ann", { password: "ann", tags: "administrator" });
  await ui.visit("users/ann");
  await ui.press("Delete");
  await ui.submit({}, "deleted");

  // The other one goes while the dialog is open.
  await broker.api("PUT", "users/ann", { password: "ann", tags: "administrator" });
  await ui.visit("users/guest");
  await ui.press("Delete");
  await ui.see("Counting…", ui.dialog, false);
  await broker.api("DELETE", "users/ann");
  await ui.submit({});
  await ui.see(WARNING, ui.dialog);
  assert.deepEqual((await broker.get("users", "guest")).tags, ["administrator"]);
  ui.expectFailure("401");
  await ui.submit({ "Go on anyway": true });
  await ui.see("Your login is no longer valid.");
});
