// Looking at messages, and moving them.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { bodies, drain, odd, path, scenario, send } from "./harness.js";

const message = (ui, number) =>
  ui.page.getByRole("article", { name: `Message ${number}`, exact: true });
const shown = (ui, number) => message(ui, number).locator("pre").textContent();

scenario("browsing shows JSON, text and hex, and disturbs nothing", async (ui, broker) => {
  const queue = odd("queue");
  const channel = await broker.channel();
  await channel.assertQueue(queue);
  const sent = [
    '{"id":12345678901234567890,"a":[1.0,{ }],"s":"<b>\\"{,}: 日本"}',
    `<script>alert(1)</script>\r\n${odd("body")}`,
    Buffer.from([0xff, 0x00, 0x3c, 0x41]),
    "語".repeat(20_000),
    "",
    ...Array.from({ length: 20 }, (_, i) => `filler ${i}`),
  ].map((body) => Buffer.from(body));
  const headers = { [odd("header")]: odd("value"), "x-death": [null, 7, { queue: [] }] };
  await send(channel, "", queue, sent, { headers, messageId: odd("id") });

  await ui.visit(path("queues", "/", queue, "messages"));
  const json =
    '{\n  "id": 12345678901234567890,\n  "a": [\n    1.0,\n    {}\n  ],\n  "s": "<b>\\"{,}: 日本"\n}';
  assert.equal(await shown(ui, 1), json);
  assert.equal(await shown(ui, 2), sent[1].toString());
  assert.match(await shown(ui, 3), /^000000 {2}ff 00 3c 41 +\.\.<A$/);
  assert.match(await shown(ui, 4), /^語+$/);
  await ui.see("The first 32 KiB of 58.6 KiB", message(ui, 4));
  await ui.see("The body is empty.", message(ui, 5));
  await ui.press("Hex", message(ui, 2));
  await ui.see("3c 73 63 72", message(ui, 2));
  await message(ui, 1).getByText("Headers and properties").click();
  await ui.see(`${odd("header")}: ${odd("value")}`, message(ui, 1));
  await ui.see(odd("id"), message(ui, 1));
  const saving = ui.page.waitForEvent("download");
  await ui.press("Download", message(ui, 4));
  assert.deepEqual(await readFile(await (await saving).path()), sent[3]);
  await ui.press("Next");
  await ui.see("21–25 of 25");
  assert.equal(await shown(ui, 25), "filler 19");

  const left = await drain(channel, queue);
  assert.deepEqual(
    left.map(({ content }) => content),
    sent,
  );
  assert.ok(left.every(({ fields }) => !fields.redelivered));
});

scenario("publish, move and purge", async (ui, broker) => {
  const [from, to] = ["from", "to"].map(odd);
  const channel = await broker.channel();
  for (const queue of [from, to]) await channel.assertQueue(queue);
  await ui.visit(path("queues", "/", from, "messages"));
  await ui.press("Publish");
  const extras = { Headers: { [odd("h")]: odd("v") }, Properties: { priority: "3" } };
  await ui.submit({ Body: odd("body"), ...extras }, "published");
  await ui.see(odd("body"), message(ui, 1));
  await ui.press("Publish");
  await ui.submit({ Body: "/wA=", "Written as": "base64", Persistent: false }, "published");
  await send(channel, "", from, ["third"]);

  await ui.press("Move");
  await ui.submit({ "To queue": to, "How many": "2" });
  await ui.see(`This moves 2 messages to ${to}.`, ui.dialog);
  await ui.submit({}, "Moved 2 messages");
  await ui.see("third", message(ui, 1));
  const [first, second, ...rest] = await drain(channel, to);
  assert.equal(first.content.toString(), odd("body"));
  const { headers, priority, deliveryMode } = first.properties;
  assert.deepEqual([headers[odd("h")], priority, deliveryMode], [odd("v"), 3, 2]);
  assert.deepEqual([[...second.content], second.properties.deliveryMode, rest], [[255, 0], 1, []]);

  await ui.press("Purge");
  await ui.see("now 1 message", ui.dialog);
  await ui.press("Cancel", ui.dialog);
  assert.equal((await channel.checkQueue(from)).messageCount, 1);
  await ui.press("Purge");
  await ui.submit({}, "purged");
  await ui.see("The queue is empty.");
});

scenario("dead letters say why they died, and go back", async (ui, broker) => {
  const [dead, work] = ["dead", "work"].map(odd);
  const channel = await broker.channel();
  const route = { deadLetterExchange: "", deadLetterRoutingKey: dead };
  await channel.assertQueue(dead);
  await channel.assertQueue(work, route);
  await channel.assertQueue("short", { ...route, maxLength: 1 });
  await send(channel, "", work, ["rejected"]);
  channel.reject(await channel.get(work), false);
  await send(channel, "", work, ["expired"], { expiration: "0" });
  await send(channel, "", "short", ["pushed out", "stays"]);

  await ui.visit(path("queues", "/", dead, "messages"));
  await ui.see(`Rejected by a consumer of ${work}`, message(ui, 1));
  await ui.see(`Expired in ${work}`);
  await ui.see("Pushed out by the length limit of short");
  await drain(channel, "short");
  await ui.press("Send back all");
  await ui.see(`This sends back 3 messages: 2 to ${work}, 1 to short.`, ui.dialog);
  await ui.submit({}, "Sent back 3 messages.");
  assert.deepEqual(bodies(await drain(channel, work)), ["rejected", "expired"]);
  assert.deepEqual(bodies(await drain(channel, "short")), ["pushed out"]);
});

scenario("delayed messages say when they are due", async (ui, broker) => {
  await ui.visit("exchanges");
  await ui.press("Add exchange");
  await ui.submit({ Name: odd("later"), Delayed: true }, "declared");
  await send(await broker.channel(), odd("later"), "k", ["next week"], {
    headers: { "x-delay": 650_000_000 },
  });
  await ui.press("Publish");
  await ui.submit({ Body: odd("soon"), Headers: { "x-delay": "9000000" } }, "published");
  await ui.follow("Delayed (2)");
  await ui.see(odd("soon"), message(ui, 2));
  await ui.see(/due in 2 h (29|30) min, at /, message(ui, 2));
  await ui.see("due in 7 d 12 h", message(ui, 1));
});
