// The dialogs that pause, resume, restart and delete a shovel, or an upstream with all its links.

import { path, request } from "../api.js";
import { ask } from "../dialog.js";
import { count, plural } from "../format.js";
import { belongsTo, describeEnd, isImported, isValid, nounOf } from "../links.js";
import { placeOf, SHOVEL, UPSTREAM } from "../links.js";
import { goToList } from "../location.js";
import { button, quoted, quotedList } from "../widgets.js";

/** @import { Effect } from "../dialog.js" */
/** @import { Child } from "../dom.js" */
/** @import { LinkKey } from "../links.js" */
/** @import { Link, LinkParameter, Policy } from "../types.js" */

const MOST_SENTENCES = 5;

/** @param {LinkKey} key */
const parameterPath = ({ component, vhost, name }) => path("parameters", component, vhost, name);

/**
 * @param {LinkKey} key
 * @param {"pause" | "resume" | "restart"} verb
 */
const control = ({ component, vhost, name }, verb) =>
  request("PUT", path("links", component, vhost, name, verb));

/**
 * @param {LinkKey} key
 * @returns {Promise<[LinkParameter, Link[]]>}
 */
async function readAfresh(key) {
  /** @type {[LinkParameter, Link[]]} */
  const [parameter, links] = await Promise.all([
    request("GET", parameterPath(key)),
    request("GET", path("links", key.vhost)),
  ]);
  return [parameter, links.filter((link) => belongsTo(link, key))];
}

/**
 * @param {Link[]} links
 * @param {(link: Link) => Child} sentence
 */
const firstFew = (links, sentence) => [
  ...links.slice(0, MOST_SENTENCES).map(sentence),
  links.length > MOST_SENTENCES && `And so on for ${count(links.length - MOST_SENTENCES)} more.`,
];

/**
 * The addresses of an upstream, without their logins.
 * @param {LinkParameter} upstream
 */
export const upstreamUris = ({ value }) =>
  [value?.uri ?? []].flat().map((uri) => String(uri).replace(/\/\/[^/]*@/, "//"));

/** @param {LinkKey} key */
const subject = (key) => [key.component !== SHOVEL && "Each link of ", quoted(key.name)];

/**
 * @param {LinkKey} key
 * @param {boolean} isPaused
 * @param {string} [style]
 */
export const pauseOrResume = (key, isPaused, style) =>
  isPaused ? button("Resume", () => resume(key), style) : button("Pause", () => pause(key), style);

/** @param {LinkKey} key */
function pause(key) {
  ask({
    title: `Pause this ${nounOf(key)}?`,
    text: [
      [
        subject(key),
        " finishes the messages in flight, and takes no more until someone resumes it. ",
      ],
      "Meanwhile messages pile up at its source.",
    ],
    verb: "Pause",
    async run() {
      await control(key, "pause");
      return `The ${nounOf(key)} is paused.`;
    },
  });
}

/** @param {Link} link */
function taking(link) {
  const { type, source, reason } = link;
  if (!isValid(link)) return `It cannot run, because ${reason}.`;
  const from = ["It starts taking messages from the ", describeEnd(source)];
  if (source.exchange !== null) return [from, ", as copies."];
  const when = type === "queue" ? ", whenever a consumer here has room" : "";
  return [from, `${when}. The consumers there do not get those.`];
}

/**
 * @param {LinkKey} key
 * @returns {Promise<Effect>}
 */
async function resumption(key) {
  const [parameter, links] = await readAfresh(key);
  const uris = upstreamUris(parameter).map((name) => ({ name }));
  const idle = !links.length &&
    uris.length > 0 && [
      "Once a policy uses it, it starts taking messages from ",
      quotedList(uris),
      ".",
    ];
  const warns = links.some(isImported) || (parameter.paused && !parameter.author);
  const origin =
    "It was imported, and has not run since. Make sure that this is the broker that should get these messages.";
  return { messages: 0, warns, sentences: [...firstFew(links, taking), idle, warns && origin] };
}

/** @param {LinkKey} key */
function resume(key) {
  ask({
    title: `Resume this ${nounOf(key)}?`,
    text: [quoted(key.name), " in the vhost ", quoted(key.vhost), " runs at once."],
    loss: () => resumption(key),
    verb: "Resume",
    async run() {
      await control(key, "resume");
      return `The ${nounOf(key)} is resumed.`;
    },
  });
}

