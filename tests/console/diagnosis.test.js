// Why messages are not moving, and where they would go.

import assert from "node:assert/strict";
import { odd, path, scenario, send } from "./harness.js";

scenario("a queue says what holds its messages up", async (ui, broker) => {
  const publisher = await broker.channel();
  async function fill(queue, table, bodies = ["a", "b", "c"]) {
    await publisher.assertQueue(queue, { arguments: table });
    await send(publisher, "", queue, bodies);
  }
  async function hold(queue, name) {
    const channel = await broker.channel({ name });
    await channel.prefetch(1);
    await channel.consume(queue, () => {}, { consumerTag: odd("tag") });
  }
  async function diagnosed(queue, verdict) {
    await ui.visit(path("queues", "/", queue));
    await ui.region("Diagnosis").getByRole("heading", { name: verdict }).waitFor();
  }

  await fill(odd("queue"));
  await diagnosed(odd("queue"), "No consumers");
  await ui.see((await broker.get("queues", "/", odd("queue"), "diagnosis")).sentence);
  await hold(odd("queue"), odd("worker"));
  await diagnosed(odd("queue"), "Prefetch full");
  await ui.see(/Oldest unacked: \d+ m?s, held by/);
  await ui.see(odd("tag"), ui.region("Diagnosis"));
  await ui.follow(odd("worker"), ui.region("Diagnosis"));
  await ui.title(odd("worker"));

  await fill("single", { "x-single-active-consumer": true });
  for (const name of ["active", "standby"]) await hold("single", name);
  await diagnosed("single", "Single active consumer");
  await ui.see("waiting", ui.region("Consumers"));

  await fill("retry", { "x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000 }, ["a"]);
  publisher.reject(await publisher.get("retry"), true);
  await publisher.checkQueue("retry");
  await diagnosed("retry", "In back-off");

  await fill("deaf", {}, []);
  const deaf = await broker.channel({ name: "deaf" });
  await deaf.consume("deaf", () => {}, { noAck: true });
  deaf.connection.stream.read = () => null;
  await send(publisher, "", "deaf", Array(32).fill(Buffer.alloc(1 << 20)));
  await diagnosed("deaf", "Consumer not reading");
});

scenario("a trace shows the way on the graph, and publishes nothing", async (ui, broker) => {
  const [exchange, queue] = ["exchange", "queue"].map(odd);
  const channel = await broker.channel();
  await channel.assertExchange(exchange, "topic", { alternateExchange: "spare" });
  await channel.assertExchange("spare", "fanout");
  await channel.assertQueue(queue, { deadLetterExchange: "", deadLetterRoutingKey: "retry" });
  await channel.assertQueue("retry", { deadLetterExchange: exchange });
  await channel.assertQueue("pdf", { deadLetterExchange: "nowhere" });
  await channel.assertQueue("rest");
  await channel.bindQueue(queue, exchange, "eu.*");
  await channel.bindExchange("amq.headers", exchange, "*.paid");
  await channel.bindExchange(exchange, exchange, "loop");
  await channel.bindQueue("pdf", "amq.headers", "", { format: odd("pdf") });
  await channel.bindQueue("rest", "spare", "");
  const names = async (selector) =>
    (await ui.page.locator(`${selector} > title`).allTextContents()).sort();

  await ui.visit(path("exchanges", "/", exchange));
  await ui.follow("Trace a route");
  const form = ui.main.locator("form");
  await ui.fill({ "Routing key": "eu.paid", Headers: { format: odd("pdf") } }, form);
  await ui.press("Trace");
  await ui.see("2 queues would get it");
  await ui.page.reload();
  await ui.see(queue, ui.region("Outcome"));
  assert.deepEqual(await names(".vertex.taken"), ["amq.headers", exchange, "pdf", queue]);
  assert.deepEqual(await names(".edge.taken"), ["*.paid", "eu.*", `format=${odd("pdf")}`]);
  assert.deepEqual(await names(".vertex.missing"), ["nowhere"]);
  assert.equal(await ui.page.locator(".edge.dead-letter").count(), 3);
  assert.equal(await ui.region("Matching bindings").locator("tbody tr").count(), 3);
  const boxes = await ui.page
    .locator(".graph rect")
    .evaluateAll((all) => all.map((box) => box.getBoundingClientRect().toJSON()));
  const overlap = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  assert.ok(boxes.every((a) => boxes.every((b) => a === b || !overlap(a, b))));

  await ui.fill({ "Routing key": "us.new" }, form);
  await ui.press("Trace");
  await ui.see("hands it to its alternate, spare");
  assert.deepEqual(await names(".vertex.taken"), [exchange, "rest", "spare"]);
  await ui.fill({ Exchange: "amq.default", "Routing key": "retry" }, form);
  await ui.press("Trace");
  await ui.see("retry", ui.region("Outcome"));
  assert.deepEqual(await names(".vertex.taken"), ["(default)", "retry"]);
  assert.ok((await broker.get("queues")).every(({ messages }) => messages === 0));
});

scenario("incidents name the client that caused them", async (ui, broker) => {
  const channel = await broker.channel({ name: odd("client") });
  await send(channel, "amq.direct", odd("key"), ["a", "b", "c"]);
  await assert.rejects(channel.checkQueue(odd("absent")));
  await ui.visit("incidents");
  for (const text of [odd("client"), odd("key"), /^3$/]) await ui.see(text, ui.row("Unroutable"));
  for (const text of [odd("client"), odd("absent")]) await ui.see(text, ui.row("Error 404"));
  await ui.follow("Trace");
  await ui.see("No queue would get it");
  assert.equal(await ui.page.getByLabel("Routing key").inputValue(), odd("key"));
});
