// What has recently gone wrong for clients.

import { exchangeId, scoped } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { href } from "../location.js";
import { list } from "../table.js";
import { badge, clientLink, code, exchangeLink, heading, muted, name } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Incident } from "../types.js" */

/** @param {Incident} incident */
function describe(incident) {
  if (incident.kind !== "unroutable") {
    return [badge(`Error ${incident.code}`, "bad"), " ", name(incident.text)];
  }
  const { vhost, exchange, routing_key: key, returned } = incident;
  const trace = href(["routes"], { vhost, exchange: exchangeId(exchange), key });
  return [
    [badge("Unroutable", "warn"), " Sent to ", exchangeLink(vhost, exchange), " with key "],
    [code(key), returned ? ", and returned. " : ", and dropped. "],
    h("a", { href: trace }, "Trace"),
  ];
}

/** @type {Column<Incident>[]} */
const COLUMNS = [
  { label: "Last seen", sort: "at", cell: ({ at }) => h("time", {}, moment(at)) },
  {
    label: "What happened",
    sort: "kind",
    style: "prose",
    cell: (incident) => [
      describe(incident),
      h("div", {}, muted("By "), clientLink(incident.client)),
    ],
  },
  { label: "Times", sort: "count", style: "number minor", cell: (one) => count(one.count) },
];

/** @param {Page} page */
export async function incidentList(page) {
  /** @type {Incident[]} */
  const incidents = await page.get(scoped("incidents", page.vhost));
  return [
    heading("Incidents", muted("Recent unroutable publishes and channel errors")),
    await list(
      page,
      {
        noun: "incidents",
        order: "-at",
        columns: COLUMNS,
        vhost: ({ vhost }) => vhost,
        words: ({ client, ...incident }) => [
          ...[incident.kind, client.name, client.user, client.peer],
          ...(incident.kind === "unroutable"
            ? [incident.exchange, incident.routing_key]
            : [incident.code, incident.text]),
        ],
      },
      incidents,
    ),
  ];
}
