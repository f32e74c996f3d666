// What has recently gone wrong for clients.

import { exchangeId, scoped } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { href } from "../location.js";
import { list } from "../table.js";
import { badge, clientLink, code, exchangeLink, heading, link, muted, name } from "../widgets.js";
import { explain } from "./discards.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Incident, Table } from "../types.js" */

/**
 * @param {string} vhost
 * @param {string} exchange
 * @param {string} key
 * @param {Table | null} table its headers, unless they were not kept
 * @param {string} end
 */
function route(vhost, exchange, key, table, end) {
  const headers = table && Object.keys(table).length ? JSON.stringify(table) : "";
  const message = { exchange: exchangeId(exchange), key, headers, partial: table ? "" : "true" };
  const trace = href(["routes"], { vhost, ...message });
  return [
    [" Sent to ", exchangeLink(vhost, exchange), " with key ", code(key), end],
    h("a", { href: trace }, "Trace"),
  ];
}

/** @param {Incident} incident */
function describe(incident) {
  const { vhost } = incident;
  if (incident.kind === "unroutable") {
    const { exchange, routing_key, headers, returned, protocol } = incident;
    const how = protocol === "http" ? "over HTTP" : returned ? "and returned" : "and dropped";
    return [
      badge("Unroutable", "warn"),
      route(vhost, exchange, routing_key, headers, `, ${how}. `),
    ];
  } else if (incident.kind === "dropped") {
    const { queue, delayed, reason, exchange, routing_key } = incident;
    return [
      [badge("Dropped", "bad"), " From ", link([delayed ? "exchanges" : "queues", vhost, queue])],
      `. ${explain(reason)}.`,
      exchange !== null && route(vhost, exchange, routing_key ?? "", null, ". "),
    ];
  }
  return [badge(`Error ${incident.code}`, "bad"), " ", name(incident.text)];
}

/** @param {Incident} incident */
function words(incident) {
  const { kind, client } = incident;
  const common = [kind, client?.name, client?.user, client?.peer];
  if (kind === "channel_error") return [...common, incident.code, incident.text];
  const loss = kind === "dropped" ? [incident.queue, incident.reason] : [];
  return [...common, ...loss, incident.exchange, incident.routing_key];
}

/** @type {Column<Incident>[]} */
const COLUMNS = [
  {
    label: "Last seen",
    sort: "at",
    cell: ({ at, first_at }) => [
      h("time", {}, moment(at)),
      moment(first_at) !== moment(at) &&
        h("div", {}, muted(["since ", h("time", {}, moment(first_at))])),
    ],
  },
  {
    label: "What happened",
    sort: "kind",
    style: "prose",
    cell: (incident) => [
      describe(incident),
      incident.client && h("div", {}, muted("By "), clientLink(incident.client)),
    ],
  },
  { label: "Times", sort: "count", style: "number", cell: (one) => count(one.count) },
];

/** @param {Page} page */
export async function incidentList(page) {
  /** @type {{ since: number, incidents: Incident[] }} */
  const { since, incidents } = await page.get(`${scoped("incidents", page.vhost)}?report=true`);
  return [
    heading("Incidents", muted("Recent unroutable publishes, dropped messages and channel errors")),
    h(
      "p",
      { class: "muted" },
      `The list goes back to ${moment(since)}. `,
      "The broker forgets incidents at a restart or a failover, and a vhost’s oldest when it has too many.",
    ),
    await list(
      page,
      {
        noun: "incidents",
        order: "-at",
        columns: COLUMNS,
        vhost: ({ vhost }) => vhost,
        words,
      },
      incidents,
    ),
  ];
}
