// The ways that messages can take through a vhost, as a graph.

import { literal } from "./format.js";

/** @import { Binding, Exchange, Queue, Resource, Trace } from "./types.js" */

/**
 * @typedef {object} Vertex
 * @property {"exchange" | "queue"} kind
 * @property {string} name
 * @property {string} [type] absent if something points here but it does not exist
 * @property {boolean} isReached by the traced message
 * @property {"overflows" | "refuses"} [trouble] what it would do with that message
 *
 * @typedef {object} Edge
 * @property {Vertex} from
 * @property {Vertex} to
 * @property {"binding" | "alternate" | "dead-letter"} kind
 * @property {string[]} labels one for each binding, those that match first
 * @property {boolean} isTaken by the traced message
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
 * @param {{ exchanges: Exchange[], queues: Queue[], bindings: Binding[] }} vhost
 * @param {{ exchange: string, trace: Trace }} [traced] limits the graph to what lies downstream
 * @returns {Graph}
 */
export function topology({ exchanges, queues, bindings }, traced) {
  /** @type {Map<string, Vertex>} */
  const vertices = new Map();
  /** @type {Map<Vertex, Map<Vertex, Edge[]>>} */
  const exits = new Map();

  /**
   * @param {Vertex["kind"]} kind
   * @param {string} name
   */
  function vertex(kind, name) {
    const found = vertices.get(`${kind} ${name}`) ?? { kind, name, isReached: false };
    vertices.set(`${kind} ${name}`, found);
    return found;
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
    const targets = exits.get(from) ?? new Map();
    /** @type {Edge[]} */
    const parallel = targets.get(to) ?? [];
    exits.set(from, targets.set(to, parallel));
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