/** @param {LinkKey} key */
export function restart(key) {
  ask({
    title: `Restart this ${nounOf(key)}?`,
    text: [subject(key), " finishes the messages in flight, and connects again at once."],
    verb: "Restart",
    async run() {
      await control(key, "restart");
      return `The ${nounOf(key)} is restarting.`;
    },
  });
}

/**
 * What becomes of the durable queue that a link from an exchange keeps at its source.
 * @param {Link} link
 * @param {boolean} isKept by the upstream's own setting
 */
function fateOfQueue(link, isKept) {
  const { source, state, backlog } = link;
  const queue = ["durable queue ", source.queue !== null && quoted(source.queue), placeOf(source)];
  const messages = backlog === null ? "all that is" : plural(backlog, "message");
  const discarded = [queue, ` is deleted, with ${messages} in it.`];
  const stays = "and goes on filling until you delete it there.";
  if (isKept) return ["By its resource-cleanup-mode, its ", queue, ` stays, ${stays}`];
  if (isImported(link))
    return ["If it ran here before it was imported, its ", queue, ` stays, ${stays}`];
  if (state === "paused") return ["It is not connected, so its ", queue, ` stays, ${stays}`];
  if (state === "running" || state === "blocked") return ["Its ", discarded];
  return [
    "If it is connected to its source, its ",
    discarded,
    ` If not, that queue stays, ${stays}`,
  ];
}

/** @param {LinkParameter} upstream */
const keepsQueues = ({ value }) => value?.["resource-cleanup-mode"] === "never";

/**
 * @param {Link[]} links that are about to end
 * @param {(link: Link) => boolean} isKept
 * @returns {Effect}
 */
function ofOwnQueues(links, isKept) {
  const owners = links.filter(({ source }) => source.exchange !== null);
  return {
    messages: owners.reduce((total, { backlog }) => total + (backlog ?? 0), 0),
    warns: owners.length > 0,
    sentences: firstFew(owners, (link) => fateOfQueue(link, isKept(link))),
  };
}

/**
 * @param {LinkKey} key
 * @returns {Promise<Effect>}
 */
async function deletion(key) {
  const isShovel = key.component === SHOVEL;
  /** @type {[[LinkParameter, Link[]], Policy[]]} */
  const [[parameter, links], policies] = await Promise.all([
    readAfresh(key),
    isShovel ? [] : request("GET", path("policies", key.vhost)),
  ]);
  const queues = ofOwnQueues(links, () => keepsQueues(parameter));
  const naming = policies.filter(({ definition }) => definition[key.component] === key.name);
  const sentences = [
    !isShovel && links.length > 0 && `This ends ${plural(links.length, "link")}.`,
    ...queues.sentences,
    links.some(({ source }) => source.exchange === null && source.queue !== null) &&
      "What it has not yet taken from a queue stays in that queue.",
    naming.length > 0 && ["Policies that name it stay: ", quotedList(naming), "."],
  ];
  return { ...queues, sentences };
}

/**
 * What ends with an exchange if it is federated. A user who may not see links is told nothing.
 * @param {string} vhost
 * @param {string} exchange
 * @returns {Promise<Effect>}
 */
export async function ofFederation(vhost, exchange) {
  /** @type {Link[]} */
  const all = await request("GET", path("links", vhost));
  const links = all.filter(({ type, resource }) => type === "exchange" && resource === exchange);
  if (!links.length) return { messages: 0, sentences: [] };
  /** @type {LinkParameter[]} */
  const upstreams = await request("GET", path("parameters", UPSTREAM));
  const queues = ofOwnQueues(links, (link) =>
    upstreams.some((one) => belongsTo(link, one) && keepsQueues(one)),
  );
  const ending = ["Its federation from ", quotedList(links), " ends."];
  return { ...queues, sentences: [ending, ...queues.sentences] };
}

/** @param {LinkKey} key */
export function remove(key) {
  ask({
    title: `Delete this ${nounOf(key)}?`,
    text: [quoted(key.name), " in the vhost ", quoted(key.vhost), " goes for good."],
    loss: () => deletion(key),
    verb: "Delete",
    destroys: true,
    async run() {
      await request("DELETE", parameterPath(key));
      goToList("links");
      return `The ${nounOf(key)} is deleted.`;
    },
  });
}
