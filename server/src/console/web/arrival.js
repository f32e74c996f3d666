// What would become of messages in the queues that they are about to enter, read afresh.

import { ApiError, path, request } from "./api.js";
import { count, duration, plural } from "./format.js";
import { exchangeLabel, quoted } from "./widgets.js";

/** @import { Effect } from "./dialog.js" */
/** @import { Child } from "./dom.js" */
/** @import { Overview, Queue } from "./types.js" */

/** For more queues than this, the vhost's list is read. */
const MOST_READS = 8;
const MOST_SENTENCES = 8;
const COLUMNS =
  "name,type,state,durable,exclusive,auto_delete,consumers,messages_ready,message_bytes_ready,terms,full";

/** @returns {Promise<Overview["leveret"]>} */
export const readBroker = async () => (await request("GET", "overview?columns=leveret")).leveret;

/**
 * Those of these queues that exist.
 * @param {string} vhost
 * @param {string[]} names
 * @returns {Promise<Queue[]>}
 */
async function readQueues(vhost, names) {
  if (names.length > MOST_READS) {
    const wanted = new Set(names);
    /** @type {Queue[]} */
    const all = await request("GET", `${path("queues", vhost)}?columns=${COLUMNS}`);
    return all.filter(({ name }) => wanted.has(name));
  }
  const reads = names.map((name) =>
    request("GET", `${path("queues", vhost, name)}?columns=${COLUMNS}`).catch((error) => {
      if (!(error instanceof ApiError) || error.status !== 404) throw error;
    }),
  );
  return (await Promise.all(reads)).filter(Boolean);
}

/**
 * What a queue does with a message that expires.
 * @param {Queue} queue
 */
const fate = ({ terms: { dead_letter_exchange: exchange } }) =>
  exchange === null ? "dropped" : ["dead-lettered to ", quoted(exchangeLabel(exchange))];

/**
 * How many more messages of a size a queue takes from an operator, who never pushes any out.
 * @param {Queue} queue
 * @param {number} size
 */
function room({ type, full, terms, messages_ready, message_bytes_ready = 0 }, size) {
  if (type === "stream") return Infinity;
  if (full) return 0;
  const byLength = (terms.max_length ?? Infinity) - messages_ready;
  const bySize = ((terms.max_length_bytes ?? Infinity) - message_bytes_ready) / (size || 1);
  return Math.max(0, Math.min(byLength, Math.floor(bySize)));
}

/**
 * The ways in which a queue may lose what it has taken, each as the rest of a sentence about it.
 * @param {Queue} queue
 * @param {boolean} isInMemory whether a restart loses every queue's messages alike
 * @returns {Child[]}
 */
function risks(queue, isInMemory) {
  const { message_ttl: ttl, expires, max_age, max_length, max_length_bytes } = queue.terms;
  const hasRetention = queue.type === "stream" && (max_age ?? max_length ?? max_length_bytes);
  return [
    ttl !== null && [
      ` has a TTL of ${duration(ttl)} and ${plural(queue.consumers, "consumer")}: `,
      ["what is not consumed by then is ", fate(queue), "."],
    ],
    !queue.durable && !isInMemory && " is transient: a restart loses all that is in it.",
    queue.exclusive && " is exclusive: it goes with its connection, messages and all.",
    queue.auto_delete && " is auto-delete: it goes with its last consumer, messages and all.",
    expires !== null &&
      ` is deleted, messages and all, once it is unused for ${duration(expires)}.`,
    !!hasRetention && " is a stream with a limit: it removes its oldest messages, read or not.",
  ].filter(Boolean);
}

/**
 * For a move, a sending back or an import. The sentences are about all that is out of the ordinary.
 * @param {string} vhost
 * @param {Map<string, number>} arrivals how many are to enter each queue
 * @param {number} size of a body, on average
 * @returns {Promise<Effect & { missing: string[] }>}
 */
export async function ofArrivals(vhost, arrivals, size) {
  const [broker, queues] = await Promise.all([
    readBroker(),
    readQueues(vhost, [...arrivals.keys()]),
  ]);
  const byName = new Map(queues.map((queue) => [queue.name, queue]));
  /** @type {Child[]} */
  const sentences = [];
  if (broker.blocked?.resource === "disk") {
    sentences.push(`No queue takes any message for now, because ${broker.blocked.reason}.`);
  }
  for (const [name, number] of arrivals) {
    const queue = byName.get(name);
    const fit = queue ? room(queue, size) : 0;
    const refused = `${plural(number - fit, "message")} would not be taken.`;
    const about = queue?.terms.max_length_bytes === null ? "" : "about ";
    const remarks = [
      !queue && ` does not exist, so ${refused}`,
      queue && !fit && ` is full, so ${refused}`,
      fit > 0 && fit < number && ` is full after ${about}${count(fit)} more, so ${refused}`,
      ...(queue && fit ? risks(queue, !!broker.in_memory) : []),
      queue?.state === "paused" && " is paused: it delivers nothing until it is resumed.",
    ];
    sentences.push(...remarks.filter(Boolean).map((remark) => [quoted(name), remark]));
  }
  const more = sentences.splice(MOST_SENTENCES).length;
  if (more) sentences.push(`And ${plural(more, "more warning")}.`);
  const missing = [...arrivals.keys()].filter((name) => !byName.has(name));
  return { messages: 0, warns: sentences.length > 0, sentences, missing };
}
