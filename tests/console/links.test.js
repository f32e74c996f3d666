// Shovels and federation, between two brokers.

import assert from "node:assert/strict";
import { bodies, drain, odd, path, scenario, send } from "./harness.js";
import { startPeer } from "./peer.js";

/**
 * A link changes by itself, so this reads again sooner than the page would. A reading ends the one
 * before it, so after a few the page is left to its own pace.
 */
async function soon(ui, text, within) {
  const timers = [200, 600, 1400].map((ms) => setTimeout(() => ui.refresh().catch(() => {}), ms));
  await ui.see(text, within).finally(() => timers.forEach(clearTimeout));
}

/** Neither the page nor what it has left in its fields holds the password. */
async function assertNoPassword(ui) {
  const html = await ui.page.content();
  assert.ok(!html.includes("hunter2") && !(await ui.page.locator("[type=password]").count()));
}

async function assertFitsPhone(ui, addresses) {
  await ui.page.setViewportSize({ width: 360, height: 700 });
  for (const address of addresses) {
    await ui.visit(address);
    assert.doesNotMatch(
      await ui.main.innerText(),
      /cannot be shown|undefined|null|NaN|\[object/,
      address,
    );
    assert.equal(await ui.page.evaluate(() => document.documentElement.scrollWidth), 360, address);
  }
}

scenario("a shovel is added, paused, resumed, found down, and deleted", async (ui, broker, t) => {
  const peer = await startPeer();
  t.after(() => peer.stop());
  const [shovel, queue] = ["shovel", "queue"].map(odd);
  const [here, there] = [await broker.channel(), await peer.channel()];
  await here.assertQueue(queue);
  await send(here, "", queue, ["a", "b"]);

  await ui.visit("links");
  await ui.press("Add shovel");
  const [from, to] = ["From", "To"].map((name) =>
    ui.dialog.getByRole("group", { name, exact: true }),
  );
  await ui.fill({ Queue: queue }, from);
  await ui.fill({ Broker: "another broker", Host: peer.uri, ...peer.login, Queue: "far" }, to);
  await ui.submit({ Name: shovel, "More settings": { "ack-mode": "sometimes" } });
  await ui.see("the password have fields of their own", ui.dialog);
  await ui.fill({ Host: peer.host }, to);
  ui.expectFailure("400");
  await ui.submit({});
  await ui.see("ack-mode", ui.dialog.getByRole("alert"));
  await ui.press("Remove", ui.dialog);
  await ui.submit({}, "The shovel is added.");
  await ui.title(shovel);
  await soon(ui, /^Moved2$/, ui.main);
  await ui.see("Running", ui.region("State"));
  await assertNoPassword(ui);

  await ui.press("Pause");
  await ui.submit({}, "paused");
  await ui.see("Paused", ui.region("State"));
  await send(here, "", queue, ["c"]);
  await ui.follow(queue);
  await ui.see("Paused", ui.region("Links"));
  await ui.visit("links");
  await ui.press("Resume", ui.row(shovel));
  await ui.see(`It starts taking messages from the queue ${queue}`, ui.dialog);
  await ui.submit({}, "resumed");
  await ui.follow(shovel);
  await soon(ui, /^Moved3$/, ui.main);
  assert.deepEqual(bodies(await drain(there, "far")), ["a", "b", "c"]);

  await peer.api("PUT", path("users", peer.login.User), { password: "changed", tags: "" });
  await ui.press("Restart");
  await ui.submit({}, "restarting");
  await soon(ui, "ACCESS_REFUSED", ui.region("State"));
  await send(here, "", queue, ["d"]);
  await ui.visit("routes");
  await ui.see(/: down$/, ui.page.locator(".edge.link"));
  await ui.see(`queue at ${peer.host}`, ui.page.locator(".vertex.elsewhere"));
  await ui.visit("");
  await ui.see("ACCESS_REFUSED", ui.region("Links that are down"));
  await ui.follow(queue);
  await ui.see("Link down", ui.region("Diagnosis"));
  await assertFitsPhone(ui, ["", "links", path("queues", "/", queue)]);
  await ui.follow(shovel, ui.region("Diagnosis"));
  await ui.title(shovel);
  await ui.press("Delete");
  await ui.see("stays in that queue", ui.dialog);
  await ui.submit({}, "deleted");
  await ui.see("There are no links.");
  assert.deepEqual(bodies(await drain(here, queue)), ["d"]);
});

scenario("an upstream gets its policy, and imported links wait", async (ui, broker, t) => {
  const peer = await startPeer();
  t.after(() => peer.stop());
  const upstream = odd("upstream");
  const [here, there] = [await broker.channel(), await peer.channel()];
  for (const channel of [here, there]) await channel.assertExchange("news", "fanout");
  await there.assertQueue("production");
  await send(there, "", "production", ["precious"]);

  await ui.visit("links");
  await ui.press("Add upstream");
  await ui.fill({ Name: upstream, Host: peer.host, ...peer.login });
  await ui.press("Add upstream", ui.dialog);
  await ui.see("Add a policy", ui.dialog);
  await ui.submit({ Pattern: "^news$" });
  await ui.submit({}, "The policy is saved.");
  await soon(ui, "Running", ui.row("news"));
  await assertNoPassword(ui);
  // Deleting either the exchange or the upstream discards the link's queue.
  for (const name of ["news", upstream]) {
    await ui.follow(name, ui.region("Links"));
    await ui.title(name);
    await ui.press("Delete");
    await ui.see(/Its durable queue federation: news.* is deleted/, ui.dialog);
    await ui.press("Cancel", ui.dialog);
  }

  const ends = {
    "src-uri": peer.uri,
    "src-queue": "production",
    "dest-uri": "amqp://",
    "dest-queue": "trial",
  };
  await broker.api("POST", "definitions", {
    parameters: [
      { component: "shovel", vhost: "/", name: "copied", value: ends },
      { component: "federation-upstream", vhost: "/", name: "spare", value: { uri: peer.uri } },
    ],
  });
  await ui.visit("links");
  await ui.see("Imported links are paused");
  await ui.see("Paused", ui.region("Unused upstreams").getByRole("row", { name: "spare" }));
  await assertNoPassword(ui);
  assert.equal((await peer.get("queues", "/", "production")).messages, 1);
  await ui.press("Resume", ui.row("copied"));
  await ui.see(`taking messages from the queue production at amqp://${peer.host}`, ui.dialog);
  await ui.see("It was imported", ui.dialog);
  await ui.submit({}, "resumed");
  await soon(ui, "Running", ui.row("copied"));
  const pages = ["links", "links/%2F/copied/shovel", path("links", "/", upstream, "upstream")];
  await assertFitsPhone(ui, [...pages, "links/%2F/spare/upstream"]);

  await ui.page.setViewportSize({ width: 1280, height: 800 });
  async function become(tags) {
    await broker.api("PUT", `users/${tags}`, { password: "secret", tags });
    await broker.grant(tags, "/");
    await ui.press("Log out", ui.page);
    await ui.logIn(tags, "secret");
  }
  await become("monitoring");
  for (const address of pages) {
    await ui.visit(address);
    await ui.see("Running", ui.main);
    assert.equal(await ui.main.getByRole("button", { name: /Add|Pause|Delete/ }).count(), 0);
  }
  await become("management");
  await ui.see("Only users with the tag", ui.main);
  await ui.visit("exchanges/%2F/news");
  await ui.press("Delete");
  await ui.see("Counting…", ui.dialog, false);
  assert.doesNotMatch(await ui.dialog.innerText(), /cannot be read|federation/);
  await ui.visit("queues/%2F/trial");
  await ui.title("trial");
  assert.equal(await ui.page.getByText("Links", { exact: true }).count(), 0);
});
