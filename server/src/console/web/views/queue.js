// One queue: its state, its messages, and what can be done to it.

import { path, request } from "../api.js";
import { ask } from "../dialog.js";
import { integer, text } from "../fields.js";
import { bytes, count, plural } from "../format.js";
import { goToList, href, setQuery } from "../location.js";
import * as loss from "../loss.js";
import { badge, button, card, facts, heading, link, quoted } from "../widgets.js";
import { section, settings, tabs, tiles } from "../widgets.js";
import { addBinding, bindingTable } from "./bindings.js";
import { consumerTable } from "./consumers.js";
import { keysTile } from "./deduplication.js";
import { diagnosisNote } from "./diagnosis.js";
import { discardSection } from "./discards.js";
import { historySection } from "./history.js";
import { browse, deaths } from "./messages.js";
import { publish } from "./publish.js";
import { isStream, queueFeatures } from "./queues.js";
import { browseStream, retention, streamTiles } from "./stream.js";

/** @import { Page } from "../page.js" */
/** @import { Binding, Diagnosis, Queue } from "../types.js" */
/** @import { Entries } from "../widgets.js" */

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} name
 */
export async function queueDetail(page, vhost, name) {
  const target = path("queues", vhost, name);
  /** @type {[Queue, Diagnosis, Binding[], HTMLElement]} */
  const [queue, diagnosis, bindings, history] = await Promise.all([
    page.get(target),
    page.get(`${target}/diagnosis`),
    page.get(`${target}/bindings`),
    historySection(page, target),
  ]);
  const bind = () => addBinding([vhost], { vhost, destination: name, destination_type: "queue" });
  const among = (/** @type {string} */ list) => href([list], { vhost, q: name });
  return [
    queueHeading(queue),
    diagnosisNote(diagnosis, !isStream(queue)),
    tiles([
      ...(isStream(queue) ? streamTiles(queue) : queueTiles(queue)),
      ["Consumers", count(queue.consumers)],
      keysTile(queue),
    ]),
    history,
    discardSection(queue),
    section("Consumers", consumerTable(queue.consumer_details, "Queue", among("consumers"))),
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
 * @returns {Entries}
 */
const queueTiles = (queue) => [
  ["Ready", count(queue.messages_ready)],
  ["Unacked", count(queue.messages_unacknowledged)],
  !!queue.messages_in_back_off && ["In back-off", count(queue.messages_in_back_off)],
  !!queue.messages_dlx && ["Held dead letters", count(queue.messages_dlx)],
  ["Size of ready", bytes(queue.message_bytes_ready ?? 0)],
];

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} name
 */
export async function queueMessages(page, vhost, name) {
  const target = path("queues", vhost, name);
  /** @type {Queue} */
  const queue = await page.get(target);
  if (isStream(queue)) {
    return [queueHeading(queue), await browseStream(page, queue, `${target}/messages`)];
  }
  const unacked = queue.messages_unacknowledged;
  return [
    queueHeading(queue),
    await browse(page, {
      vhost,
      target: `${target}/messages`,
      none: `No messages are ready.${unacked ? ` The ${count(unacked)} unacked cannot be shown.` : ""}`,
      actions: (messages) =>
        messages.some((message) => deaths(message).length) &&
        button("Send back", () => revive(queue), "primary"),
    }),
  ];
}

/**
 * How many can be looked at and moved.
 * @param {Queue} queue
 */
const visible = ({ messages_ready, messages_dlx = 0 }) => messages_ready + messages_dlx;

/** @param {Queue} queue */
function queueHeading(queue) {
  const { vhost, name } = queue;
  const isPaused = queue.state === "paused";
  const actions = [
    button("Publish", () => publish(vhost, "", name)),
    isPaused
      ? button("Resume", () => resume(queue), "primary")
      : button("Pause", () => pause(queue)),
    !isStream(queue) && [
      button("Move", () => move(queue)),
      button("Purge", () => purge(queue), "danger"),
    ],
    button("Delete", () => remove(queue), "danger"),
  ];
  return [
    heading(name, actions, [
      isStream(queue) ? "Stream in " : "Queue in ",
      link(["vhosts", vhost]),
      isPaused && [" ", badge("paused", "warn")],
    ]),
    tabs([
      ["Status", ["queues", vhost, name]],
      [`Messages (${count(visible(queue))})`, ["queues", vhost, name, "messages"]],
    ]),
  ];
}

/** @param {Queue} queue */
function pause({ vhost, name }) {
  ask({
    title: "Pause deliveries?",
    text: [
      quoted(name),
      " delivers nothing until it is resumed, even after a restart. It still takes messages, and its limits on time and length still apply.",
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

const howMany = () => integer("How many", { min: 1, placeholder: "all that are ready" });

/**
 * @param {Queue} queue
 * @param {"move" | "revive"} action
 * @param {{ count: number | undefined, to?: string }} body
 * @param {string} verb
 */
async function transfer({ vhost, name }, action, body, verb) {
  const { moved } = await request("POST", path("queues", vhost, name, action), body);
  const left = visible(await request("GET", path("queues", vhost, name)));
  setQuery({ skip: 0 });
  const done = `${verb} ${plural(moved, "message")}.`;
  if (moved === body.count || !left) return done;
  return `${done} ${count(left)} remain: they came later, or the first of them was not taken.`;
}

/** @param {Queue} queue */
function move(queue) {
  const [to, limit] = [text("To queue", { required: true }), howMany()];
  ask({
    title: "Move messages",
    text: ["Takes messages from the front of ", quoted(queue.name), " to another queue."],
    fields: [to, limit],
    verb: "Move",
    run: () => transfer(queue, "move", { to: to.value(), count: limit.value() }, "Moved"),
  });
}

/** @param {Queue} queue */
function revive(queue) {
  const limit = howMany();
  ask({
    title: "Send dead letters back",
    text: [
      "From the front of ",
      quoted(queue.name),
      ", each goes to the queue where it last died.",
    ],
    fields: [limit],
    verb: "Send back",
    run: () => transfer(queue, "revive", { count: limit.value() }, "Sent back"),
  });
}

/** @param {Queue} queue */
function purge({ vhost, name }) {
  ask({
    title: "Purge this queue?",
    text: ["All in ", quoted(name), " is lost, except what consumers hold unacked."],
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
    text: [quoted(name), " goes for good, with its bindings and messages."],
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
