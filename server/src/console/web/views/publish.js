// The form that publishes a message, and the parts that it shares with the one that edits a message.

import { exchangeId, path, query, request } from "../api.js";
import { readBroker } from "../arrival.js";
import { ask } from "../dialog.js";
import { plain, rowsOf } from "../exact.js";
import { check, choice, lines, nearest, pairs, text } from "../fields.js";
import { count } from "../format.js";
import { exchangeLabel, name, quoted } from "../widgets.js";

/** @import { Effect, Outcome } from "../dialog.js" */
/** @import { Advice } from "../fields.js" */
/** @import { ExactTable, Published, Trace } from "../types.js" */

export const HEADERS = /** @type {const} */ ({
  "x-delay": "number",
  "x-deduplication-header": "text",
  "x-cache-ttl": "number",
  "x-stream-filter-value": "text",
});

/** @type {Record<string, "text" | "number">} */
export const PROPERTIES = {
  content_type: "text",
  content_encoding: "text",
  priority: "number",
  correlation_id: "text",
  reply_to: "text",
  expiration: "text",
  message_id: "text",
  timestamp: "number",
  type: "text",
  user_id: "text",
  app_id: "text",
  cluster_id: "text",
};

const MOST_SENTENCES = 5;

/** @param {string} key */
function unknownProperty(key) {
  if (Object.hasOwn(PROPERTIES, key)) return;
  if (key === "delivery_mode") return "The box “Persistent” sets “delivery_mode”.";
  const meant = nearest(key, Object.keys(PROPERTIES));
  return `“${key}” is not a property. ${meant ? `Did you mean “${meant}”?` : "Make it a header."}`;
}

/** @type {Advice} */
export const PROPERTY_ADVICE = {
  hint: unknownProperty,
  refuse(key, given) {
    const value = plain(given);
    if (!Object.hasOwn(PROPERTIES, key)) return unknownProperty(key);
    if (PROPERTIES[key] === "number") {
      const isWhole = Number.isInteger(value) && value >= 0;
      if (key !== "priority") return !isWhole && `“${key}” is a whole number of seconds.`;
      return !(isWhole && value <= 255) && `“${key}” is a whole number from 0 to 255.`;
    }
    if (typeof value !== "string") return `“${key}” is text.`;
    const isBadTtl = key === "expiration" && !/^\d+$/.test(value);
    return isBadTtl && `“${key}” is in milliseconds, such as 5000.`;
  },
};

/** @type {Advice} */
export const HEADER_ADVICE = {
  // The broker would publish the message at once. A released message has a negative delay.
  refuse: (key, value) =>
    key === "x-delay" &&
    !/^-?\d+$/.test(JSON.stringify(plain(value)).replaceAll('"', "")) &&
    `“${key}” is in milliseconds, such as 5000.`,
};

/** @param {boolean} checked */
export function persistence(checked) {
  const { node, value } = check("Persistent", checked);
  readBroker().then(
    ({ in_memory }) =>
      node.append(
        in_memory
          ? ": this broker runs in memory, so a restart still loses it"
          : ": survives a restart in a durable queue",
      ),
    // The box works without its explanation.
    () => {},
  );
  return { node, value };
}

/**
 * @param {string} entered
 * @param {string} encoding
 */
export function payloadOf(entered, encoding) {
  if (encoding === "text") return { payload: entered, payload_encoding: "string" };
  try {
    return { payload: btoa(atob(entered)), payload_encoding: "base64" };
  } catch {
    throw new Error("The body is not base64.");
  }
}

/**
 * What is out of the ordinary on a message's way.
 * @param {string} vhost
 * @param {string} exchange
 * @param {{ routing_key: string, headers?: ExactTable, exact?: boolean }} message
 * @returns {Promise<Effect>}
 */
export async function ofPublishing(vhost, exchange, message) {
  const target = path("exchanges", vhost, exchangeId(exchange), "trace");
  /** @type {Trace} */
  const { full_queues: full, delayed_in } = await query(target, message);
  // A delayed message is routed later, when the queues may have room.
  if (delayed_in !== null) return { messages: 0, sentences: [] };
  const delay = rowsOf(message.headers).find(([key]) => key === "x-delay")?.[1];
  const sentences = [
    Number(plain(delay)) > 0 && "No delayed exchange is on its way, so it would not wait.",
    ...full
      .slice(0, MOST_SENTENCES)
      .map(({ queue, sentence }) => [quoted(queue), " is full. ", sentence]),
    full.length > MOST_SENTENCES && `And ${count(full.length - MOST_SENTENCES)} more are full.`,
  ];
  return { messages: 0, warns: true, sentences, verb: "Publish anyway" };
}

/**
 * Throws if no queue has the message, so that the form stays for another try.
 * @param {string} vhost
 * @param {string} exchange
 * @param {object} message
 * @returns {Promise<Outcome>} a string if every queue has simply taken it
 */
export async function publishTo(vhost, exchange, message) {
  const target = path("exchanges", vhost, exchangeId(exchange), "publish");
  /** @type {Published} */
  const { routed, queues, sentence } = await request("POST", target, { ...message, details: true });
  const kept = queues.filter(({ outcome }) => outcome !== "refused" && outcome !== "duplicate");
  if (!routed && !queues.length)
    throw new Error("No queue got the message: no binding matches it.");
  if (queues.length && !kept.length) throw new Error(sentence);
  if (queues.every(({ outcome }) => outcome === "taken")) return "The message is published.";
  if (queues.every(({ outcome }) => outcome === "delayed")) {
    return "The message is published, and waits for its delay.";
  }
  return { tone: "warn", sentences: [name(sentence)] };
}

/**
 * @param {string} vhost
 * @param {string} exchange
 * @param {string} [queue] to reach through the default exchange
 */
export function publish(vhost, exchange, queue) {
  const key = text("Routing key");
  const payload = lines("Body");
  const encoding = choice("Written as", ["text", "base64"]);
  const persistent = persistence(true);
  const headers = pairs("Headers", HEADERS, {}, HEADER_ADVICE);
  const properties = pairs("Properties", PROPERTIES, {}, PROPERTY_ADVICE);
  const message = () => ({
    routing_key: queue ?? key.value(),
    ...payloadOf(payload.value(), encoding.value()),
    properties: {
      delivery_mode: persistent.value() ? 2 : 1,
      ...(Object.keys(headers.value()).length > 0 && { headers: headers.value() }),
      ...properties.value(),
    },
  });
  ask({
    title: "Publish a message",
    text: queue
      ? ["To the queue ", quoted(queue), "."]
      : ["To the exchange ", quoted(exchangeLabel(exchange)), "."],
    fields: [!queue && key, payload, encoding, persistent, headers, properties],
    verb: "Publish",
    preview: () =>
      ofPublishing(vhost, exchange, {
        routing_key: message().routing_key,
        headers: headers.value(),
      }),
    run: () => publishTo(vhost, exchange, message()),
  });
}
