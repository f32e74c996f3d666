// MQTT and AMQP clients in pages of their own, over WebSocket, and what the console shows of MQTT.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { after } from "node:test";
import mqtt from "mqtt";
import { odd, scenario, send } from "./harness.js";

const LIBRARIES = {
  "/mqtt.js": "mqtt/dist/mqtt.esm.js",
  "/amqp.js": "@cloudamqp/amqp-client/dist/amqp-websocket-client.mjs",
};

/** Serves an empty page and the two libraries, and returns its origin. */
async function startSite() {
  const server = createServer(async ({ url }, response) => {
    const file = LIBRARIES[url] && new URL(`node_modules/${LIBRARIES[url]}`, import.meta.url);
    response.setHeader("Content-Type", file ? "text/javascript" : "text/html");
    response.end(file ? await readFile(file) : "<!doctype html>");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  after(() => server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

const [listed, other] = [await startSite(), await startSite()];
const socketUrl = (broker, path) => broker.ready.http_url.replace("http", "ws") + path;

/** Runs in the page. Each client gets one message from the other, which is too large for one read. */
async function exchangeMessages(url) {
  const [{ default: mqtt }, { AMQPWebSocketClient }] = await Promise.all([
    import("/mqtt.js"),
    import("/amqp.js"),
  ]);
  const login = { username: "guest", password: "guest", protocolVersion: 5 };
  const device = await mqtt.connectAsync(url, login, false);
  const app = await new AMQPWebSocketClient(url, "/", "guest", "guest").connect();
  const [channel, body] = [await app.channel(), "0123456789".repeat(100_000)];
  const [toApp, toDevice] = [Promise.withResolvers(), Promise.withResolvers()];

  const queue = await channel.queueDeclare("");
  await channel.queueBind(queue.name, "amq.topic", "rooms.*.heat");
  await channel.basicConsume(queue.name, { noAck: true }, (message) =>
    toApp.resolve([message.routingKey, message.bodyToString() === body]),
  );
  device.on("message", (topic, payload) => toDevice.resolve([topic, payload.toString() === body]));
  await device.subscribeAsync("orders/#", { qos: 1 });
  await device.publishAsync("rooms/7/heat", body, { qos: 1 });
  await channel.basicPublish("amq.topic", "orders.lamp.on", body);

  const received = await Promise.all([toApp.promise, toDevice.promise]);
  await Promise.all([device.endAsync(), app.close()]);
  return received;
}

scenario(
  "MQTT.js and an AMQP client reach each other from a listed origin, and no other connects",
  async (ui, broker) => {
    const url = socketUrl(broker, "/ws");
    ui.origins.push(listed, `blob:${listed}`, other);
    await ui.page.goto(listed);
    assert.deepEqual(await ui.page.evaluate(exchangeMessages, url), [
      ["rooms.7.heat", true],
      ["orders/lamp/on", true],
    ]);

    await ui.page.goto(other);
    const refusal = ui.page.waitForEvent("console");
    await ui.page.evaluate((url) => void new WebSocket(url), url);
    assert.match((await refusal).text(), /Unexpected response code: 403/);
    ui.errors = ui.errors.filter((error) => !error.includes("response code: 403"));
  },
  { anonymous: true, flags: ["--mqtt-websocket", "--websocket-origins", listed] },
);

scenario(
  "an MQTT session is followed from its connection to its queue, and deleted",
  async (ui, broker, t) => {
    const entry = ui.page.getByRole("link", { name: "MQTT sessions" });
    assert.equal(await entry.count(), 0);
    const [clientId, login] = [odd("meter"), { username: "guest", password: "guest" }];
    const will = { topic: "meters/gone", payload: "", properties: { willDelayInterval: 600 } };
    const device = await mqtt.connectAsync(socketUrl(broker, "/mqtt"), {
      ...{ ...login, clientId, will, protocolVersion: 5, clean: false, reconnectPeriod: 0 },
      properties: { sessionExpiryInterval: 7200 },
    });
    t.after(() => device.end(true));
    await device.subscribeAsync(["prices/+", "alerts/#"], { qos: 1 });

    await ui.visit("channels");
    await ui.see("There are no channels.");
    await entry.click();
    for (const text of ["online", "prices/+", "meters/gone", "after 2 h 0 min offline"]) {
      await ui.see(text, ui.row(clientId));
    }
    await ui.visit("consumers");
    await ui.follow(clientId);
    await ui.see("MQTT 5-0 over WebSocket", ui.region("Details"));
    assert.doesNotMatch(await ui.main.innerText(), /channel/i);
    await ui.press("Close connection");
    await ui.submit({}, "The connection is closed.");

    await send(await broker.channel(), "amq.topic", "prices.gas", ["1", "2"], { persistent: true });
    await entry.click();
    for (const text of ["offline", /^2$/, /^in [12] h/]) await ui.see(text, ui.row(clientId));
    await ui.follow(clientId);
    await ui.follow(`mqtt-subscription-${clientId}`);
    await ui.see("of the MQTT session");
    await ui.follow(clientId);
    await ui.press("Delete session");
    await ui.see("This discards 2 subscriptions and 2 messages.", ui.dialog);
    await ui.see("Its will is published to meters/gone.", ui.dialog);
    await ui.submit({}, "The session is deleted.");
    await ui.see("There are no sessions.");
    assert.deepEqual(await broker.get("queues"), []);
  },
  { flags: ["--mqtt-websocket"] },
);
