// The small parts that views are made of.

import { exchangeId } from "./api.js";
import { h } from "./dom.js";
import { count, literal } from "./format.js";
import { here, href } from "./location.js";

/** @import { Child, Children } from "./dom.js" */
/** @import { Client, Resource, Table } from "./types.js" */

/**
 * Text that a user chose. Its direction does not spill into what is around it.
 * @param {string} text
 */
export const name = (text) => h("bdi", {}, text);

/** @param {string} text */
export const quoted = (text) => h("strong", {}, name(text));

/**
 * The first few of their names, and how many more there are.
 * @param {{ name: string }[]} items
 */
export const quotedList = (items, most = 5) => [
  items.slice(0, most).map(({ name }, index) => [index > 0 && ", ", quoted(name)]),
  items.length > most && ` and ${count(items.length - most)} more`,
];

/** @param {string} text */
export const code = (text) => (text === "" ? muted("(empty)") : h("code", {}, text));

/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/**
 * @param {string[]} parts
 * @param {string} [label] by default the last part
 */
export const link = (parts, label = parts[parts.length - 1]) =>
  h("a", { href: href(parts) }, name(label));

/** @param {string} exchange */
export const exchangeLabel = (exchange) => exchange || "(default)";

/**
 * @param {string} vhost
 * @param {string} exchange
 */
export const exchangeLink = (vhost, exchange) =>
  link(["exchanges", vhost, exchangeId(exchange)], exchangeLabel(exchange));

/** @param {Client} client */
export function connectionLink(client) {
  const label = client.name || client.peer;
  return client.connection ? link(["connections", client.connection], label) : name(label);
}

/** @param {Client} client */
export function clientLink(client) {
  return [
    connectionLink(client),
    " ",
    muted([
      "(",
      name(client.user),
      client.name && `, ${client.peer}`,
      `, channel ${client.channel})`,
    ]),
  ];
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} [style]
 */
export const button = (label, onclick, style) =>
  h("button", { type: "button", class: style, onclick }, label);

/**
 * @param {string} text
 * @param {string} [tone]
 */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {(string | false | undefined)[]} labels */
export const badges = (labels) => labels.map((label) => label && [badge(label), " "]);

/**
 * @param {string} title
 * @param {Child} [actions]
 * @param {Child} [context] what the subject is and where it belongs
 */
export const heading = (title, actions, context) =>
  h(
    "header",
    {},
    h("div", {}, context && h("p", { class: "muted" }, context), h("h1", {}, name(title))),
    h("div", { class: "actions" }, actions),
  );

/**
 * @param {string} title
 * @param {Child} content
 * @param {Child} [actions]
 */
export const section = (title, content, actions) =>
  h(
    "section",
    { "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div", { class: "actions" }, actions)),
    content,
  );

/** @param {[string, string[]][]} entries each label with its address */
export function tabs(entries) {
  const current = href(here().parts);
  const links = entries.map(([label, parts]) =>
    h("a", { href: href(parts), "aria-current": href(parts) === current && "page" }, label),
  );
  return h("nav", { class: "tabs", "aria-label": "Views" }, links);
}

/** @typedef {([string, Child] | false)[]} Entries */

/**
 * @param {string} style
 * @param {Entries} entries
 */
function terms(style, entries) {
  const rows = entries
    .filter((entry) => entry !== false)
    .map(([term, value]) => h("div", {}, h("dt", {}, name(term)), h("dd", {}, value)));
  return h("dl", { class: style }, rows);
}

/**
 * Large figures in a row.
 * @param {Entries} entries
 */
export const tiles = (entries) => terms("tiles", entries);

/** @param {Entries} entries */
export const facts = (entries) => terms("facts", entries);

/** @param {Children} children */
export const card = (...children) => h("div", { class: "card" }, children);

/** @param {Child} text */
export const empty = (text) => h("p", { class: "empty" }, text);

/**
 * An AMQP table, an entry to a line.
 * @param {Table | undefined} table
 */
export function entries(table) {
  const lines = Object.entries(table ?? {}).map(([key, value]) =>
    h("div", { class: "entry" }, muted([name(key), ": "]), name(literal(value))),
  );
  return lines.length ? lines : muted("none");
}

/**
 * @param {Resource} resource
 * @returns {Entries}
 */
export function settings({ vhost, policy, operator_policy, ...resource }) {
  return [
    ["Arguments", entries(resource.arguments)],
    ["Policy", policy ? link(["policies", vhost, policy]) : muted("none")],
    !!operator_policy && [
      "Operator policy",
      link(["policies", vhost, operator_policy, "operator"], operator_policy),
    ],
    !!(policy || operator_policy) && [
      "From policies",
      entries(resource.effective_policy_definition),
    ],
  ];
}
