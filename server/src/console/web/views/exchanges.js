// The list of exchanges.

import { path, request, scoped } from "../api.js";
import { ask } from "../dialog.js";
import { check, choice, pairs, text } from "../fields.js";
import { count, rate } from "../format.js";
import { go } from "../location.js";
import { list } from "../table.js";
import { badge, badges, button, exchangeLabel, exchangeLink, heading } from "../widgets.js";
import { DEDUPLICATE_LABEL, DEDUPLICATES, DEDUPLICATION_KEYS } from "./deduplication.js";
import { deduplicationBadge } from "./deduplication.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Exchange } from "../types.js" */

export const DELAYED = "x-delayed-message";
const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash"];

/** @param {Exchange} exchange */
export const exchangeFeatures = (exchange) => [
  badges([
    exchange.durable && "durable",
    exchange.auto_delete && "auto-delete",
    exchange.internal && "internal",
    "alternate-exchange" in { ...exchange.arguments, ...exchange.effective_policy_definition } &&
      "alternate",
    deduplicationBadge(exchange),
  ]),
  !!exchange.messages_delayed && badge(`${count(exchange.messages_delayed)} delayed`, "warn"),
];

/** @type {Column<Exchange>[]} */
const COLUMNS = [
  { label: "Name", sort: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
  { label: "Type", sort: "type", cell: ({ type }) => type },
  { label: "Features", style: "minor", cell: exchangeFeatures },
  {
    label: "In",
    sort: "message_stats.publish_in_details.rate",
    style: "number",
    cell: ({ name, message_stats }) => name && rate(message_stats?.publish_in_details),
  },
];

/** @param {Page} page */
export async function exchangeList(page) {
  /** @type {[Exchange[], string[]]} */
  const [exchanges, vhosts] = await Promise.all([
    page.get(scoped("exchanges", page.vhost)),
    page.vhosts(),
  ]);
  return [
    heading(
      "Exchanges",
      button("Add exchange", () => addExchange(vhosts, page.vhost), "primary"),
    ),
    await list(
      page,
      {
        noun: "exchanges",
        columns: COLUMNS,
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
 */
function addExchange(vhosts, chosen) {
  const name = text("Name", { required: true });
  const vhost = choice("Vhost", vhosts, chosen);
  const type = choice("Type", TYPES);
  const durable = check("Durable: survives a restart", true);
  const autoDelete = check("Auto-delete: goes with its last binding");
  const internal = check("Internal: only other exchanges can send to it");
  const delayed = check("Delayed: holds a message for its x-delay header");
  const deduplicates = check(DEDUPLICATE_LABEL);
  const table = pairs("Arguments", { "alternate-exchange": "text", ...DEDUPLICATION_KEYS });
  ask({
    title: "Add an exchange",
    fields: [name, vhost, type, durable, autoDelete, internal, delayed, deduplicates, table],
    verb: "Add exchange",
    async run() {
      await request("PUT", path("exchanges", vhost.value(), name.value()), {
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
