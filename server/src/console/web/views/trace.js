// Shows where a message would go, on the graph of its vhost.

import { ApiError, exchangeId, path, query, request } from "../api.js";
import { h } from "../dom.js";
import { choice, pairs, text } from "../fields.js";
import { count, plural, reason, time } from "../format.js";
import { drawGraph } from "../graph.js";
import { readLinks } from "../links.js";
import { go, reload, setQuery } from "../location.js";
import { PAGE_SIZE, table } from "../table.js";
import { topology } from "../topology.js";
import { button, empty, exchangeLabel, exchangeLink, heading, link } from "../widgets.js";
import { muted, section } from "../widgets.js";
import { BINDING_COLUMNS } from "./bindings.js";
import { HEADERS } from "./publish.js";

/** @import { Page } from "../page.js" */
/** @import { Exchange, Table, Trace } from "../types.js" */

const QUEUE_FIELDS = "name,type,arguments,effective_policy_definition";

/** @param {Page} page */
export async function tracer(page) {
  const vhosts = await page.vhosts();
  const vhost = page.vhost || vhosts[0];
  if (!vhost) return [heading("Routes"), empty("You have access to no vhost.")];
  const { exchange: id, key = "", headers: json = "{}", partial } = page.query;
  const headers = parseHeaders(json);

  const { value: contents, at } = await page.snapshot(vhost, async () => {
    const [exchanges, queues, bindings, links] = await Promise.all([
      request("GET", path("exchanges", vhost)),
      request("GET", `${path("queues", vhost)}?columns=${QUEUE_FIELDS}`),
      request("GET", path("bindings", vhost)),
      readLinks(page),
    ]);
    return {
      name: vhost,
      exchanges: /** @type {Exchange[]} */ (exchanges),
      queues,
      bindings,
      links,
    };
  });
  const { value: result } = await page.snapshot(JSON.stringify([vhost, id, key, json]), () =>
    follow(vhost, contents.exchanges, { id, key, headers }).then((result) => ({
      ...result,
      graph: topology(contents, result.traced),
    })),
  );
  const { graph, traced, refusal } = result;
  const trace = traced?.trace;
  const exchanges = contents.exchanges.map(({ name }) => exchangeLabel(name));
  // Headers come as a list of pairs if an object cannot hold them. Of a repeated key, the first counts.
  const rows = Array.isArray(headers) ? Object.fromEntries(headers.toReversed()) : headers;
  return [
    heading("Routes", muted("See where a message would go. Nothing is published.")),
    page.form(() => form(page, { vhosts, exchanges, vhost, id, key, headers: rows ?? {} })),
    !!partial &&
      h(
        "p",
        { class: "note warn" },
        "The message’s headers were not kept. If they decide its way, add them above.",
      ),
    trace && outcome(vhost, trace),
    refusal && h("p", { class: "note bad", role: "alert" }, refusal),
    section(
      "Topology",
      graph.vertices.length
        ? drawGraph(vhost, graph)
        : empty("This vhost has no bindings and no links."),
      [muted(`As of ${time(at)}`), button("Refresh", reload)],
    ),
    trace && section("Matching bindings", table(BINDING_COLUMNS, trace.bindings, "None match.")),
  ];
}

/**
 * @param {string} json
 * @returns {Table | undefined}
 */
function parseHeaders(json) {
  try {
    const headers = JSON.parse(json);
    const isTable =
      headers instanceof Object && (!Array.isArray(headers) || headers.every(Array.isArray));
    return isTable ? headers : undefined;
  } catch {
    return undefined;
  }
}

/**
 * A refusal is a result too, so that the form stays for another try.
 * @param {string} vhost
 * @param {Exchange[]} exchanges
 * @param {{ id?: string, key: string, headers?: Table }} message
 * @returns {Promise<{ traced?: { exchange: string, trace: Trace }, refusal?: string }>}
 */
