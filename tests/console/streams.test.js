// Streams, deduplication and pausing.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { odd, path, scenario, send } from "./harness.js";

const atOffset = (ui, offset) =>
  ui.page.getByRole("article", { name: `Offset ${offset}`, exact: true });

scenario("a stream is added, shows its lag, and is read from anywhere", async (ui, broker) => {
  const name = odd("log");
  await ui.visit("queues");
  await ui.press("Add queue");
  await ui.submit({ Name: name, Type: "stream", Arguments: { "x-max-age": "7D" } }, "declared");
  await ui.see("Up to an age of 7D (argument)");
  for (const absent of ["Move", "Purge"]) {
    assert.equal(await ui.main.getByRole("button", { name: absent }).count(), 0);
  }
  const channel = await broker.channel();
  const sent = Array.from({ length: 45 }, (_, i) => (i === 30 ? "x".repeat(40_000) : `event ${i}`));
  await send(channel, "", name, sent);
  await channel.prefetch(3);
  const reader = { consumerTag: "reader", arguments: { "x-stream-offset": 5 } };
  await channel.consume(name, () => {}, reader);
  await ui.see(/^37$/, ui.row("reader"));

  await ui.follow("Messages (45)");
  await ui.see("event 0", atOffset(ui, 0));
  await ui.press("Next");
  await ui.see("Offsets 20–39");
  const saving = ui.page.waitForEvent("download");
  await ui.press("Download", atOffset(ui, 30));
  assert.equal(await readFile(await (await saving).path(), "utf8"), sent[30]);
  await ui.press("Newest");
  await ui.see("Offsets 25–44");
  await ui.press("Previous");
  await ui.see("Offsets 5–24");

  ui.expectFailure("400");
  await ui.press("Go to");
  await ui.submit({ "Offset or age": "yesterday" });
  await ui.see('cannot read a stream from "yesterday"', ui.dialog);
  await ui.submit({ "Offset or age": "45" });
  await ui.see("no messages from there on", ui.dialog);
  await ui.submit({ "Offset or age": "42" }, "Reading from offset 42.");
  await ui.see("Offsets 42–44");
  await ui.press("Go to");
  await ui.submit({ "Or a time": "2020-01-01T00:00" }, "Reading from offset 0.");
  await ui.see("Offsets 0–19");

  await ui.visit("");
  await ui.see("No messages are waiting.");
});

scenario("a queue that deduplicates is paused and resumed", async (ui, broker) => {
  const name = odd("jobs");
  await ui.visit("queues");
  await ui.press("Add queue");
  const settings = { Deduplicate: true, Arguments: { "x-cache-size": "100" } };
  await ui.submit({ Name: name, ...settings }, "declared");
  await ui.press("Pause");
  await ui.submit({}, "Deliveries are paused.");
  const channel = await broker.channel();
  await send(channel, "", name, ["once", "twice"], { headers: { "x-deduplication-header": "a" } });
  assert.equal(await channel.get(name), false);
  await ui.see(/^Paused$/, ui.region("Diagnosis"));
  await ui.see(/^1$/, ui.row("A duplicate of an earlier message"));
  await ui.see("Remembered keys");

  await ui.visit("queues");
  await ui.see("paused", ui.row(name));
  await ui.see("deduplicates", ui.row(name));
  await ui.visit(path("queues", "/", name));
  await ui.press("Resume");
  await ui.submit({}, "Deliveries are resumed.");
  assert.equal((await channel.get(name)).content.toString(), "once");
});
