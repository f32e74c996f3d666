// The messages that a change would destroy, read afresh for the dialog that asks about it.

import { path, request } from "./api.js";
import { count, plural } from "./format.js";
import { code, quoted } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Binding, Connection, Consumer, DeadLetterSource, Exchange, MqttSession, Queue } from "./types.js" */

/** @typedef {import("./dialog.js").Effect} Loss */

/** @typedef {[label: string, count: (queue: Queue) => number]} Kind */

/** @type {Kind[]} */
const WAITING = [
  ["ready", (queue) => queue.messages_ready],
  ["in back-off", (queue) => queue.messages_in_back_off ?? 0],
  ["held as dead letters", (queue) => queue.messages_dlx ?? 0],
];
/** @type {Kind[]} */
const ALL = [...WAITING, ["unacked", (queue) => queue.messages_awaiting_ack]];
const QUEUE_COLUMNS =
  "vhost,name,auto_delete,owner_pid_details,messages_awaiting_ack,messages_ready,messages_in_back_off,messages_dlx";
const MOST_SENTENCES = 6;

/** @param {string} target */
const get = (target) => request("GET", target);

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** @param {Loss[]} losses */
function combine(losses) {
  const sentences = losses.flatMap((loss) => loss.sentences);
  const messages = sum(losses.map((loss) => loss.messages));
  const more = sentences.splice(MOST_SENTENCES).length;
  if (more) sentences.push(`And ${count(more)} more, with ${plural(messages, "message")} in all.`);
  return { messages, warns: losses.some((loss) => loss.warns), sentences };
}

/**
 * @param {Child} start
 * @param {Queue[]} queues
 * @param {Kind[]} kinds
 * @returns {Loss}
 */
function ofQueues(start, queues, kinds, delayed = 0) {
  const parts = kinds
    .map(([label, count]) => ({ label, number: sum(queues.map(count)) }))
    .concat({ label: "delayed", number: delayed })
    .filter(({ number }) => number);
  const messages = sum(parts.map(({ number }) => number));
  const detail = parts.map(({ label, number }) => `${count(number)} ${label}`).join(", ");
  const end = parts.some(({ label }) => label !== "ready") ? ` (${detail}).` : ".";
  return { messages, sentences: [[start, plural(messages, "message"), end]] };
}

/**
 * The auto-delete exchanges that go when these bindings do, and then those that go with them.
 * @param {string} vhost
 * @param {(binding: Binding) => boolean} isRemoved
 * @returns {Promise<Loss>}
 */
export async function ofUnbinding(vhost, isRemoved) {
  /** @type {[Exchange[], Binding[]]} */
  const [exchanges, bindings] = await Promise.all([
    get(`${path("exchanges", vhost)}?columns=name,auto_delete,messages_delayed`),
    get(path("bindings", vhost)),
  ]);
  const bySource = Map.groupBy(bindings, ({ source }) => source);
  /** @type {Set<string>} */
  const gone = new Set();
  /** @param {Binding} binding */
  const goes = (binding) =>
    isRemoved(binding) ||
    (binding.destination_type === "exchange" && gone.has(binding.destination));
  /** @param {Exchange} exchange */
  const losesAll = ({ name }) => !gone.has(name) && bySource.get(name)?.every(goes);
  /** @type {Loss[]} */
  const losses = [];
  for (let next; (next = exchanges.find((one) => one.auto_delete && losesAll(one)));) {
    gone.add(next.name);
    const messages = next.messages_delayed ?? 0;
    const end = messages ? `, with ${plural(messages, "delayed message")}.` : ".";
    const sentence = ["The auto-delete exchange ", quoted(next.name), ` is deleted too${end}`];
    losses.push({ messages, sentences: [sentence] });
  }
  for (const { name, messages_delayed: messages } of exchanges.filter(losesAll)) {
    if (!messages) continue;
    const end = ` is left with no binding for its ${plural(messages, "delayed message")}.`;
    losses.push({ messages, sentences: [[quoted(name), end]] });
  }
  return combine(losses.sort((a, b) => b.messages - a.messages));
}

/**
 * @param {string} vhost
 * @param {string} type
 * @param {string[]} names
 */
const ofDestinations = (vhost, type, names) =>
  ofUnbinding(vhost, (one) => one.destination_type === type && names.includes(one.destination));

/**
 * @param {string} vhost
 * @param {string} name
 */
export async function ofPurge(vhost, name) {
  return ofQueues("It has now ", [await get(path("queues", vhost, name))], WAITING);
}

/**
 * @param {string} vhost
 * @param {string} name
 */
