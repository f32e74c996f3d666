// Shovels and federation links: who may read them, and how they and their ends are named.

import { exchangeId, scoped } from "./api.js";
import { badge, code, exchangeLabel, link, muted, name, quoted } from "./widgets.js";

/** @import { Page } from "./page.js" */
/** @import { Binding, Link, LinkEnd, Queue } from "./types.js" */

/**
 * The parameter that defines a shovel, or all links of an upstream.
 * @typedef {{ component: string, vhost: string, name: string }} LinkKey
 */

export const SHOVEL = "shovel";
export const UPSTREAM = "federation-upstream";
/** A set that overrides a member's settings defines that member's links. */
export const UPSTREAM_SET = "federation-upstream-set";
export const LINK_TAGS = ["monitoring", "policymaker"];

/** @type {Record<Link["state"], [label: string, tone: string]>} */
const STATES = {
  starting: ["Starting", ""],
  running: ["Running", "good"],
  blocked: ["Blocked", "warn"],
  down: ["Down", "bad"],
  paused: ["Paused", "warn"],
};

/** @param {Page} page */
export const maySeeLinks = (page) => LINK_TAGS.some((tag) => page.may(tag));

/**
 * A user who may not see links gets none, so that the pages which mention them still work.
 * @param {Page} page
 * @param {string} [vhost] in which they are defined; a link may have its ends in others
 * @returns {Promise<Link[]>}
 */
export const readLinks = async (page, vhost = "") =>
  maySeeLinks(page) ? page.get(scoped("links", vhost)) : [];

/**
 * @param {Link} link
 * @returns {LinkKey}
 */
export const keyOf = ({ component, vhost, parameter }) => ({ component, vhost, name: parameter });

/**
 * @param {LinkKey} a
 * @param {LinkKey} b
 */
export const isSame = (a, b) =>
  a.component === b.component && a.vhost === b.vhost && a.name === b.name;

/**
 * A link of an upstream may be defined by a set, of which that upstream is a member.
 * @param {Link} link
 * @param {LinkKey} key
 */
export const belongsTo = (link, key) =>
  isSame(keyOf(link), key) ||
  (link.type !== "shovel" && isSame({ ...link, component: UPSTREAM }, key));

/** @param {LinkKey} key */
export const nounOf = ({ component }) =>
  ({ [SHOVEL]: "shovel", [UPSTREAM]: "upstream" })[component] ?? "set";

/** @param {LinkKey} key */
export const addressOf = (key) => ["links", key.vhost, key.name, nounOf(key)];

/** @param {Link} one */
export const linkTo = (one) => link(addressOf(keyOf(one)), one.name);

/** @param {Link} link */
export const kindOf = ({ type }) => (type === "shovel" ? type : `federated ${type}`);

/** @param {Link["state"]} state */
export const toneOf = (state) => STATES[state][1];

/** @param {Link["state"]} state */
export const stateBadge = (state) => badge(...STATES[state]);

/**
 * An imported link has no author until it is first resumed.
 * @param {Link} link
 */
export const isImported = ({ state, author }) => state === "paused" && author === null;

/**
 * An import stores even an invalid definition, and its link has no ends.
 * @param {Link} link
 */
export const isValid = ({ source }) => source.uri !== "";

/**
 * What messages come from or go to. A source with an exchange also has a queue, which is the link's own.
 * @param {LinkEnd} end
 * @returns {{ kind: "exchange" | "queue", name: string } | undefined} nothing for a destination
 *   at which each message goes to the exchange that it was first published to
 */
export function resourceOf({ exchange, queue }) {
  if (exchange !== null) return { kind: "exchange", name: exchange };
  return queue === null ? undefined : { kind: "queue", name: queue };
}

/**
 * The host and port of a remote end.
 * @param {LinkEnd} end
 */
export const hostOf = ({ uri }) => uri.replace(/^\w+:\/\/|[/?].*/gs, "");

/**
 * Where an end is, as the rest of a phrase. That is nothing for the vhost that the reader has in mind.
 * @param {LinkEnd} end
 * @param {string} [vhost]
 */
export function placeOf(end, vhost) {
  if (!end.local) return [" at ", name(end.uri)];
  return end.vhost !== vhost && [" in the vhost ", name(end.vhost)];
}

/**
 * An end as a phrase, such as "queue orders at amqp://east:5672/%2F".
 * @param {LinkEnd} end
 * @param {string} [vhost] as for `placeOf`
 */
export function describeEnd(end, vhost) {
  if (end.uri === "") return muted("unknown");
  const resource = resourceOf(end);
  const key = !!end.routing_key && [" with key ", code(end.routing_key)];
  if (!resource) return ["exchange of each message", key, placeOf(end, vhost)];
  const label = exchangeLabel(resource.name);
  const address = [`${resource.kind}s`, end.vhost, exchangeId(resource.name)];
  const subject = end.local ? link(address, label) : quoted(label);
  return [`${resource.kind} `, subject, key, placeOf(end, vhost)];
}

/**
 * Those that feed or drain a queue or an exchange of this broker.
 * @param {Link[]} links
 * @param {"queue" | "exchange"} kind
 * @param {{ vhost: string, name: string }} resource
 */
export const linksAt = (links, kind, { vhost, name }) =>
  links.filter(({ source, destination }) =>
    [source, destination].some((end) => end.local && end.vhost === vhost && end[kind] === name),
  );

/**
 * Those of a queue, and those that feed it through an exchange to which it is bound.
 * @param {Link[]} links
 * @param {Queue} queue
 * @param {Binding[]} bindings
 */
export function linksOfQueue(links, queue, bindings) {
  const exchanges = new Set(bindings.map(({ source }) => source).filter(Boolean));
  const indirect = links.filter(
    ({ destination: { local, vhost, exchange } }) =>
      local && vhost === queue.vhost && exchanges.has(exchange ?? ""),
  );
  return [...new Set([...linksAt(links, "queue", queue), ...indirect])];
}
