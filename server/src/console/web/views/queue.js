// One queue: its state, its messages, and what can be done to it.

import { path, request } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { linksOfQueue, readLinks } from "../links.js";
import { goToList, href } from "../location.js";
import * as loss from "../loss.js";
import { readSlice, total } from "../search.js";
import { badge, button, card, facts, heading, link, quoted } from "../widgets.js";
import { section, settings, tabs, tiles } from "../widgets.js";
import { addBinding, bindingTable } from "./bindings.js";
import { consumerTable } from "./consumers.js";
import { keysTile } from "./deduplication.js";
import { diagnosisNote } from "./diagnosis.js";
import { discardSection } from "./discards.js";
import { historySection } from "./history.js";
import { linkSection } from "./link-status.js";
import { browse } from "./messages.js";
import { sessionLink, sessionOfQueue } from "./mqtt.js";
import { publish } from "./publish.js";
import { isStream, queueFeatures } from "./queues.js";
import { move } from "./removal.js";
import { browseStream, retention, streamTiles } from "./stream.js";

/** @import { Page } from "../page.js" */
/** @import { Source } from "../search.js" */
/** @import { Binding, Diagnosis, Link, Queue, State } from "../types.js" */
/** @import { Entries } from "../widgets.js" */

const SMALL = { messages: 10_000, bytes: 8 * 1024 * 1024 };
const RECOUNT_MS = 10_000;

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} name
 */
export async function queueDetail(page, vhost, name) {
  const target = path("queues", vhost, name);
  /** @type {[Queue, Diagnosis, Binding[], HTMLElement, Link[]]} */
  const [queue, diagnosis, bindings, history, all] = await Promise.all([
    page.get(`${target}?connections=true`),
    page.get(`${target}/diagnosis`),
    page.get(`${target}/bindings`),
    historySection(page, target),
    readLinks(page),
  ]);
  const links = linksOfQueue(all, queue, bindings);
  const bind = () => addBinding([vhost], { vhost, destination: name, destination_type: "queue" });
  const among = (/** @type {string} */ list) => href([list], { vhost, q: name });
  return [
    await queueHeading(page, queue),
    diagnosisNote(diagnosis, !isStream(queue), links),
    tiles([
      ...(isStream(queue)
        ? streamTiles(queue)
        : queueTiles(queue, await countExpired(page, queue))),
      ["Consumers", count(queue.consumers)],
      keysTile(queue),
    ]),
    history,
    discardSection(queue),
    section("Consumers", consumerTable(queue.consumer_details, "Queue", among("consumers"))),
    linkSection(links),
    section(
      "Bindings",
      bindingTable(bindings, "To", among("bindings")),
      button("Add binding", bind),
    ),
    section(
      "Settings",
      card(
        facts([
          ["Type", [`${queue.type} `, queueFeatures(queue, (await page.broker()).in_memory)]],
          isStream(queue) && ["Retention", retention(queue)],
          ...settings(queue),
        ]),
      ),
    ),
  ];
}

/**
 * @param {Queue} queue
 * @returns {Source}
 */
const sourceOf = (queue) => ({
  kind: isStream(queue) ? "stream" : "queue",
  vhost: queue.vhost,
  name: queue.name,
});

/**
 * The broker counts expired messages as ready until they reach the head, and only a search tells
 * them apart. That is done for a small queue, and not at each refresh.
 * @param {Page} page
 * @param {Queue} queue
 */
async function countExpired(page, queue) {
  const { messages, messages_ready, message_bytes_ready = 0 } = queue;
  const isSmall = messages <= SMALL.messages && message_bytes_ready <= SMALL.bytes;
  if (!messages_ready || !isSmall || isStream(queue)) return 0;
  const { value } = await page.snapshot(`expired ${Math.floor(Date.now() / RECOUNT_MS)}`, () =>
    readSlice(sourceOf(queue), { filter: { states: ["expired"] }, count: 0 }).then(
      ({ groups }) => total(groups),
      // The user may lack the right to read it.
      () => 0,
    ),
  );
  return Math.min(value, messages_ready);
}

/**
 * @param {Queue} queue
 * @param {number} expired
 * @returns {Entries}
 */
