// Edits a copy of a message and publishes it. What the user leaves alone stays as it was, to the type.

import { path, request } from "../api.js";
import { ofArrivals } from "../arrival.js";
import { asText, decodeBase64 } from "../body.js";
import { ask, toast } from "../dialog.js";
import { h } from "../dom.js";
import { EXACT_TYPES, plain, plainTable } from "../exact.js";
import { check, choice, lines, pairs, text } from "../fields.js";
import { bytes, reason } from "../format.js";
import { readSlice } from "../search.js";
import { exchangeLabel, quoted } from "../widgets.js";
import { line, MOVED_ON } from "./export.js";
import { HEADER_ADVICE, HEADERS, ofPublishing, payloadOf, persistence } from "./publish.js";
import { PROPERTIES, PROPERTY_ADVICE, publishTo } from "./publish.js";
import { discardOne } from "./removal.js";

/** @import { Effect, Outcome } from "../dialog.js" */
/** @import { Source } from "../search.js" */
/** @import { ExactTable, Message } from "../types.js" */

/** @typedef {Parameters<typeof line>[0]} Copy */

const MOST_BYTES = 1024 * 1024;

/**
 * @param {Source} source
 * @param {string} id
 * @param {number} truncate
 * @returns {Promise<Message | undefined>}
 */
const read = async (source, id, truncate) =>
  (await readSlice(source, { ids: [id], count: 1, truncate })).messages[0];

/**
 * @param {Source} source
 * @param {string} id
 */
export async function edit(source, id) {
  const address = location.hash;
  try {
    const message = await read(source, id, MOST_BYTES);
    if (!message) throw new Error(MOVED_ON);
    if (message.payload_bytes > MOST_BYTES) {
      throw new Error(`A body of over ${bytes(MOST_BYTES)} cannot be edited here. Download it.`);
    }
    if (address === location.hash && !document.querySelector("dialog")) editor(source, message);
  } catch (error) {
    toast(reason(error));
  }
}

/**
 * @param {Source} source
 * @param {Message} message
 */
function editor(source, message) {
  const { vhost } = source;
  const [way, body] = [wayFields(source, message), bodyFields(message)];
  const properties = propertyFields(message);
  const removes = check("Delete the original once the copy is published");
  /** @returns {Copy} */
  const copy = () => ({ ...way.value(), ...body.value(), properties: properties.value() });
  ask({
    title: "Edit and publish again",
    fields: [way, body, properties, source.kind === "queue" && removes],
    verb: "Publish",
    async preview() {
      const [queue, { exchange, routing_key, properties, payload }] = [way.queue(), copy()];
      const effect = queue
        ? await ofQueue(vhost, queue, payload.length)
        : await ofPublishing(vhost, exchange, {
            routing_key: plain(routing_key),
            headers: properties.headers,
            exact: true,
          });
      if (!removes.value()) return effect;
      const original = await read(source, message.id, 0);
      if (!original || original.state === "unacked") {
        const why = original ? "A consumer holds the original" : "The original has moved on";
        throw new Error(`${why}, so it cannot be deleted, and a copy may be a duplicate.`);
      }
      const loss = [
        ["The copy goes to ", quoted(queue ?? exchangeLabel(exchange)), ". "],
        ["The original is deleted from ", quoted(source.name), " for good."],
      ];
      return { messages: 1, sentences: [...effect.sentences, loss], verb: "Publish and delete" };
    },
    async run() {
      const [queue, { exchange, ...rest }] = [way.queue(), copy()];
      const outcome = queue
        ? await enqueue(vhost, queue, copy())
        : await publishTo(vhost, exchange, { ...rest, exact: true });
      return removes.value() ? removeOriginal(source, message.id, outcome) : outcome;
    },
  });
}

/**
 * @param {string} vhost
 * @param {string} queue
 * @param {number} size
 * @returns {Promise<Effect>}
 */
async function ofQueue(vhost, queue, size) {
  const { missing, ...effect } = await ofArrivals(vhost, new Map([[queue, 1]]), size);
  if (missing.length) throw new Error(`This vhost has no queue “${queue}”.`);
  return { ...effect, verb: "Publish anyway" };
}

/**
 * Unlike a publish to the default exchange, this keeps the message's exchange and routing key.
 * @param {string} vhost
 * @param {string} queue
 * @param {Copy} copy
 */
async function enqueue(vhost, queue, copy) {
  const target = path("queues", vhost, queue, "import");
  const { stopped_by } = await request("POST", target, new Blob([line(copy)]));
  if (stopped_by) throw new Error(`Nothing was published: ${stopped_by.sentence}`);
  return `The copy is published to “${queue}”.`;
}

