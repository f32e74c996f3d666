// The form that searches messages, and the filter that it keeps in the address.

import { h } from "../dom.js";
import { check, choice, text, VERBATIM } from "../fields.js";
import { here, href, setQuery } from "../location.js";
import { PROPERTIES } from "./publish.js";

/** @import { Page } from "../page.js" */
/** @import { Source } from "../search.js" */
/** @import { Filter } from "../types.js" */

const ANY = "any";
const CAUSES = ["rejected", "expired", "maxlen", "delivery_limit"];
const STATES = ["ready", "expired", "unacked", "back_off", "held"];

/**
 * @param {string} condition such as "region=eu"
 * @returns {[name: string, value: string | null]}
 */
function split(condition) {
  const [name, ...value] = condition.split("=");
  return [name, value.length ? value.join("=") : null];
}

/**
 * What an address asks for, or nothing if it sets no condition.
 * @param {Record<string, string>} query
 * @returns {Filter | undefined}
 */
export function filterOf({ q, body, header, property, key, died_in, died_of, state, exact_case }) {
  if (!(q || body || header || property || key || died_in || died_of || state)) return;
  const [name, value] = split(property ?? "");
  if (property && value === null) {
    throw new Error(`Give the property with its value, as in “${name}=…”.`);
  }
  return {
    text: q,
    body,
    ignore_case: !exact_case,
    headers: header ? Object.fromEntries([split(header)]) : undefined,
    properties: property ? { [name]: value } : undefined,
    routing_key: key || undefined,
    died_in: died_in || undefined,
    died_of: died_of || undefined,
    states: state ? [state] : undefined,
  };
}

/**
 * The address of the search on screen, with further conditions.
 * @param {Record<string, string>} conditions
 */
export const narrowed = (conditions) => href(here().parts, { ...here().query, ...conditions });

/**
 * @param {string} label
 * @param {string[]} usual
 * @param {string} [chosen] an address may name any
 */
function optional(label, usual, chosen = ANY) {
  const { node, value } = choice(label, [...new Set([ANY, ...usual, chosen])], chosen);
  return { node, value: () => (value() === ANY ? "" : value()) };
}

/**
 * @param {Page} page
 * @param {Source} source
 */
export function searchForm(page, { kind }) {
  const { query } = page;
  const words = h("input", {
    ...VERBATIM,
    type: "search",
    "aria-label": "Search messages",
    placeholder: "Search bodies, routing keys, headers and properties",
    value: query.q,
  });
  const names = Object.keys(PROPERTIES).map((name) => `${name}=`);
  const conditions = Object.entries({
    body: text("Body contains", { value: query.body }),
    header: text("Header", { value: query.header, placeholder: "name, or name=value" }),
    property: text("Property", { value: query.property, placeholder: "name=value" }, names),
    key: text("Routing key is", { value: query.key }),
    died_in: text("Died in", { value: query.died_in, placeholder: "queue" }),
    died_of: optional("Died of", CAUSES, query.died_of),
    ...(kind === "queue" && { state: optional("State", STATES, query.state) }),
  });
  const isExact = check("Match case", !!query.exact_case);
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    page.forget();
    setQuery({
      q: words.value,
      ...Object.fromEntries(conditions.map(([name, field]) => [name, field.value()])),
      exact_case: isExact.value() ? 1 : 0,
    });
  }
  return h(
    "form",
    { class: "search", role: "search", onsubmit },
    h("div", { class: "inline" }, words, h("button", { class: "primary" }, "Search")),
    h(
      "details",
      { open: isExact.value() || conditions.some(([name]) => query[name]) },
      h("summary", {}, "More conditions"),
      h(
        "div",
        { class: "conditions" },
        conditions.map(([, field]) => field.node),
        isExact.node,
      ),
    ),
  );
}
