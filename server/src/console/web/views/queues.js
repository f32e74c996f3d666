// The list of queues. The broker searches, sorts and pages it, because it can be very long.

import { ApiError, scoped } from "../api.js";
import { ask } from "../dialog.js";
import { check, choice, text } from "../fields.js";
import { count, rate } from "../format.js";
import { go } from "../location.js";
import { listQuery, PAGE_SIZE, pagedList } from "../table.js";
import { badge, badges, button, heading, link } from "../widgets.js";
import { argumentsField, declareNew, durableBadge, durableField } from "./declaring.js";
import { DEDUPLICATE_LABEL, DEDUPLICATES, DEDUPLICATION_KEYS } from "./deduplication.js";
import { deduplicationBadge } from "./deduplication.js";

/** @import { Page } from "../page.js" */
/** @import { Column, List } from "../table.js" */
/** @import { Paged, Queue } from "../types.js" */

export const QUEUE_TYPES = ["classic", "quorum", "stream"];

/** What a policy can set. With `x-` before it, each is also an argument. */
export const QUEUE_KEYS = /** @type {const} */ ({
  "message-ttl": "number",
  expires: "number",
  "max-length": "number",
  "max-length-bytes": "number",
  "max-age": "text",
  overflow: "text",
  "dead-letter-exchange": "text",
  "dead-letter-routing-key": "text",
  "dead-letter-strategy": "text",
  "delivery-limit": "number",
  "consumer-timeout": "number",
  "delayed-retry-type": "text",
  "delayed-retry-min": "number",
  "delayed-retry-max": "number",
  "delayed-retry-multiplier": "number",
});

const ARGUMENTS = /** @type {const} */ ({
  ...Object.fromEntries(Object.entries(QUEUE_KEYS).map(([key, type]) => [`x-${key}`, type])),
  "x-queue-type": "text",
  "x-max-priority": "number",
  "x-single-active-consumer": "JSON",
  ...DEDUPLICATION_KEYS,
});

/** @param {Queue} queue */
export const isStream = ({ type }) => type === "stream";

/**
 * @param {Queue} queue
 * @param {boolean} inMemory
 */
export function queueFeatures(queue, inMemory) {
  const has = (/** @type {string} */ key) =>
    `x-${key}` in queue.arguments || key in (queue.effective_policy_definition ?? {});
  return badges([
    queue.type !== "classic" && queue.type,
    durableBadge(queue, inMemory),
    queue.exclusive && "exclusive",
    queue.auto_delete && "auto-delete",
    has("message-ttl") && "TTL",
    (has("max-length") || has("max-length-bytes") || has("max-age")) && "limit",
    has("dead-letter-exchange") && "DLX",
    has("max-priority") && "priority",
    deduplicationBadge(queue),
  ]);
}

/**
 * What the list's figures do not tell.
 * @param {Queue} queue
 */
const marks = ({ state, full, messages_in_back_off: backOff, messages_dlx: held }) => [
  state === "paused" && [" ", badge("paused", "warn")],
  full && [" ", badge("full", "bad")],
  !!backOff && [" ", badge(`${count(backOff)} in back-off`)],
  !!held && [" ", badge(`${count(held)} held`, "warn")],
];

/**
 * @param {boolean} inMemory
 * @returns {Column<Queue>[]}
 */
const columns = (inMemory) => [
  {
    label: "Name",
    sort: "name",
    cell: (queue) => [link(["queues", queue.vhost, queue.name]), marks(queue)],
  },
  { label: "Features", style: "minor", cell: (queue) => queueFeatures(queue, inMemory) },
  { label: "Total", sort: "messages", style: "number", cell: (queue) => count(queue.messages) },
  {
    label: "Ready",
    sort: "messages_ready",
    style: "number minor",
    cell: (queue) => count(queue.messages_ready),
  },
  {
    label: "Unacked",
    sort: "messages_awaiting_ack",
    style: "number minor",
    cell: (queue) => count(queue.messages_awaiting_ack),
  },
  {
    label: "Consumers",
    sort: "consumers",
    style: "number",
    cell: (queue) =>
      queue.messages_ready && !queue.consumers && !isStream(queue)
        ? badge("none", "warn")
        : count(queue.consumers),
  },
  {
    label: "In",
    sort: "message_stats.publish_details.rate",
    style: "number minor",
    cell: (queue) => rate(queue.message_stats?.publish_details),
  },
  {
    label: "Out",
    sort: "message_stats.deliver_get_details.rate",
    style: "number minor",
    cell: (queue) => rate(queue.message_stats?.deliver_get_details),
  },
];

/** @param {Page} page */
export async function queueList(page) {
  const [vhosts, { in_memory: inMemory }] = await Promise.all([page.vhosts(), page.broker()]);
  /** @type {List<Queue>} */
  const spec = { noun: "queues", vhost: ({ vhost }) => vhost, columns: columns(inMemory) };
  const { search, sort, reverse, number } = listQuery(page, spec);
  const query = new URLSearchParams({
    page_size: String(PAGE_SIZE),
    ...(search && { name: search }),
    sort,
    sort_reverse: String(reverse),
  });
  /** @returns {Promise<Paged<Queue>>} */
  const read = (/** @type {number} */ number) =>
    page.get(`${scoped("queues", page.vhost)}?${query}&page=${number}`);
  const paged = await read(number).catch((error) => {
    // The list has become shorter.
    if (error instanceof ApiError && error.status === 400 && number > 1) return read(1);
    throw error;
  });
  const add = button("Add queue", () => addQueue(vhosts, page.vhost, inMemory), "primary");
  return [heading("Queues", add), await pagedList(page, spec, paged)];
}

/**
 * @param {string[]} vhosts
 * @param {string} chosen
 * @param {boolean} inMemory
 */
function addQueue(vhosts, chosen, inMemory) {
  const name = text("Name", { required: true });
  const vhost = choice("Vhost", vhosts, chosen);
  const type = choice("Type", ["default", ...QUEUE_TYPES]);
  const durable = durableField(inMemory);
  const autoDelete = check("Auto-delete: goes with its last consumer");
  const deduplicates = check(DEDUPLICATE_LABEL);
  const table = argumentsField(ARGUMENTS);
  ask({
    title: "Add a queue",
    fields: [name, vhost, type, durable, autoDelete, deduplicates, table],
    verb: "Add queue",
    async run() {
      await declareNew("queue", vhost.value(), name.value(), {
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        arguments: {
          ...(type.value() !== "default" && { "x-queue-type": type.value() }),
          ...(deduplicates.value() && { [DEDUPLICATES]: true }),
          ...table.value(),
        },
      });
      go(["queues", vhost.value(), name.value()]);
      return "The queue is declared.";
    },
  });
}
