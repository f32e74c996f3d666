// The ways that messages can take through a vhost, as a graph.

import { literal } from "./format.js";
import { isValid, resourceOf } from "./links.js";

/** @import { Binding, Exchange, Link, LinkEnd, Queue, Resource, Trace } from "./types.js" */

/**
 * @typedef {object} Vertex
 * @property {"exchange" | "queue"} kind
 * @property {string} name
 * @property {string} [type] absent if something points here but it does not exist
 * @property {LinkEnd} [end] of a link, if this is on another broker or in another vhost
 * @property {boolean} [isAny] it stands for whichever exchange a shovelled message was first sent to
 * @property {boolean} isReached by the traced message
 * @property {"overflows" | "refuses"} [trouble] what it would do with that message
 *
 * @typedef {object} Edge
 * @property {Vertex} from
 * @property {Vertex} to
 * @property {"binding" | "alternate" | "dead-letter" | "link"} kind
 * @property {string[]} labels one for each binding, those that match first
 * @property {boolean} isTaken by the traced message
 * @property {Link} [link]
 *
 * @typedef {{ vertices: Vertex[], edges: Edge[], omitted: number }} Graph
 */

/** More than this cannot be taken in at a glance. */
const MOST_VERTICES = 60;

/**
 * @param {Resource} resource
 * @param {string} argument
 * @param {string} key the same in a policy, over which the argument wins
 */
function setting(resource, argument, key) {
  const value = resource.arguments[argument] ?? resource.effective_policy_definition?.[key];
  return typeof value === "string" ? value : undefined;
}

/** @param {Binding} binding */
function describe({ routing_key, arguments: table }) {
  const conditions = Object.entries(table).filter(([key]) => key !== "x-match");
  return routing_key || conditions.map(([key, value]) => `${key}=${literal(value)}`).join(" ");
}

/** @param {Binding} binding */
const identity = (binding) =>
  JSON.stringify([
    binding.source,
    binding.destination_type,
    binding.destination,
    binding.properties_key,
  ]);

/**
 * @param {{ name: string, exchanges: Exchange[], queues: Queue[], bindings: Binding[], links: Link[] }} vhost
 * @param {{ exchange: string, trace: Trace }} [traced] limits the graph to what lies downstream
 * @returns {Graph}
 */
