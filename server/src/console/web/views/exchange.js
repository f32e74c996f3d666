// One exchange: its bindings, its delayed messages, and what can be done to it.

import { exchangeId, path, request } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, plural, rate } from "../format.js";
import { linksAt, readLinks } from "../links.js";
import { goToList, href } from "../location.js";
import * as loss from "../loss.js";
import { button, card, empty, exchangeLabel, facts, heading, link } from "../widgets.js";
import { quoted, quotedList, section, settings, tabs, tiles } from "../widgets.js";
import { addBinding, bindingTable } from "./bindings.js";
import { keysTile } from "./deduplication.js";
import { discardSection } from "./discards.js";
import { alternateOf, DELAYED, exchangeFeatures } from "./exchanges.js";
import { ofFederation } from "./link-controls.js";
import { linkSection } from "./link-status.js";
import { browse } from "./messages.js";
import { publish } from "./publish.js";

/** @import { Effect } from "../dialog.js" */
/** @import { Page } from "../page.js" */
/** @import { Binding, Exchange, Link } from "../types.js" */

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} id
 */
export async function exchangeDetail(page, vhost, id) {
  const target = path("exchanges", vhost, id);
  if (id === exchangeId("")) {
    const text = "It sends each message to the queue whose name is the routing key.";
    const [exchange, links] = await Promise.all([page.get(target), readLinks(page)]);
    return [
      exchangeHeading(exchange),
      empty(text),
      linkSection(linksAt(links, "exchange", exchange)),
    ];
  }
  /** @type {[Exchange, Binding[], Binding[], Link[]]} */
  const [exchange, outgoing, incoming, links] = await Promise.all([
    page.get(target),
    page.get(`${target}/bindings/source`),
    page.get(`${target}/bindings/destination`),
    readLinks(page),
  ]);
  const features = exchangeFeatures(exchange, (await page.broker()).in_memory);
  const all = href(["bindings"], { vhost, q: id });
  const bind = button("Add binding", () => addBinding([vhost], { vhost, source: id }));
  return [
    exchangeHeading(exchange),
    tiles([
      ["In", rate(exchange.message_stats?.publish_in_details)],
      ["Bindings", count(outgoing.length)],
      exchange.type === DELAYED && ["Delayed", count(exchange.messages_delayed)],
      keysTile(exchange),
    ]),
    discardSection(exchange),
    section("Bindings", bindingTable(outgoing, "From", all), bind),
    incoming.length > 0 && section("Fed by", bindingTable(incoming, "To", all)),
    linkSection(linksAt(links, "exchange", exchange)),
    section(
      "Settings",
      card(facts([["Type", [`${exchange.type} `, features]], ...settings(exchange)])),
    ),
  ];
}

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} id
 */
export async function delayedMessages(page, vhost, id) {
  const target = path("exchanges", vhost, id);
  return [
    exchangeHeading(await page.get(target)),
    await browse(page, { kind: "delayed", vhost, name: id }),
  ];
}

/** @param {Exchange} exchange */
function exchangeHeading(exchange) {
  const { vhost, name } = exchange;
  const trace = href(["routes"], { vhost, exchange: exchangeId(name) });
  const actions = [
    !exchange.internal && button("Publish", () => publish(vhost, name)),
    h("a", { class: "button", href: trace }, "Trace a route"),
    !exchangeId(name).startsWith("amq.") && button("Delete", () => remove(exchange), "danger"),
  ];
  return [
    heading(exchangeLabel(name), actions, ["Exchange in ", link(["vhosts", vhost])]),
    exchange.type === DELAYED &&
      tabs([
        ["Status", ["exchanges", vhost, name]],
        [`Delayed (${count(exchange.messages_delayed)})`, ["exchanges", vhost, name, "delayed"]],
      ]),
  ];
}

/**
 * What goes with an exchange, and the exchanges that are left without their alternate.
 * @param {string} vhost
 * @param {string} name
 * @returns {Promise<Effect>}
 */
async function deletion(vhost, name) {
  /** @type {[Effect, Effect, Exchange[], Binding[]]} */
  const [lost, federation, exchanges, bindings] = await Promise.all([
    loss.ofExchange(vhost, name),
    ofFederation(vhost, name),
    request(
      "GET",
      `${path("exchanges", vhost)}?columns=name,arguments,effective_policy_definition`,
    ),
    request("GET", `${path("exchanges", vhost, name, "bindings", "source")}?columns=source`),
  ]);
  const senders = exchanges.filter((exchange) => alternateOf(exchange) === name);
  const sentences = [
    bindings.length > 0 && `It has now ${plural(bindings.length, "binding")}.`,
    ...lost.sentences,
    ...federation.sentences,
    senders.length > 0 && [
      "What matches no binding of ",
      quotedList(senders),
      " will be unroutable.",
    ],
  ];
  return { ...lost, warns: lost.warns || federation.warns || senders.length > 0, sentences };
}

/** @param {Exchange} exchange */
function remove({ vhost, name }) {
  ask({
    title: "Delete this exchange?",
    text: [quoted(name), " in ", quoted(vhost), " goes for good, with its bindings."],
    loss: () => deletion(vhost, name),
    verb: "Delete",
    destroys: true,
    async run() {
      await request("DELETE", path("exchanges", vhost, name));
      goToList("exchanges");
      return "The exchange is deleted.";
    },
  });
}
