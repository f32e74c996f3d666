// The list of exchanges.

import { scoped } from "../api.js";
import { ask } from "../dialog.js";
import { check, choice, text } from "../fields.js";
import { count, rate } from "../format.js";
import { go } from "../location.js";
import { list } from "../table.js";
import { badge, badges, button, exchangeLabel, exchangeLink, heading } from "../widgets.js";
import { argumentsField, declareNew, durableBadge, durableField } from "./declaring.js";
import { DEDUPLICATE_LABEL, DEDUPLICATES, DEDUPLICATION_KEYS } from "./deduplication.js";
import { deduplicationBadge } from "./deduplication.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Exchange, Overview } from "../types.js" */

export const DELAYED = "x-delayed-message";
const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash"];
const ARGUMENTS = /** @type {const} */ ({
  "alternate-exchange": "text",
  "hash-header": "text",
  "hash-property": "text",
  "x-delayed-type": "text",
  ...DEDUPLICATION_KEYS,
});

/** @param {Exchange} exchange */
export const alternateOf = (exchange) =>
  exchange.arguments["alternate-exchange"] ??
  exchange.effective_policy_definition?.["alternate-exchange"];

/**
 * The type by which it routes, which for a delayed exchange is an argument.
 * @param {Exchange} exchange
 */
export const routingType = (exchange) =>
  exchange.type === DELAYED ? exchange.arguments["x-delayed-type"] : exchange.type;

/**
 * @param {Exchange} exchange
 * @param {boolean} inMemory
 */
export const exchangeFeatures = (exchange, inMemory) => [
  badges([
    durableBadge(exchange, inMemory),
    exchange.auto_delete && "auto-delete",
    exchange.internal && "internal",
    alternateOf(exchange) !== undefined && "alternate",
    deduplicationBadge(exchange),
  ]),
  !!exchange.messages_delayed && badge(`${count(exchange.messages_delayed)} delayed`, "warn"),
];

/**
 * @param {boolean} inMemory
 * @returns {Column<Exchange>[]}
 */
const columns = (inMemory) => [
  { label: "Name", sort: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
  { label: "Type", sort: "type", cell: ({ type }) => type },
  { label: "Features", style: "minor", cell: (exchange) => exchangeFeatures(exchange, inMemory) },
  {
    label: "In",
    sort: "message_stats.publish_in_details.rate",
    style: "number",
    cell: ({ name, message_stats }) => name && rate(message_stats?.publish_in_details),
  },
];

/** @param {Page} page */
export async function exchangeList(page) {
  /** @type {[Exchange[], string[], Overview["leveret"]]} */
  const [exchanges, vhosts, { in_memory: inMemory }] = await Promise.all([
    page.get(scoped("exchanges", page.vhost)),
    page.vhosts(),
    page.broker(),
  ]);
  const add = button("Add exchange", () => addExchange(vhosts, page.vhost, inMemory), "primary");
  return [
    heading("Exchanges", add),
    await list(
      page,
      {
        noun: "exchanges",
        columns: columns(inMemory),
        vhost: ({ vhost }) => vhost,
        words: ({ name, type }) => [exchangeLabel(name), type],
      },
      exchanges,
    ),
  ];
}

/**
 * @param {string[]} vhosts
 * @param {string} chosen
 * @param {boolean} inMemory
 */
function addExchange(vhosts, chosen, inMemory) {
  const name = text("Name", { required: true });
  const vhost = choice("Vhost", vhosts, chosen);
  const type = choice("Type", TYPES);
  const durable = durableField(inMemory);
  const autoDelete = check("Auto-delete: goes with its last binding");
  const internal = check("Internal: only other exchanges can send to it");
  const delayed = check("Delayed: holds a message for its x-delay header");
  const deduplicates = check(DEDUPLICATE_LABEL);
  const table = argumentsField(ARGUMENTS);
  ask({
    title: "Add an exchange",
    fields: [name, vhost, type, durable, autoDelete, internal, delayed, deduplicates, table],
    verb: "Add exchange",
    async run() {
      await declareNew("exchange", vhost.value(), name.value(), {
        type: delayed.value() ? DELAYED : type.value(),
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        internal: internal.value(),
        arguments: {
          ...(delayed.value() && { "x-delayed-type": type.value() }),
          ...(deduplicates.value() && { [DEDUPLICATES]: true }),
          ...table.value(),
        },
      });
      go(["exchanges", vhost.value(), name.value()]);
      return "The exchange is declared.";
    },
  });
}
