// Creating, changing and deleting, all under names that are hard on a web page.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { drain, odd, path, scenario } from "./harness.js";

// Whatever is deleted may be asked for once more by a refresh that was under way.
const GONE = "404";

scenario("queues, exchanges and bindings", async (ui, broker) => {
  const vhost = await broker.addVhost(odd("vhost"));
  const [queue, exchange, key] = ["queue", "exchange", "key"].map(odd);
  await ui.visit("queues");
  await ui.press("Add queue");
  await ui.submit({
    Name: queue,
    Vhost: vhost,
    Type: "quorum",
    Arguments: { "x-max-length": "ten" },
  });
  await ui.see("The value of “x-max-length” is not a number.");
  await ui.submit({ Value: "10" }, "declared");
  await ui.title(queue);
  const declared = await broker.get("queues", vhost, queue);
  assert.deepEqual(declared.arguments, { "x-queue-type": "quorum", "x-max-length": 10 });

  await ui.visit("exchanges");
  await ui.press("Add exchange");
  await ui.submit({ Name: exchange, Vhost: vhost, Type: "topic" }, "declared");
  await ui.title(exchange);
  await ui.press("Add binding");
  await ui.submit(
    { Named: queue, "Routing key": key, Arguments: { [odd("a")]: odd("b") } },
    "added",
  );
  await ui.see(odd("b"), ui.row(key));
  await ui.press("Publish");
  await ui.submit({ "Routing key": "other" });
  await ui.see("No queue got the message");
  await ui.submit({ "Routing key": key }, "published");
  assert.equal((await drain(await broker.channel({ vhost }), queue))[0].fields.routingKey, key);

  await ui.visit("bindings");
  await ui.press("Add binding");
  const fanout = {
    Vhost: vhost,
    "From exchange": "amq.fanout",
    "To a": "exchange",
    Named: exchange,
  };
  await ui.submit(fanout, "added");
  await ui.page.getByRole("searchbox").fill("KEY <IMG");
  await ui.see("1 of 2");
  await ui.press("Unbind");
  await ui.submit({}, "removed");
  const left = (await broker.get("bindings", vhost)).map(({ source }) => source);
  assert.deepEqual(left.sort(), ["", "amq.fanout"]);

  ui.expectFailure(GONE);
  for (const [list, name] of Object.entries({ exchanges: exchange, queues: queue })) {
    await ui.visit(list);
    await ui.fill({ Vhost: vhost }, ui.main);
    await ui.follow(name);
    await ui.press("Delete");
    await ui.see(name, ui.dialog);
    await ui.submit({}, "deleted");
    assert.equal(await broker.get(list, vhost, name), undefined);
  }
  await ui.visit(path("queues", vhost, queue));
  await ui.title("Not found");
  // A browser would resolve this name, and ask for something else.
  await ui.visit("queues/%2F/..");
  await ui.see("A browser cannot put the name “..” in a URL.");
});

scenario("connections, channels and consumers", async (ui, broker) => {
  const [name, queue, consumerTag] = ["client", "queue", "tag"].map(odd);
  const channel = await broker.channel({ name });
  await channel.assertQueue(queue);
  await channel.prefetch(7);
  await channel.consume(queue, () => {}, { consumerTag });
  await broker.channel({ name: "bystander" });

  await ui.visit("consumers");
  await ui.see(/^7$/, ui.row(consumerTag));
  await ui
    .row(consumerTag)
    .getByRole("link", { name: `${name} (1)` })
    .click();
  await ui.title("Channel 1");
  await ui.see(queue, ui.region("Consumers"));
  await ui.visit("channels?sort=-consumer_count");
  await ui.see(/^7$/, ui.page.locator("tbody tr").first());
  await ui.visit("connections?q=日本");
  await ui.see("1 of 2");
  await ui.follow(name);
  await ui.see("amqplib", ui.region("Details"));

  ui.expectFailure(GONE);
  const closed = once(channel.connection, "close");
  await ui.press("Close connection");
  await ui.submit({ "Reason, which the client is told": "Wartung für 日本" }, "closed");
  assert.match((await closed)[0].message, /Wartung für 日本/);
  await ui.see("1 in all");
});

