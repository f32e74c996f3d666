// History, previews of policies, full queues, routes and incidents.

import assert from "node:assert/strict";
import { scenario, send } from "./harness.js";

const numbers = (length) => Array.from({ length }, (_, n) => String(n));

async function fill(channel, queue, count, table) {
  await channel.assertQueue(queue, { arguments: table });
  await send(channel, "", queue, numbers(count));
}

/** The heights of a curve's points. */
async function heights(curve) {
  return [...(await curve.getAttribute("d")).matchAll(/[ML]\S+ ([\d.]+)/g)].map(([, y]) => y);
}

scenario("a policy's dialogs say what it would do before anything is saved", async (ui, broker) => {
  const channel = await broker.channel();
  await fill(channel, "jobs", 10);
  const queues = numbers(60).map((n) => ({ name: `idle-${n}` }));
  await broker.api("POST", "definitions/%2F", { queues });
  const old = { pattern: "^jobs", definition: { "message-ttl": 600_000 } };
  await broker.api("PUT", "policies/%2F/old", old);
  const says = async (...texts) => {
    for (const text of texts) await ui.see(text, ui.dialog);
  };
  const depth = async () => (await broker.get("queues", "/", "jobs")).messages;

  await ui.visit("policies/%2F/old");
  await ui.press("Change");
  await ui.submit({ Value: "3600000" });
  await says(/expire after 1 h .* The 10 messages there already will still expire as before/);
  await ui.press("Cancel", ui.dialog);

  await ui.visit("policies");
  await ui.press("Add policy");
  assert.equal(await ui.dialog.locator("option[value=tracing]").count(), 1);
  const Definition = { expires: "1800000", "dead-letter-exchange": "typo" };
  await ui.submit({ Name: "cap", Key: "max-length", Value: "2", Definition });
  await says(
    /It applies to the 61 queues .* and 56 more\. An empty pattern/,
    "It drops 8 messages at once, oldest first, from the queue 'jobs'",
    /It deletes the 61 queues .* in 30 min, with 10 messages/,
    "The dead-letter exchange 'typo' does not exist",
    /It displaces the policy 'old'.* Both have the priority 0/,
    "will still expire as before",
  );
  assert.deepEqual([await depth(), (await broker.get("policies")).length], [10, 1]);
  await ui.press("Add policy", ui.dialog);
  await says("The policy is saved.", "It drops 8 messages");
  await ui.press("Close", ui.dialog);
  assert.equal(await depth(), 2);

  await ui.press("Next", ui.region("In force on"));
  await ui.see("jobs", ui.region("In force on"));
  await ui.press("Change");
  await ui.submit({ Definition: { "message-ttl": "1000" } });
  await says("The 2 messages there already will not get this TTL.");
  await ui.press("Cancel", ui.dialog);
  await ui.press("Delete");
  await says("The policy 'old' takes over there.", "New messages expire after 10 min");
  await ui.press("Cancel", ui.dialog);

  const traced = { pattern: "^amq.topic", "apply-to": "exchanges", definition: { tracing: true } };
  await broker.api("PUT", "operator-policies/%2F/traced", traced);
  await ui.visit("policies/%2F/traced/operator");
  await ui.see("amq.topic", ui.region("In force on"));
});

scenario("the fullest queues, their history, and what holds them up", async (ui, broker) => {
  const channel = await broker.channel();
  async function consume(queue, consumerTag, prefetch, acks = 0) {
    const own = await broker.channel({ name: `${consumerTag}'s host` });
    await own.prefetch(prefetch);
    await own.consume(queue, (message) => acks-- > 0 && own.ack(message), { consumerTag });
  }
  await fill(channel, "greedy", 90);
  await consume("greedy", "hoarder", 0);
  await fill(channel, "slow", 70);
  await consume("slow", "plodder", 1, 1);
  await fill(channel, "stuck", 60);
  for (const tag of ["s1", "s2", "s3"]) await consume("stuck", tag, 1);
  await fill(channel, "fifth", 5);
  await fill(channel, "sixth", 4);
  await fill(channel, "short", 2, { "x-max-length": 2 });
  await fill(channel, "shut", 1, { "x-max-length": 1, "x-overflow": "reject-publish" });
  const vhost = await broker.addVhost("detailed");
  await fill(await broker.channel({ vhost }), "theirs", 80);

  const fullest = ui.region("Fullest queues");
  const ranking = () => fullest.locator("td:first-child").allInnerTexts();
  // That takes five seconds, and so the history has a past by then.
  await ui.see("Consumer not acking", ui.row("greedy"));
  await send(channel, "", "short", numbers(100));
  await send(channel, "", "fifth", numbers(40));
  await assert.rejects(send(channel, "", "shut", numbers(100)));
  await ui.refresh();
  await ui.see(/^Full, losing [\d.]+\/s$/, ui.row("short"));
  await ui.see(/has refused [\d.]+ messages a second/, ui.row("shut"));
  assert.deepEqual(
    (await ranking()).map((text) => text.trim().replace(/\s+/g, " ")),
    [
      "greedy in /",
      "theirs in detailed",
      "slow in /",
      "stuck in /",
      "fifth in /",
      "short in /",
      "shut in /",
    ],
  );
  await ui.see("'hoarder'", ui.row("greedy"));
  await ui.see(/do not keep up.*'plodder'/, ui.row("Consumers are slow"));
  await ui.see(/'s1'.*'s2'.*'s3'/, ui.row("Prefetch full"));
  await ui
    .row("fifth")
    .getByRole("img", { name: /^From \d at .* to 45 now$/ })
    .waitFor();

  await ui.press("1 min");
  await ui.follow("fifth");
  await ui.title("fifth");
  const depth = ui.main.locator(".curve.ready");
  const before = await heights(depth);
  assert.ok(before.length > 2 && new Set(before).size > 1, String(before));
  await ui.visit("queues/%2F/fifth/messages");
  await ui.visit("queues/%2F/fifth");
  assert.ok((await heights(depth)).length >= before.length);
  await ui.main.getByRole("button", { name: "1 min", pressed: true }).waitFor();

  await ui.visit("");
  await ui.main.getByLabel("Vhost").selectOption(vhost);
  await ui.see("greedy", fullest, false);
  assert.equal((await ranking()).length, 1);
  await ui.see("Ready 80", ui.page.locator("figcaption"));
  await ui.follow("All by depth");
  await ui.see("1 in all");
});

