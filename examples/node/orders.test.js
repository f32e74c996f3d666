import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { after, afterEach, before, beforeEach, test } from "node:test";

import amqp from "amqplib";

import { startBroker } from "./leveret.js";

let broker, connection, channel;

before(async () => {
  broker = await startBroker("--in-memory");
});
after(() => broker.stop());

beforeEach(async () => {
  await broker.reset();
  connection = await amqp.connect(broker.url);
  channel = await connection.createConfirmChannel();
});
afterEach(() => connection.close());

test("an order expires after a day", async () => {
  const day = 24 * 3600 * 1000;
  await channel.assertQueue("orders", { messageTtl: day });
  channel.sendToQueue("orders", Buffer.from("order 7"));
  await broker.waitForDepth("orders", 1);

  await broker.advanceClock(day + 1);
  assert.equal(await channel.get("orders"), false);
});

test("the publisher hears of an order that the broker refuses", async () => {
  // The reset has taken the last test's queue, whose arguments were different.
  await channel.assertQueue("orders");
  await broker.inject("nack", "orders");

  channel.sendToQueue("orders", Buffer.from("order 7"));
  await assert.rejects(channel.waitForConfirms(), /nacked/);
});
