// Shows where a message would go, on the graph of its vhost.

import { exchangeId, path, query, request } from "../api.js";
import { h } from "../dom.js";
import { choice, pairs, text } from "../fields.js";
import { count, plural, reason, time } from "../format.js";
import { drawGraph } from "../graph.js";
import { go, reload, setQuery } from "../location.js";
import { PAGE_SIZE, table } from "../table.js";
import { topology } from "../topology.js";
import { button, empty, exchangeLink, heading, link, muted, section } from "../widgets.js";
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
  const { exchange: id, key = "", headers: json = "{}" } = page.query;
  const headers = JSON.parse(json);

  const { value: contents, at } = await page.snapshot(vhost, async () => {
    const [exchanges, queues, bindings] = await Promise.all([
      request("GET", path("exchanges", vhost)),
      request("GET", `${path("queues", vhost)}?columns=${QUEUE_FIELDS}`),
      request("GET", path("bindings", vhost)),
    ]);
    return { exchanges: /** @type {Exchange[]} */ (exchanges), queues, bindings };
  });
  const { value: result } = await page.snapshot(
    JSON.stringify([vhost, id, key, json]),
    async () => {
      const exchange = contents.exchanges.find(({ name }) => exchangeId(name) === id)?.name;
      if (exchange === undefined) return { graph: topology(contents) };
      const target = path("exchanges", vhost, id, "trace");
      /** @type {Trace} */
      const trace = await query(target, { routing_key: key, headers });
      return { trace, graph: topology(contents, { exchange, trace }) };
    },
  );
  const { trace, graph } = result;
  const exchanges = contents.exchanges.map(({ name }) => exchangeId(name));
  return [
    heading("Routes", muted("See where a message would go. Nothing is published.")),
    form(page, { vhosts, exchanges, vhost, id, key, headers }),
    trace
      ? outcome(vhost, trace)
      : !!id && h("p", { class: "note bad", role: "alert" }, "This vhost has no such exchange."),
    section(
      "Topology",
      graph.vertices.length ? drawGraph(vhost, graph) : empty("This vhost has no bindings."),
      [muted(`As of ${time(at)}`), button("Refresh", reload)],
    ),
    trace && section("Matching bindings", table(BINDING_COLUMNS, trace.bindings, "None match.")),
  ];
}

/** @type {WeakMap<Page, HTMLElement>} */
const forms = new WeakMap();

/**
 * The form is made once for a visit, since it holds what is being typed.
 * @param {Page} page
 * @param {{ vhosts: string[], exchanges: string[], vhost: string, id?: string, key: string, headers: Table }} given
 */
function form(page, given) {
  const made = forms.get(page);
  if (made) return made;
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
        vhost: vhost.value(),
        exchange: exchange.value(),
        key: key.value(),
        headers: json === "{}" ? "" : json,
      });
    } catch (error) {
      alert.textContent = reason(error);
      alert.hidden = false;
    }
  }
  const submit = h("button", { class: "primary" }, "Trace");
  const row = h("div", { class: "inline" }, vhost.node, exchange.node, key.node, submit);
  const element = h("form", { class: "card", onsubmit }, row, headers.node, alert);
  forms.set(page, element);
  return element;
}

/**
 * @param {string} vhost
 * @param {Trace} trace
 */
function outcome(vhost, { queues, alternates, delayed_in }) {
  const links = queues
    .slice(0, PAGE_SIZE)
    .map((queue, index) => [index > 0 && ", ", link(["queues", vhost, queue])]);
  const rest = queues.length - links.length;
  return h(
    "section",
    { class: `note ${queues.length ? "good" : "bad"}`, "aria-label": "Outcome" },
    h("h2", {}, `${queues.length ? plural(queues.length, "queue") : "No queue"} would get it`),
    queues.length
      ? h("p", {}, links, rest > 0 && ` and ${count(rest)} more`)
      : h("p", {}, "It would be dropped, or returned if it were published as mandatory."),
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