scenario("vhosts, users, permissions and limits", async (ui, broker) => {
  const [vhost, user] = ["vhost", "user"].map(odd);
  await ui.visit("vhosts");
  await ui.press("Add vhost");
  await ui.submit({ Name: vhost, Description: "first" }, "saved");
  await ui.press("Change", ui.page.locator("main > header"));
  await ui.submit({ Description: odd("second") }, "saved");
  await ui.see(odd("second"));
  await ui.press("Change limits");
  await ui.submit({ "Most queues": "5" }, "saved");
  assert.deepEqual((await broker.get("vhost-limits", vhost))[0].value, { "max-queues": 5 });

  await ui.visit("users");
  await ui.press("Add user");
  await ui.submit({ Name: "guest", Password: "pässword", monitoring: true });
  await ui.see("That exists already.");
  await ui.submit({ Name: user }, "saved");
  await ui.press("Change");
  await ui.submit({ monitoring: false, policymaker: true }, "saved");
  const Authorization = `Basic ${Buffer.from(`${user}:pässword`).toString("base64")}`;
  const whoami = await fetch(`${broker.ready.http_url}/api/whoami`, { headers: { Authorization } });
  assert.deepEqual((await whoami.json()).tags, ["policymaker"]);

  await ui.press("Grant");
  await ui.submit({ Vhost: vhost, Write: ".*", Read: ".*" }, "saved");
  await ui.visit("permissions");
  await ui.press("Change", ui.row(user));
  await ui.submit({ Read: "^<b>" }, "saved");
  const granted = { user, vhost, configure: "", write: ".*", read: "^<b>" };
  assert.deepEqual(await broker.get("permissions", vhost, user), granted);
  await ui.follow("On topics");
  await ui.see("There are no topic permissions.");
  await ui.press("Grant");
  await ui.submit({ User: user, Vhost: vhost, Exchange: "amq.topic", Write: "^eu" }, "saved");
  await ui.see("^eu", ui.row(user));
  for (const list of ["permissions/topic", "permissions"]) {
    await ui.visit(list);
    await ui.press("Revoke", ui.row(user));
    await ui.submit({}, "revoked");
    await ui.see(user, ui.main, false);
  }

  ui.expectFailure(GONE);
  await ui.visit(path("users", user));
  await ui.press("Delete");
  await ui.submit({}, "deleted");
  assert.equal(await broker.get("users", user), undefined);
  await ui.visit(path("vhosts", vhost));
  await ui.press("Delete");
  await ui.submit({ "Type its name to confirm": "vhost" });
  await ui.see("That is not its name.");
  await ui.submit({ "Type its name to confirm": vhost }, "deleted");
  assert.equal(await broker.get("vhosts", vhost), undefined);
});

scenario("policies", async (ui, broker) => {
  const [policy, queue] = ["policy", "queue"].map(odd);
  await broker.api("PUT", path("queues", "/", queue), { durable: true });
  ui.expectFailure(`400|${GONE}`);
  for (const [list, isOperator] of Object.entries({ policies: false, "operator-policies": true })) {
    await ui.visit("policies");
    await ui.press("Add policy");
    await ui.submit({
      Name: policy,
      Pattern: "(",
      Operator: isOperator,
      Key: "max-length",
      Value: "5",
    });
    await ui.dialog.getByRole("alert").waitFor();
    await ui.submit({ Pattern: "^queue" });
    await ui.see("It applies to the queue", ui.dialog);
    await ui.submit({}, "saved");
    await ui.see(queue, ui.region("In force on"));
    await ui.press("Change");
    await ui.submit({ Definition: { "message-ttl": "1000" } });
    await ui.see("New messages expire after 1 s", ui.dialog);
    await ui.submit({}, "saved");
    const { effective_policy_definition } = await broker.get("queues", "/", queue);
    assert.deepEqual(effective_policy_definition, { "max-length": 5, "message-ttl": 1000 });
    await ui.press("Delete");
    await ui.submit({}, "deleted");
    assert.deepEqual(await broker.get(list), []);
  }
});

scenario("definitions go out and come back", async (ui, broker) => {
  const [kept, changed] = ["kept", "changed"].map((name) => path("queues", "/", odd(name)));
  for (const queue of [kept, changed]) await broker.api("PUT", queue, { durable: true });
  await ui.visit("definitions");
  const [download] = await Promise.all([ui.page.waitForEvent("download"), ui.press("Export")]);
  const exported = await readFile(await download.path(), "utf8");
  for (const queue of [kept, changed]) await broker.api("DELETE", queue);
  await broker.api("PUT", changed, { durable: true, arguments: { "x-max-length": 1 } });

  const choose = (text) =>
    ui.dialog.getByLabel("File").setInputFiles({
      name: "definitions.json",
      mimeType: "application/json",
      buffer: Buffer.from(text),
    });
  ui.expectFailure("400");
  await ui.press("Import");
  await choose(exported.slice(0, -5));
  await ui.submit({});
  await ui.see(/line \d+/, ui.dialog.getByRole("alert"));
  await choose(`\uFEFF${JSON.stringify(JSON.parse(exported), null, 2).replaceAll("\n", "\r\n")}`);
  await ui.submit({}, "imported, except for 1 item");
  await ui.see("changed", ui.region("Left out"));
  await ui.see("Queues", ui.region("Imported"));
  assert.ok(await broker.api("GET", kept));
});
