// The console while a cluster loses its leader in the middle of a change. The tab is at node-a.

import assert from "node:assert/strict";
import { Cluster } from "../cluster.js";
import { scenario, send } from "../harness.js";

const onCluster = { start: Cluster.start };

/** Opens the page of a queue that holds the numbers below `length`, and returns those. */
async function prepare(ui, cluster, leader, length) {
  ui.expectFailure("503");
  await cluster.handOverTo(leader);
  const channel = await cluster.channel();
  for (const queue of ["from", "to"]) await channel.assertQueue(queue);
  const sent = Array.from({ length }, (_, index) => String(index));
  await send(channel, "", "from", sent, { persistent: true });
  await ui.visit("queues/%2F/from");
  return sent;
}

/** Runs `fault` just before the browser sends its nth request to `target`. */
function before(ui, target, nth, fault) {
  let requests = 0;
  return ui.page.route(target, async (route) => {
    if (++requests === nth) await fault();
    await route.continue();
  });
}

const depth = async (cluster, queue) => (await cluster.get("queues", "/", queue)).messages;

async function move(ui) {
  await ui.press("Move");
  await ui.submit({ "To queue": "to" });
  await ui.see("This moves", ui.dialog);
  await ui.submit({});
}

scenario(
  "a move that a failover cuts in two says how far it got",
  async (ui, cluster) => {
    const sent = await prepare(ui, cluster, "node-b", 6000);
    await before(ui, "**/move", 2, () => cluster.others[0].kill());
    // The next leader refuses to go on from a search that the lost one has answered.
    ui.expectFailure("412.*/move");
    await move(ui);
    const told = await ui.page.getByText(/Moved [\d,]+ messages/).textContent();
    const moved = Number(/[\d,]+/.exec(told)[0].replace(",", ""));
    if (await ui.dialog.count()) await ui.press("Close", ui.dialog);

    await ui.visit("cluster");
    await ui.see("2 of 3");
    assert.deepEqual(
      [await depth(cluster, "to"), await depth(cluster, "from")],
      [moved, 6000 - moved],
    );
    if (moved < sent.length) {
      await ui.visit("queues/%2F/from");
      await move(ui);
      await ui.see(/^Moved/, ui.page.getByRole("status"));
    }
    const [channel, arrived] = [await cluster.channel(), []];
    await new Promise((resolve) => {
      const take = ({ content }) => arrived.push(String(content)) === sent.length && resolve();
      channel.consume("to", take, { noAck: true });
    });
    assert.deepEqual(arrived, sent);
  },
  onCluster,
);

scenario(
  "a purge at a leader that is cut off is called unknown",
  async (ui, cluster) => {
    await prepare(ui, cluster, "node-a", 50);
    const signal = (name) => cluster.others.forEach((node) => node.process.kill(name));
    await before(ui, "**/contents", 1, () => signal("SIGSTOP"));
    await ui.press("Purge");
    await ui.see("now 50 messages", ui.dialog);
    await ui.submit({});
    await ui.see("outcome is unknown", ui.dialog.getByRole("alert"));
    await ui.see("Not live");

    // Whether the purge stands depends on who wins the election. The open dialog finds out.
    signal("SIGCONT");
    await ui.see(/^Live/);
    await ui.see(`now ${await depth(cluster, "from")} messages`, ui.dialog);
    await ui.submit({}, "purged");
    assert.equal(await depth(cluster, "from"), 0);
  },
  onCluster,
);