async function follow(vhost, exchanges, { id, key, headers }) {
  if (!id) return {};
  if (!headers) return { refusal: "The headers in this page’s address are damaged." };
  const found =
    exchanges.find(({ name }) => exchangeId(name) === id) ??
    exchanges.find(({ name }) => exchangeLabel(name) === id);
  if (!found) return { refusal: "This vhost has no such exchange." };
  try {
    const target = path("exchanges", vhost, exchangeId(found.name), "trace");
    const trace = await query(target, { routing_key: key, headers, exact: true });
    return { traced: { exchange: found.name, trace } };
  } catch (error) {
    if (error instanceof ApiError && (error.isOutage || error.isLoginFailure)) throw error;
    return { refusal: `The route cannot be traced. ${reason(error)}` };
  }
}

/**
 * @param {Page} page
 * @param {{ vhosts: string[], exchanges: string[], vhost: string, id?: string, key: string, headers: Table }} given
 */
function form(page, given) {
  const vhost = choice("Vhost", given.vhosts, given.vhost);
  const exchange = text("Exchange", { required: true, value: given.id }, given.exchanges);
  const key = text("Routing key", { value: given.key });
  const headers = pairs("Headers", HEADERS, given.headers);
  const alert = h("p", { class: "note bad", role: "alert", hidden: true });
  vhost.node.onchange = () => go(["routes"], { vhost: vhost.value() });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    alert.hidden = true;
    try {
      const json = JSON.stringify(headers.value());
      page.forget();
      setQuery({
        exchange: exchange.value(),
        key: key.value(),
        headers: json === "{}" ? "" : json,
        partial: "",
      });
    } catch (error) {
      alert.textContent = reason(error);
      alert.hidden = false;
    }
  }
  const submit = h("button", { class: "primary" }, "Trace");
  const row = h("div", { class: "inline" }, vhost.node, exchange.node, key.node, submit);
  return h("form", { class: "card", onsubmit }, row, headers.node, alert);
}

/**
 * @param {string} vhost
 * @param {Trace} trace
 */
function outcome(vhost, { queues, full_queues, internal, alternates, delayed_in }) {
  const refusing = full_queues.filter(({ overflow }) => overflow !== "drop-head");
  const refusers = new Set(refusing.map(({ queue }) => queue));
  const takers = queues.filter((queue) => !refusers.has(queue));
  const links = takers
    .slice(0, PAGE_SIZE)
    .map((queue, index) => [index > 0 && ", ", link(["queues", vhost, queue])]);
  const rest = takers.length - links.length;
  const reach = `${takers.length ? plural(takers.length, "queue") : "No queue"} would get it`;
  const title = internal
    ? "A publish would be refused"
    : reach + (takers.length && full_queues.length ? ", but a queue on its way is full" : "");
  const tone = internal || !takers.length ? "bad" : full_queues.length ? "warn" : "good";
  return h(
    "section",
    { class: `note ${tone}`, "aria-label": "Outcome" },
    h("h2", {}, title),
    internal &&
      h(
        "p",
        {},
        `The exchange is internal, so only another exchange can send to it. That way, ${reach.toLowerCase()}.`,
      ),
    takers.length > 0 && h("p", {}, links, rest > 0 && ` and ${count(rest)} more`),
    !queues.length &&
      !internal &&
      h("p", {}, "It would be dropped, or returned if it were published as mandatory."),
    full_queues
      .slice(0, PAGE_SIZE)
      .map(({ queue, sentence }) =>
        h("p", {}, link(["queues", vhost, queue]), ` is full. ${sentence}`),
      ),
    delayed_in !== null &&
      h("p", {}, "It would first wait in ", exchangeLink(vhost, delayed_in), "."),
    alternates.map(({ exchange, alternate }) =>
      h(
        "p",
        {},
        ["Nothing matches in ", exchangeLink(vhost, exchange)],
        [", which hands it to its alternate, ", exchangeLink(vhost, alternate), "."],
      ),
    ),
  );
}