export function topology({ name: vhost, exchanges, queues, bindings, links }, traced) {
  /** @type {Map<string, Vertex>} */
  const vertices = new Map();
  /** @type {Map<Vertex, Map<Vertex, Edge[]>>} */
  const exits = new Map();

  /**
   * @param {Vertex["kind"]} kind
   * @param {string} name
   * @param {unknown} [place] tells it from one of that name in this vhost
   */
  function vertex(kind, name, place) {
    const id = JSON.stringify([kind, name, place]);
    const found = vertices.get(id) ?? { kind, name, isReached: false };
    vertices.set(id, found);
    return found;
  }

  const isHere = (/** @type {LinkEnd} */ end) => end.local && end.vhost === vhost;

  /** @param {LinkEnd} end */
  function endVertex(end) {
    const resource = resourceOf(end);
    if (resource && isHere(end)) {
      // A link's own queue is drawn with its binding, so the link starts there.
      const own = queues.find(({ name }) => name === end.queue);
      return own ? vertex("queue", own.name) : vertex(resource.kind, resource.name);
    }
    const { kind, name } = resource ?? /** @type {const} */ ({ kind: "exchange", name: "" });
    const place = [end.local ? "" : end.uri, end.vhost, !resource];
    return Object.assign(vertex(kind, name, place), { end, isAny: !resource });
  }

  /**
   * @param {Vertex} from
   * @param {Vertex} to
   */
  function edgesBetween(from, to) {
    const targets = exits.get(from) ?? new Map();
    /** @type {Edge[]} */
    const parallel = targets.get(to) ?? [];
    exits.set(from, targets.set(to, parallel));
    return parallel;
  }

  // An internal exchange refuses the publish, so the message goes nowhere.
  const isSent = !traced?.trace.internal;

  /**
   * @param {Edge["kind"]} kind
   * @param {Vertex} from
   * @param {Vertex} to
   * @param {string} label
   */
  function connect(kind, from, to, label, isTaken = false) {
    const parallel = edgesBetween(from, to);
    const edge = parallel.find((edge) => edge.kind === kind);
    if (edge) edge.labels.push(label);
    else parallel.push({ from, to, kind, labels: [label], isTaken: isTaken && isSent });
    to.isReached ||= isTaken && isSent;
  }

  const matched = new Set(traced?.trace.bindings.map(identity));
  // Every queue is bound to the default exchange, which is only worth drawing where it is used.
  const others = bindings.filter((binding) => binding.source && !matched.has(identity(binding)));
  for (const binding of [...(traced?.trace.bindings ?? []), ...others]) {
    const from = vertex("exchange", binding.source);
    const to = vertex(binding.destination_type, binding.destination);
    connect("binding", from, to, describe(binding), matched.has(identity(binding)));
  }
  for (const exchange of exchanges) {
    const from = Object.assign(vertex("exchange", exchange.name), { type: exchange.type });
    const alternate = setting(exchange, "alternate-exchange", "alternate-exchange");
    if (alternate === undefined) continue;
    const isTaken = traced?.trace.alternates.some((used) => used.exchange === exchange.name);
    connect("alternate", from, vertex("exchange", alternate), "alternate", isTaken);
  }
  for (const queue of queues) {
    const from = Object.assign(vertex("queue", queue.name), { type: queue.type });
    const exchange = setting(queue, "x-dead-letter-exchange", "dead-letter-exchange");
    const key = setting(queue, "x-dead-letter-routing-key", "dead-letter-routing-key");
    if (exchange === undefined) continue;
    const to = exchange === "" && key ? vertex("queue", key) : vertex("exchange", exchange);
    connect("dead-letter", from, to, "dead letters");
  }
  for (const link of links.filter(isValid)) {
    if (link.vhost !== vhost && !isHere(link.source) && !isHere(link.destination)) continue;
    const [from, to] = [link.source, link.destination].map(endVertex);
    edgesBetween(from, to).push({
      from,
      to,
      kind: "link",
      labels: [link.name],
      isTaken: false,
      link,
    });
  }

  for (const { queue, overflow } of traced?.trace.full_queues ?? []) {
    vertex("queue", queue).trouble = overflow === "drop-head" ? "overflows" : "refuses";
  }
  if (traced?.trace.internal) vertex("exchange", traced.exchange).trouble = "refuses";

  const edgesFrom = (/** @type {Vertex} */ from) => [...(exits.get(from)?.values() ?? [])].flat();
  const start = traced && Object.assign(vertex("exchange", traced.exchange), { isReached: true });
  const relevant = downstream(
    start ? [start] : sourcesFirst([...exits.keys()], edgesFrom),
    edgesFrom,
  );
  const drawn = new Set(
    relevant.sort((a, b) => Number(b.isReached) - Number(a.isReached)).slice(0, MOST_VERTICES),
  );
  return {
    vertices: [...drawn],
    edges: [...drawn].flatMap(edgesFrom).filter(({ to }) => drawn.has(to)),
    omitted: relevant.length - drawn.size,
  };
}

/**
 * Puts first where publishers most likely send: the exchanges to which nothing leads.
 * @param {Vertex[]} vertices
 * @param {(vertex: Vertex) => Edge[]} edgesFrom
 */
function sourcesFirst(vertices, edgesFrom) {
  const targets = new Set(vertices.flatMap(edgesFrom).map(({ to }) => to));
  const rank = (/** @type {Vertex} */ v) => 2 * Number(v.kind === "queue") + Number(targets.has(v));
  return vertices.sort((a, b) => rank(a) - rank(b));
}

/**
 * All that can be reached from each start in turn, nearest first.
 * @param {Vertex[]} starts
 * @param {(vertex: Vertex) => Edge[]} edgesFrom
 */
function downstream(starts, edgesFrom) {
  /** @type {Set<Vertex>} */
  const seen = new Set();
  for (const start of starts) {
    const waiting = [start];
    for (const vertex of waiting) {
      if (seen.has(vertex)) continue;
      seen.add(vertex);
      for (const { to } of edgesFrom(vertex)) waiting.push(to);
    }
  }
  return [...seen];
}
