// The helper with definitions from production, and what it says when something is wrong.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath, URL } from "node:url";

import amqp from "amqplib";

import { startBroker } from "./leveret.js";

const definitions = new URL("definitions.json", import.meta.url);

async function start(t, ...flags) {
  const broker = await startBroker("--in-memory", ...flags);
  t.after(() => broker.stop());
  return broker;
}

async function write(t, content) {
  const directory = await mkdtemp(join(tmpdir(), "leveret-test-"));
  t.after(() => rm(directory, { recursive: true }));
  await writeFile(join(directory, "mine.json"), content);
  return join(directory, "mine.json");
}

async function publish(url, queue, { declare } = {}) {
  const connection = await amqp.connect(url);
  try {
    const channel = await connection.createConfirmChannel();
    channel.on("error", () => {});
    if (declare) await channel.assertQueue(queue);
    channel.sendToQueue(queue, Buffer.from("7"));
    await channel.waitForConfirms();
  } finally {
    await connection.close();
  }
}

const users = async (broker) => (await broker.api("GET", "users")).map((it) => it.name).sort();

test("guest is alone without definitions", async (t) => {
  const broker = await start(t);
  assert.equal(broker.url, `amqp://guest:guest@127.0.0.1:${broker.ready.amqp_port}`);
  assert.deepEqual(await users(broker), ["guest"]);
});

for (const password of [undefined, "p@ss:/ word$&"]) {
  test(`a user of production logs in across a reset, with password ${password}`, async (t) => {
    const broker = await start(t, { definitions, user: "checkout", password, vhost: "shop" });
    for (let round = 0; round < 2; round++) {
      await publish(broker.url, "orders");
      await broker.waitForDepth("orders", 1);
      await assert.rejects(publish(broker.url, "refunds", { declare: true }), /ACCESS.REFUSED/);
      await publish(broker.adminUrl, "refunds", { declare: true });
      assert.deepEqual(await users(broker), ["checkout", "leveret-test", "ops"]);
      await broker.advanceClock(1000);
      await broker.reset();
    }
  });
}

test("the administrator has rights in every vhost", async (t) => {
  const broker = await start(t, "--definitions", fileURLToPath(definitions));
  await broker.reset();
  await publish(`${broker.url}/billing`, "invoices");
  await broker.waitForDepth("invoices", 1, { vhost: "billing" });
});

test("a login is created without definitions", async (t) => {
  const flags = ["--default-user=ann", "--default-password", "secret", "--default-vhost=a/b"];
  for (const given of [flags, [{ user: "ann", password: "secret", vhost: "a/b" }]]) {
    const broker = await start(t, ...given);
    assert.equal(broker.url, `amqp://ann:secret@127.0.0.1:${broker.ready.amqp_port}/a%2Fb`);
    await broker.reset();
    await publish(broker.url, "q", { declare: true });
    await broker.waitForDepth("q", 1);
  }
});

test("definitions in UTF-16 with a number of 64 bits arrive whole", async (t) => {
  const big = '"x-mine":9223372036854775807';
  const text = (await readFile(definitions, "utf8")).replace("{}", `{${big}}`);
  const path = await write(t, Buffer.from(`\ufeff${text}`, "utf16le"));
  const { ready, user, password } = await start(t, { definitions: path });
  const response = await globalThis.fetch(`${ready.http_url}/api/queues/shop/orders`, {
    headers: { authorization: `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}` },
  });
  assert.match(await response.text(), new RegExp(big));
});

test("a misspelt name is refused", async (t) => {
  await assert.rejects(start(t, { definitions, user: "shpo" }), /no user "shpo", only/);
  await assert.rejects(start(t, { definitions, vhost: "shpo" }), /no vhost "shpo", only/);
});

test("a wait gives up and tells the depth", async (t) => {
  const broker = await start(t, { definitions, vhost: "shop" });
  await assert.rejects(broker.waitForDepth("orders", 2, { timeoutMs: 0 }), /has 0 messages, not 2/);
});

test("a 404 and a 401 have the reason", async (t) => {
  const broker = await start(t);
  const missing = { status: 404, reason: "no queue 'q' in vhost '/'", message: /404: no queue/ };
  await assert.rejects(broker.waitForDepth("q", 0, { timeoutMs: 0 }), missing);
  await broker.api("PUT", "users/guest", { password: "guest", tags: "" });
  await assert.rejects(broker.reset(), { status: 401, reason: "Not management user" });
});

test("a failed start has the broker's words", async (t) => {
  await assert.rejects(start(t, "--nope"), /status 2: .*'--nope'/);
  const lost = await write(t, '{"queues": [{"name": "q", "vhost": "nowhere"}]}');
  await assert.rejects(start(t, { definitions: lost }), /status 1: error: cannot import/);
  for (const text of ["{", "{}", '{"users": [1]}', '{"users": [{"name": "a", "tags": 1}]}']) {
    const options = { definitions: await write(t, text), vhost: "shop" };
    await assert.rejects(start(t, options), /cannot load definitions from .*mine\.json/);
  }
});
