// The classic messaging patterns, as an amqplib user writes them.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import { EventEmitter, on, once } from "node:events";
import { env } from "node:process";
import { afterEach, beforeEach, test } from "node:test";

import amqp from "amqplib";

const url = env.AMQP_URL ?? "amqp://guest:guest@127.0.0.1:5672/";
const END = "end";

const connections = new Set();
const durableQueues = [];
let channel;

beforeEach(async () => {
  channel = await (await connect()).createConfirmChannel();
});

afterEach(async () => {
  for (const queue of durableQueues.splice(0)) await channel.deleteQueue(queue);
  for (const connection of connections) await connection.close();
});

async function connect() {
  const connection = await amqp.connect(url, { noDelay: true });
  connections.add(connection);
  return connection.on("close", () => connections.delete(connection));
}

async function exchange(kind) {
  const name = `amqplib-${randomUUID()}`;
  await channel.assertExchange(name, kind, { durable: false, autoDelete: true });
  return name;
}

async function durableQueue() {
  const { queue } = await channel.assertQueue(`amqplib-${randomUUID()}`, { durable: true });
  durableQueues.push(queue);
  return queue;
}

/** Starts a consumer. Returns a function that waits for its next message. */
async function consume(consumer, queue, options) {
  const inbox = new EventEmitter();
  const messages = on(inbox, "message");
  await consumer.consume(queue, (message) => inbox.emit("message", message), options);
  return async () => (await messages.next()).value[0];
}

/** Binds a private queue. Returns a function that lists all that it has been sent. */
async function subscribe(source, ...keys) {
  const subscriber = await (await connect()).createChannel();
  const { queue } = await subscriber.assertQueue("", { exclusive: true });
  for (const key of keys) await subscriber.bindQueue(queue, source, key);
  const next = await consume(subscriber, queue, { noAck: true });
  return async () => {
    channel.sendToQueue(queue, Buffer.from(END));
    const bodies = [];
    for (let body; (body = `${(await next()).content}`) !== END; ) bodies.push(body);
    return bodies;
  };
}

async function startWorker(queue) {
  const connection = await connect();
  const worker = await connection.createChannel();
  await worker.prefetch(1);
  const next = await consume(worker, queue);
  const work = async () => {
    const task = await next();
    worker.ack(task);
    return [`${task.content}`, task.fields.redelivered];
  };
  return { connection, worker, next, work };
}

test("a work queue gives a lost worker's task to another", async () => {
  const queue = await durableQueue();
  for (const task of "abcd") channel.sendToQueue(queue, Buffer.from(task), { persistent: true });
  const slow = await startWorker(queue);
  assert.equal(`${(await slow.next()).content}`, "a");

  const fast = await startWorker(queue);
  for (const task of "bcd") assert.deepEqual(await fast.work(), [task, false]);
  await slow.connection.close();
  assert.deepEqual(await fast.work(), ["a", true]);
  await fast.worker.close();
  assert.equal((await channel.checkQueue(queue)).messageCount, 0);
});

test("publish/subscribe reaches those who listen at the time", async () => {
  const logs = await exchange("fanout");
  const early = await subscribe(logs, "");
  channel.publish(logs, "", Buffer.from("one"));
  await channel.waitForConfirms();
  const late = await subscribe(logs, "");
  channel.publish(logs, "ignored", Buffer.from("two"));
  assert.deepEqual(await early(), ["one", "two"]);
  assert.deepEqual(await late(), ["two"]);
});

test("routing selects by key", async () => {
  const logs = await exchange("direct");
  const pager = await subscribe(logs, "error");
  const screen = await subscribe(logs, "info", "error");
  for (const key of ["info", "debug", "error"]) channel.publish(logs, key, Buffer.from(key));
  assert.deepEqual(await pager(), ["error"]);
  assert.deepEqual(await screen(), ["info", "error"]);
});

test("topics select by pattern and deliver once", async () => {
  const logs = await exchange("topic");
  const everything = await subscribe(logs, "#");
  const urgent = await subscribe(logs, "disk.#", "*.fatal");
  const keys = ["disk", "disk.fatal", "net.fatal", "net.dns.fatal", "net.info"];
  for (const key of keys) channel.publish(logs, key, Buffer.from(key));
  assert.deepEqual(await everything(), keys);
  assert.deepEqual(await urgent(), ["disk", "disk.fatal", "net.fatal"]);
});

test("RPC replies carry their correlation id", async () => {
  const requests = await durableQueue();
  const server = await (await connect()).createChannel();
  await server.consume(requests, (request) => {
    const { replyTo, correlationId } = request.properties;
    server.sendToQueue(replyTo, Buffer.from(`${Number(request.content) ** 2}`), { correlationId });
    server.ack(request);
  });

  const { queue: replyTo } = await channel.assertQueue("", { exclusive: true });
  const next = await consume(channel, replyTo, { noAck: true });
  for (let n = 0; n < 5; n++) {
    channel.sendToQueue(requests, Buffer.from(`${n}`), { replyTo, correlationId: `call-${n}` });
    const { properties, content } = await next();
    assert.deepEqual([properties.correlationId, Number(content)], [`call-${n}`, n ** 2]);
  }
  await server.close();
});

test("confirms tell the stored from the unroutable", async () => {
  const queue = await durableQueue();
  const large = Buffer.alloc(500_000, "leveret");
  channel.sendToQueue(queue, large, { mandatory: true });
  for (let n = 0; n < 1000; n++) channel.sendToQueue(queue, Buffer.from(`${n}`));
  await channel.waitForConfirms();
  assert.equal((await channel.checkQueue(queue)).messageCount, 1001);
  assert.ok((await channel.get(queue, { noAck: true })).content.equals(large));

  const returned = once(channel, "return");
  channel.sendToQueue(`${queue}-absent`, Buffer.from("lost"), { mandatory: true });
  await channel.waitForConfirms();
  const [{ fields, content }] = await returned;
  assert.deepEqual([fields.replyText, `${content}`], ["NO_ROUTE", "lost"]);
});