scenario(
  "a consumer whose connection is blocked is named as that",
  async (ui, broker) => {
    const channel = await broker.channel({ name: "relay" });
    await fill(channel, "in", 3);
    await channel.assertQueue("out");
    await channel.prefetch(1);
    await channel.consume("in", () => {}, { consumerTag: "forwarder" });
    send(channel, "", "out", Array(36).fill(Buffer.alloc(1 << 20))).catch(() => {});
    await ui.visit("queues/%2F/in");
    await ui.see("Consumer blocked", ui.region("Diagnosis"));
    await ui.see(/also publishes.*'forwarder'/, ui.region("Diagnosis"));
  },
  { flags: ["--in-memory", "--memory-limit", "32MiB"] },
);

scenario("incidents add up, and lead to routes that do not mislead", async (ui, broker) => {
  const vhost = await broker.addVhost("shop");
  await ui.visit("incidents");
  await ui.see("There are no incidents.");
  await ui.see(/The list goes back to \d\d:\d\d:\d\d\./);

  const [channel, noisy] = [await broker.channel({ vhost }), await broker.channel()];
  const headers = { id: Buffer.from([255]), n: 1, text: "1" };
  for (const n of numbers(100)) {
    channel.publish("amq.headers", n % 2 ? "odd" : "even", Buffer.from(n), { headers });
  }
  await channel.waitForConfirms();
  await Promise.all(numbers(200).map((key) => send(noisy, "amq.direct", key, [""])));
  await ui.visit("incidents?vhost=shop");
  assert.deepEqual(await ui.main.locator("td.number").allInnerTexts(), ["50", "50"]);

  await fill(channel, "wanted", 0);
  await channel.bindQueue("wanted", "amq.headers", "", headers);
  await ui.follow("Trace", ui.row("odd"));
  const outcome = ui.region("Outcome");
  await ui.see("wanted", outcome);
  // The form has them too, with their types.
  await ui.fill({ "Routing key": "other" }, ui.main.locator("form"));
  await ui.press("Trace");
  await ui.page.waitForURL(/key=other/);
  await ui.refresh();
  await ui.see("1 queue would get it", outcome);

  await fill(channel, "ring", 1, { "x-max-length": 1 });
  await fill(channel, "shut", 1, { "x-max-length": 1, "x-overflow": "reject-publish" });
  await channel.assertExchange("inner", "fanout", { internal: true });
  await channel.bindQueue("wanted", "inner", "");
  for (const [Exchange, key, tone, text] of [
    ["(default)", "ring", "warn", "ring is full. It would take the message"],
    ["(default)", "shut", "bad", "shut is full. It would refuse the message"],
    ["inner", "", "bad", "The exchange is internal"],
  ]) {
    await ui.fill({ Exchange, "Routing key": key }, ui.main.locator("form"));
    await ui.press("Trace");
    await ui.see(text, outcome);
    assert.equal(await outcome.getAttribute("class"), `note ${tone}`);
    assert.equal(await ui.page.locator(".edge.taken:not(.overflows, .refuses)").count(), 0);
  }
  assert.match(await ui.page.locator(".vertex").last().getAttribute("href"), /vhost=shop/);

  ui.expectFailure("400");
  await ui.fill({ "Routing key": "k".repeat(256) }, ui.main.locator("form"));
  await ui.press("Trace");
  await ui.see(/The route cannot be traced\..*255 bytes/);
  await ui.title("Routes");
  await ui.visit("routes?exchange=amq.direct&headers=%7B");
  await ui.see("The headers in this page’s address are damaged.");

  await ui.visit("incidents?vhost=shop");
  const reach = await ui.main.getByText(/^The list goes back to/).innerText();
  ui.expectFailure("ERR_|503");
  await broker.kill();
  await broker.launch("--http-listen", new URL(broker.ready.http_url).host);
  await ui.see("There are no incidents.");
  assert.notEqual(await ui.main.getByText(/^The list goes back to/).innerText(), reach);
});