function queueTiles(queue, expired) {
  /** @type {(label: string, state: State, number?: number) => Entries[number]} */
  const tile = (label, state, number) => {
    const address = href(["queues", queue.vhost, queue.name, "messages"], { state });
    return !!number && [label, h("a", { href: address }, count(number))];
  };
  return [
    ["Ready", count(queue.messages_ready - expired)],
    tile("Expired", "expired", expired),
    ["Unacked", count(queue.messages_awaiting_ack)],
    tile("In back-off", "back_off", queue.messages_in_back_off),
    tile("Held dead letters", "held", queue.messages_dlx),
    ["Size of ready", bytes(queue.message_bytes_ready ?? 0)],
  ];
}

/** @param {Queue} queue an exclusive one */
function owner({ owner_pid_details: connection }) {
  if (!connection) return "a connection that you may not see";
  return link(["connections", connection.name], connection.user_provided_name || connection.name);
}

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} name
 */
export async function queueMessages(page, vhost, name) {
  /** @type {Queue} */
  const queue = await page.get(path("queues", vhost, name));
  const source = sourceOf(queue);
  const byOffset = isStream(queue) ? () => browseStream(page, source, queue) : undefined;
  return [await queueHeading(page, queue), await browse(page, source, byOffset)];
}

/**
 * @param {Page} page
 * @param {Queue} queue
 */
async function queueHeading(page, queue) {
  const session = await sessionOfQueue(page, queue);
  const { vhost, name } = queue;
  const isPaused = queue.state === "paused";
  const actions = [
    button("Publish", () => publish(vhost, "", name)),
    isPaused
      ? button("Resume", () => resume(queue), "primary")
      : button("Pause", () => pause(queue)),
    !isStream(queue) && [
      button("Move", () => move(sourceOf(queue), {})),
      button("Purge", () => purge(queue), "danger"),
    ],
    button("Delete", () => remove(queue), "danger"),
  ];
  return [
    heading(name, actions, [
      isStream(queue) ? "Stream in " : "Queue in ",
      link(["vhosts", vhost]),
      session
        ? [", of the MQTT session ", sessionLink(session)]
        : queue.exclusive && [", exclusive to ", owner(queue)],
      isPaused && [" ", badge("paused", "warn")],
    ]),
    tabs([
      ["Status", ["queues", vhost, name]],
      [`Messages (${count(queue.messages)})`, ["queues", vhost, name, "messages"]],
    ]),
  ];
}

/** @param {Queue} queue */
function pause({ vhost, name }) {
  ask({
    title: "Pause deliveries?",
    text: [
      quoted(name),
      " delivers nothing until someone resumes it. It still takes messages, and its limits on time and length still apply.",
    ],
    verb: "Pause",
    async run() {
      await request("PUT", path("queues", vhost, name, "pause"));
      return "Deliveries are paused.";
    },
  });
}

/** @param {Queue} queue */
function resume({ vhost, name }) {
  ask({
    title: "Resume deliveries?",
    text: ["The consumers of ", quoted(name), " get messages again at once."],
    verb: "Resume",
    async run() {
      await request("PUT", path("queues", vhost, name, "resume"));
      return "Deliveries are resumed.";
    },
  });
}

/** @param {Queue} queue */
function purge({ vhost, name }) {
  ask({
    title: "Purge this queue?",
    text: [
      "All in ",
      quoted(name),
      " in the vhost ",
      quoted(vhost),
      " is lost, except what consumers hold unacked.",
    ],
    loss: () => loss.ofPurge(vhost, name),
    verb: "Purge",
    destroys: true,
    async run() {
      await request("DELETE", path("queues", vhost, name, "contents"));
      return "The queue is purged.";
    },
  });
}

/** @param {Queue} queue */
function remove({ vhost, name }) {
  ask({
    title: "Delete this queue?",
    text: [
      quoted(name),
      " in the vhost ",
      quoted(vhost),
      " goes for good, with its bindings and messages.",
    ],
    loss: () => loss.ofQueue(vhost, name),
    verb: "Delete",
    destroys: true,
    async run() {
      await request("DELETE", path("queues", vhost, name));
      goToList("queues");
      return "The queue is deleted.";
    },
  });
}