export async function ofQueue(vhost, name) {
  /** @type {[Queue, Loss, DeadLetterSource[]]} */
  const [queue, exchanges, sources] = await Promise.all([
    get(path("queues", vhost, name)),
    ofDestinations(vhost, "queue", [name]),
    get(path("queues", vhost, name, "dead-letter-sources")),
  ]);
  const start = `It has now ${plural(queue.consumers, "consumer")} and `;
  const others = sources.filter((source) => source.queue !== name);
  return combine([ofQueues(start, [queue], ALL), exchanges, ...others.map(ofDeadLetters)]);
}

/**
 * @param {Omit<DeadLetterSource, "exchange">} source a queue whose dead letters lose a destination
 * @returns {Loss}
 */
function ofDeadLetters({ queue, is_only_route, at_least_once }) {
  const fate = at_least_once ? "pile up in it" : "be dropped";
  const end = is_only_route
    ? `, and nowhere else, so they will ${fate}.`
    : `. Those that reach no other queue will ${fate}.`;
  const sentence = [quoted(queue), ` sends its dead letters here${end}`];
  return { messages: 0, warns: true, sentences: [sentence] };
}

/**
 * @param {string} vhost
 * @param {string} name
 */
export async function ofExchange(vhost, name) {
  /** @type {[Exchange, Loss, Queue[]]} */
  const [{ messages_delayed: messages = 0 }, others, queues] = await Promise.all([
    get(path("exchanges", vhost, name)),
    ofDestinations(vhost, "exchange", [name]),
    get(`${path("queues", vhost)}?columns=name,terms`),
  ]);
  const sentences = messages ? [`It has now ${plural(messages, "delayed message")}.`] : [];
  const sources = queues
    .filter(({ terms }) => terms.dead_letter_exchange === name)
    .map(({ name, terms }) => ofDeadLetters({ ...terms, queue: name, is_only_route: true }));
  return combine([{ messages, sentences }, others, ...sources]);
}

/** @param {string} vhost */
export async function ofVhost(vhost) {
  /** @type {[Queue[], Exchange[]]} */
  const [queues, exchanges] = await Promise.all([
    get(`${path("queues", vhost)}?columns=${QUEUE_COLUMNS}`),
    get(`${path("exchanges", vhost)}?columns=messages_delayed`),
  ]);
  const delayed = sum(exchanges.map((exchange) => exchange.messages_delayed ?? 0));
  return ofQueues(`It has now ${plural(queues.length, "queue")} and `, queues, ALL, delayed);
}

/**
 * @param {MqttSession} session
 * @returns {Loss}
 */
export function ofSession({ subscriptions, ready_messages, unacked_messages, connected, will }) {
  const messages = ready_messages + unacked_messages;
  const end = unacked_messages ? ` (${count(unacked_messages)} unacked).` : ".";
  /** @type {Loss["sentences"]} */
  const sentences = [
    `This discards ${plural(subscriptions.length, "subscription")} and ${plural(messages, "message")}${end}`,
  ];
  if (connected) sentences.push("Its connection is closed.");
  if (will !== null) sentences.push(["Its will is published to ", code(will), "."]);
  return { messages, sentences };
}

/**
 * The exclusive queues of the connections that would close, and the auto-delete queues that have
 * no other consumer.
 * @param {(connection: Connection) => boolean} closes
 */
export async function ofConnections(closes) {
  /** @type {[Connection[], Queue[], Consumer[]]} */
  const [connections, queues, consumers] = await Promise.all([
    get("connections?columns=name,user,vhost"),
    get(`queues?columns=${QUEUE_COLUMNS},consumers`),
    get("consumers?columns=queue,channel_details"),
  ]);
  const closing = new Set(connections.filter(closes).map(({ name }) => name));
  /** @param {{ vhost: string, name: string }} queue */
  const id = ({ vhost, name }) => JSON.stringify([vhost, name]);
  const leaving = Map.groupBy(
    consumers.filter((one) => closing.has(one.channel_details.connection_name)),
    ({ queue }) => id(queue),
  );
  const going = queues.filter(
    (queue) =>
      closing.has(queue.owner_pid_details?.name ?? "") ||
      (queue.auto_delete && leaving.get(id(queue))?.length === queue.consumers),
  );
  if (!going.length) return combine([]);
  const start = `This deletes ${plural(going.length, "exclusive or auto-delete queue")}, with `;
  const exchanges = [...Map.groupBy(going, ({ vhost }) => vhost)].map(([vhost, own]) =>
    ofDestinations(
      vhost,
      "queue",
      own.map(({ name }) => name),
    ),
  );
  return combine([ofQueues(start, going, ALL), ...(await Promise.all(exchanges))]);
}
