// Which view each address shows, and the menu.

import { h } from "./dom.js";
import { LINK_TAGS } from "./links.js";
import { auditList } from "./views/audit.js";
import { bindingList } from "./views/bindings.js";
import { channelDetail, channelList } from "./views/channels.js";
import { clusterPage } from "./views/cluster.js";
import { connectionDetail, connectionList } from "./views/connections.js";
import { consumerList } from "./views/consumers.js";
import { definitions } from "./views/definitions.js";
import { delayedMessages, exchangeDetail } from "./views/exchange.js";
import { exchangeList } from "./views/exchanges.js";
import { incidentList } from "./views/incidents.js";
import { linkList, setDetail, shovelDetail, upstreamDetail } from "./views/links.js";
import { sessionDetail, sessionList } from "./views/mqtt.js";
import { overview } from "./views/overview.js";
import { permissionList, topicPermissionList } from "./views/permissions.js";
import { operatorPolicyDetail, policyDetail, policyList } from "./views/policies.js";
import { queueDetail, queueMessages } from "./views/queue.js";
import { queueList } from "./views/queues.js";
import { tracer } from "./views/trace.js";
import { tracing } from "./views/tracing.js";
import { userDetail, userList } from "./views/users.js";
import { vhostDetail, vhostList } from "./views/vhosts.js";
import { heading } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./page.js" */

/** @typedef {(page: Page, ...names: string[]) => Promise<Child>} View */

/**
 * Each `*` is a name, which the view gets as an argument.
 * @type {[string, View][]}
 */
const ROUTES = [
  ["", overview],
  ["queues", queueList],
  ["queues/*/*", queueDetail],
  ["queues/*/*/messages", queueMessages],
  ["exchanges", exchangeList],
  ["exchanges/*/*", exchangeDetail],
  ["exchanges/*/*/delayed", delayedMessages],
  ["bindings", bindingList],
  ["links", linkList],
  ["links/*/*/shovel", shovelDetail],
  ["links/*/*/upstream", upstreamDetail],
  ["links/*/*/set", setDetail],
  ["routes", tracer],
  ["tracing", tracing],
  ["incidents", incidentList],
  ["cluster", clusterPage],
  ["connections", connectionList],
  ["connections/*", connectionDetail],
  ["channels", channelList],
  ["channels/*", channelDetail],
  ["consumers", consumerList],
  ["mqtt", sessionList],
  ["mqtt/*/*", sessionDetail],
  ["vhosts", vhostList],
  ["vhosts/*", vhostDetail],
  ["users", userList],
  ["users/*", userDetail],
  ["permissions", permissionList],
  ["permissions/topic", topicPermissionList],
  ["policies", policyList],
  ["policies/*/*", policyDetail],
  ["policies/*/*/operator", operatorPolicyDetail],
  ["definitions", definitions],
  ["audit", auditList],
];

/**
 * Groups of entries: the first part of the address, the label, and the tags of which a user needs one.
 * @type {[string, string, ...string[]][][]}
 */
export const MENU = [
  [
    ["", "Overview"],
    ["routes", "Routes"],
    ["tracing", "Tracing"],
    ["incidents", "Incidents"],
    ["cluster", "Cluster"],
  ],
  [
    ["queues", "Queues"],
    ["exchanges", "Exchanges"],
    ["bindings", "Bindings"],
    ["links", "Links", ...LINK_TAGS],
  ],
  [
    ["connections", "Connections"],
    ["channels", "Channels"],
    ["consumers", "Consumers"],
    ["mqtt", "MQTT sessions"],
  ],
  [
    ["vhosts", "Vhosts"],
    ["policies", "Policies", "policymaker"],
    ["users", "Users", "administrator"],
    ["permissions", "Permissions", "administrator"],
    ["definitions", "Definitions", "administrator"],
    ["audit", "Audit", "administrator"],
  ],
];

/**
 * @param {Page} page
 * @param {string[]} parts
 * @returns {Promise<Child>}
 */
export async function render(page, parts) {
  for (const [route, view] of ROUTES) {
    const pattern = route ? route.split("/") : [];
    if (pattern.length !== parts.length) continue;
    if (pattern.every((word, index) => word === "*" || word === parts[index])) {
      return view(page, ...parts.filter((_, index) => pattern[index] === "*"));
    }
  }
  return [heading("No such page"), h("p", {}, "The console has nothing at this address.")];
}
