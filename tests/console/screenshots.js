// node screenshots.js DIR: every page, empty and busy, wide and narrow, light and dark.
// node screenshots.js --readme: docs/images/console.png, after two minutes of traffic.

import { setTimeout } from "node:timers/promises";
import { Cluster } from "./cluster.js";
import { Broker, launchBrowser, Visitor } from "./harness.js";
import { startPeer } from "./peer.js";
import { buildShop, linkShop, LISTS } from "./scene.js";

const SIZES = { wide: { width: 1280, height: 800 }, narrow: { width: 375, height: 700 } };

async function traffic({ burst }, seconds) {
  for (let tick = 0; tick < 4 * seconds; tick++) {
    await burst(Math.round(14 + 8 * Math.sin(tick / 35) + 3 * Math.sin(tick / 9)));
    await burst(6, "us.paid");
    await burst(Math.round(5 + 5 * Math.cos(tick / 50)), "eu.new");
    await setTimeout(250);
  }
}

async function shootAsItIs(ui, prefix, name, fullPage) {
  for (const [size, viewport] of Object.entries(SIZES)) {
    await ui.page.setViewportSize(viewport);
    for (const colorScheme of ["light", "dark"]) {
      await ui.page.emulateMedia({ colorScheme });
      await ui.page.screenshot({ path: `${prefix}-${size}-${colorScheme}-${name}.png`, fullPage });
    }
  }
}

async function shoot(ui, prefix, addresses) {
  for (const [index, address] of addresses.entries()) {
    await ui.visit(address);
    const name = `${String(index).padStart(2, "0")}-${address.split(/\W/)[0] || "overview"}`;
    await shootAsItIs(ui, prefix, name, true);
  }
}

/** The dialogs that act on chosen messages. */
async function shootMessageDialogs(ui, prefix) {
  await ui.visit("queues/%2F/invoices.dead/messages");
  const first = ui.main.getByRole("article").first();
  await first.getByRole("checkbox").check();
  await ui.see("1 chosen");
  await shootAsItIs(ui, prefix, "chosen");
  for (const [verb, ready, values] of [
    ["Send back chosen", "This sends back"],
    ["Move chosen", "This moves", { "To queue": "emails" }],
    ["Download chosen", "of bodies"],
    ["Delete chosen", "This deletes"],
    ["Edit", "is deleted from", { "Delete the original": true }],
  ]) {
    await ui.press(verb, verb === "Edit" ? first : ui.main);
    if (values) await ui.submit(values);
    await ui.see(ready, ui.dialog);
    await shootAsItIs(ui, prefix, verb.split(" ")[0].toLowerCase());
    await ui.press("Cancel", ui.dialog);
  }
}

async function shootLinks(ui, broker, shop, prefix) {
  const peer = await startPeer();
  try {
    const pages = await linkShop(broker, peer);
    await traffic(shop, 6);
    await shoot(ui, prefix, pages);
    for (const [address, verb, ready] of [
      ["links", "Add shovel", "Take from"],
      ["links", "Add upstream", "Password"],
      ["links/%2F/west/upstream", "Add policy", "Pattern"],
      ["links/%2F/returns/shovel", "Resume", "It was imported"],
      ["links/%2F/east/upstream", "Delete", "durable queue"],
    ]) {
      await ui.visit(address);
      await ui.press(verb);
      await ui.see(ready, ui.dialog);
      await shootAsItIs(ui, prefix, verb.toLowerCase().replace(" ", "-"));
      await ui.press("Cancel", ui.dialog);
    }
  } finally {
    await peer.stop();
  }
}

async function shootCluster(browser, prefix) {
  const cluster = await Cluster.start();
  try {
    const ui = await Visitor.open(browser, cluster);
    await ui.logIn();
    await shoot(ui, `${prefix}-3-up`, ["cluster"]);
    for (const [index, node] of cluster.others.entries()) {
      await node.kill();
      await ui.see(`${2 - index} of 3`);
      await shoot(ui, `${prefix}-${2 - index}-up`, ["cluster"]);
    }
  } finally {
    await cluster.stop();
  }
}

const [, , target] = process.argv;
if (!target) throw new Error("name a directory, or --readme");
const [browser, broker] = await Promise.all([launchBrowser(), Broker.start()]);
try {
  const ui = await Visitor.open(browser, broker, { viewport: SIZES.wide });
  await ui.logIn();
  if (target === "--readme") {
    await traffic(await buildShop(broker, { withOddNames: false }), 120);
    await ui.visit("");
    await ui.page.screenshot({ path: `${import.meta.dirname}/../../docs/images/console.png` });
  } else {
    await shoot(ui, `${target}/empty`, [...LISTS, "cluster"]);
    await shootCluster(browser, `${target}/cluster`);
    const shop = await buildShop(broker, { withOddNames: true });
    await traffic(shop, 15);
    await shoot(ui, `${target}/busy`, [...LISTS, ...shop.pages]);
    await shootMessageDialogs(ui, `${target}/dialog`);
    await shootLinks(ui, broker, shop, `${target}/linked`);
  }
} finally {
  await Promise.all([browser.close(), broker.stop()]);
}