/**
 * @param {Source} source
 * @param {string} id
 * @param {Outcome} published
 * @returns {Promise<Outcome>}
 */
async function removeOriginal(source, id, published) {
  if (typeof published !== "string") {
    const kept = "The original is kept, because not every queue has simply taken the copy.";
    return { ...published, sentences: [...published.sentences, kept] };
  }
  // An error must not leave the form open, where a second try would publish a second copy.
  const trouble = await discardOne(source, id).then(
    (why) => why && ["The original was not deleted, because ", why, "."],
    (error) => `As for deleting the original: ${reason(error)}`,
  );
  if (trouble) return { tone: "warn", sentences: [published, trouble] };
  return `${published} The original is deleted.`;
}

/**
 * Where the copy goes. For a dead letter, that is at first where it was before it died.
 * @param {Source} source
 * @param {Message} message
 */
function wayFields(source, message) {
  const { death, held } = message;
  const last = death && !held ? Object(plainTable(message.properties.headers)["x-death"])[0] : {};
  const [exchange, key] = [last?.exchange, last?.["routing-keys"]?.[0]];
  const hasOrigin = typeof exchange === "string" && typeof key === "string";
  const old = hasOrigin ? { exchange, routing_key: key } : message;
  const isDelayed = source.kind === "delayed";
  const kind = choice("Publish to", ["queue", "exchange"], isDelayed ? "exchange" : "queue");
  const toQueue = text("Queue", { value: isDelayed ? "" : (death?.queue ?? source.name) });
  const toExchange = text("Exchange", { value: old.exchange, placeholder: "(default)" });
  const shownKey = plain(old.routing_key).replace(/[\r\n]/g, "");
  const routingKey = text("Routing key", { value: shownKey });
  const isToQueue = () => kind.value() === "queue";
  const arrange = () =>
    ([toQueue.node.hidden, toExchange.node.hidden] = [!isToQueue(), isToQueue()]);
  kind.node.onchange = arrange;
  arrange();
  return {
    node: h("div", { class: "inline" }, kind.node, toQueue.node, toExchange.node, routingKey.node),
    /** Nothing, if it goes to an exchange. */
    queue() {
      if (isToQueue() && !toQueue.value()) throw new Error("Name the queue.");
      return isToQueue() ? toQueue.value() : undefined;
    },
    value: () => ({
      exchange: isToQueue() ? old.exchange : toExchange.value(),
      routing_key: routingKey.value() === shownKey ? old.routing_key : routingKey.value(),
    }),
  };
}

/** @param {Message} message */
function bodyFields({ payload }) {
  const content = asText(decodeBase64(payload), false);
  // A text area turns every line break into a line feed, so they must all be of one kind.
  const lineBreak = content?.includes("\r\n") ? "\r\n" : "\n";
  const isText = content !== undefined && !/[\r\n]/.test(content.replaceAll(lineBreak, ""));
  const area = lines("Body", isText ? content : payload, 8);
  const encoding = choice("Written as", ["text", "base64"], isText ? "text" : "base64");
  return {
    node: h("div", { class: "fields" }, area.node, encoding.node),
    value: () => payloadOf(area.value().replaceAll("\n", lineBreak), encoding.value()),
  };
}

/** @param {Message} message */
function propertyFields(message) {
  const { headers: old, headers_base64, delivery_mode, ...others } = message.properties;
  const wasPersistent = delivery_mode === 2;
  const persistent = persistence(wasPersistent);
  const headers = headerField(old);
  const advice = { ...PROPERTY_ADVICE, types: { timestamp: EXACT_TYPES.timestamp } };
  const rest = pairs("Properties", PROPERTIES, others, advice);
  const mode = () => (persistent.value() ? 2 : wasPersistent ? 1 : delivery_mode);
  return {
    node: h(
      "details",
      {},
      h("summary", {}, "Headers and properties"),
      h("div", { class: "fields" }, persistent.node, headers.node, rest.node),
    ),
    value: () => ({
      ...rest.value(),
      delivery_mode: mode(),
      headers: headers.value(),
      headers_base64,
    }),
  };
}

/** @param {ExactTable | undefined} old */
function headerField(old) {
  if (Array.isArray(old) || Object.keys(old ?? {}).some((key) => !/^[^\r\n]+$/.test(key))) {
    const why = "The headers are kept as they are, since a form cannot hold their keys.";
    return { node: h("p", { class: "muted" }, why), value: () => old };
  }
  const { node, value } = pairs("Headers", HEADERS, old, { ...HEADER_ADVICE, types: EXACT_TYPES });
  return { node, value: () => (old || Object.keys(value()).length ? value() : undefined) };
}
