// The Cluster page, on a single node and on three real ones.

import assert from "node:assert/strict";
import { Cluster } from "./cluster.js";
import { scenario, send } from "./harness.js";

const onCluster = { start: Cluster.start };
const member = (ui, name) => ui.row(new RegExp(`^${name}`));

scenario("a single node says that it is not in a cluster", async (ui) => {
  ui.expectFailure("404.*/api/cluster");
  await ui.follow("Cluster", ui.page.getByRole("navigation"));
  await ui.see("This broker is not in a cluster.");
  assert.equal(await ui.main.getByRole("button").count(), 0);
});

scenario(
  "an administrator hands over, and adds and removes a member",
  async (ui, cluster) => {
    ui.expectFailure("503|40[09].*/api/cluster/members");
    const channel = await cluster.channel();
    await channel.assertQueue("brief", { durable: false });
    await send(channel, "", "brief", ["a", "b"]);
    await ui.visit("cluster");
    await ui.see("3 of 3");
    const { name } = (await cluster.get("cluster")).members.find(({ role }) => role !== "leader");
    await ui.press("Hand over", member(ui, name));
    await ui.see("all connections close", ui.dialog);
    await ui.see("This closes 1 connection.", ui.dialog);
    await ui.see("1 transient queue would go, with 2 messages.", ui.dialog);
    await ui.submit({}, `${name} leads now.`);
    await ui.see("Leader", member(ui, name));
    assert.equal((await cluster.get("cluster")).leader, name);

    await ui.press("Add member");
    await ui.submit({ Name: "no spaces" });
    await ui.see(/letters, digits/, ui.dialog);
    await ui.submit({ Name: "node-d" }, "The member is added.");
    await ui.see("Learner", member(ui, "node-d"));
    await ui.see("Down", member(ui, "node-d"));
    await ui.page.setViewportSize({ width: 360, height: 700 });
    assert.equal(await ui.page.evaluate(() => document.documentElement.scrollWidth), 360);
    await ui.press("Remove", member(ui, "node-d"));
    await ui.see("That leaves 3 voters", ui.dialog);
    await ui.submit({}, "The member is removed.");
    await ui.see("node-d", ui.main, false);
  },
  onCluster,
);

scenario(
  "any user sees members go down, and why a minority serves nobody",
  async (ui, cluster) => {
    ui.expectFailure("503");
    await cluster.api("PUT", "users/watcher", { password: "secret", tags: "management" });
    await ui.logIn("watcher", "secret");
    await ui.visit("cluster");
    await ui.see("3 of 3");
    assert.equal(await ui.main.getByRole("button").count(), 0);

    await cluster.others[0].kill();
    await ui.see("Down", member(ui, "node-b"));
    await ui.see("If one more voter goes down");
    await cluster.others[1].kill();
    await ui.see(/only 1 of the 3 voters/, ui.main.getByRole("alert"));
    await ui.see(/^Live/);
  },
  { ...onCluster, anonymous: true },
);
