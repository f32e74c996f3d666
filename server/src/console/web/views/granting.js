// The dialogs that grant, change and revoke a permission or a topic permission.

import { ApiError, create, path, replace, request } from "../api.js";
import { ask } from "../dialog.js";
import { choice, nearest, text } from "../fields.js";
import { plural } from "../format.js";
import { quoted, quotedList } from "../widgets.js";
import { closing } from "./closing.js";
import { routingType } from "./exchanges.js";

/** @import { Effect } from "../dialog.js" */
/** @import { Consumer, Exchange, Permission, Queue } from "../types.js" */

/** @typedef {"permissions" | "topic-permissions"} Kind */
/** @typedef {{ users: string[], vhosts: string[] }} Choices */

export const EXCHANGE_FIELDS = "vhost,name,type,arguments.x-delayed-type";

/** @type {Effect} */
const NO_EFFECT = { messages: 0, sentences: [] };

/**
 * @param {Kind} kind
 * @param {Partial<Permission>} given
 * @param {Choices} [among] for a new one, which starts with nobody chosen and gives no right
 */
export function editPermission(kind, given, among) {
  const isTopic = kind === "topic-permissions";
  const user = choice("User", among ? ["", ...among.users] : [String(given.user)], given.user);
  const vhost = choice("Vhost", among ? ["", ...among.vhosts] : [String(given.vhost)], given.vhost);
  const exchange = text("Exchange", { required: true, readonly: !among, value: given.exchange });
  const configure = pattern("Configure", given.configure);
  // A topic permission only takes away, so the one that changes nothing allows every key.
  const initial = isTopic ? ".*" : "";
  const write = pattern("Write", given.write ?? initial);
  const read = pattern("Read", given.read ?? initial);
  ask({
    title: among ? "Grant a permission" : "Change this permission",
    text: [
      `Each is a regular expression over ${isTopic ? "routing keys" : "names"}. `,
      "An empty one allows nothing, and “.*” everything.",
    ],
    fields: [user, vhost, isTopic ? exchange : configure, write, read],
    verb: among ? "Grant" : "Save",
    async preview() {
      if (isTopic) return ifNoTopic(vhost.value(), exchange.value());
      if (among || read.value() === given.read) return NO_EFFECT;
      return cancelling(user.value(), vhost.value(), read.value());
    },
    async run() {
      const key = { vhost: vhost.value(), user: user.value() };
      const body = {
        ...(isTopic ? { exchange: exchange.value() } : { configure: configure.value() }),
        write: write.value(),
        read: read.value(),
      };
      if (among) await create(kind, key, body, isTopic ? { exchange: exchange.value() } : {});
      else await replace(path(kind, key.vhost, key.user), given, body);
      return "The permission is saved.";
    },
  });
}

/**
 * @param {string} label
 * @param {string} [value]
 */
const pattern = (label, value) => text(label, { value, placeholder: "nothing" }, [".*"]);

/**
 * The broker takes a topic permission for any name, and heeds it only at a topic exchange.
 * @param {string} vhost
 * @param {string} name
 * @returns {Promise<Effect>}
 */
async function ifNoTopic(vhost, name) {
  /** @type {Exchange[]} */
  const all = await request("GET", `${path("exchanges", vhost)}?columns=${EXCHANGE_FIELDS}`);
  const topics = all.filter((it) => routingType(it) === "topic").map((it) => it.name);
  if (topics.includes(name)) return NO_EFFECT;
  const [found, meant] = [all.find((it) => it.name === name), nearest(name, topics)];
  const sentences = [
    found
      ? [quoted(name), ` is a ${routingType(found)} exchange.`]
      : ["There is no exchange ", quoted(name), " in ", quoted(vhost), "."],
    "This restricts nothing until a topic exchange has that name.",
    !found && meant && ["Did you mean ", quoted(meant), "?"],
  ];
  return { messages: 0, warns: true, sentences, verb: "Save anyway" };
}

/**
 * The consumers that are cancelled when a user may read only what a pattern matches.
 * @param {string} user
 * @param {string} vhost
 * @param {string} read
 * @returns {Promise<Effect>}
 */
async function cancelling(user, vhost, read) {
  /** @type {[Consumer[], Queue[], Set<string>]} */
  const [consumers, queues, readable] = await Promise.all([
    request("GET", `${path("consumers", vhost)}?columns=queue,channel_details.user`),
    request("GET", `${path("queues", vhost)}?columns=name,auto_delete,consumers,messages`),
    queuesMatching(vhost, read),
  ]);
  const cancelled = consumers.filter(
    ({ queue, channel_details }) => channel_details.user === user && !readable.has(queue.name),
  );
  if (!cancelled.length) return NO_EFFECT;
  const byQueue = Map.groupBy(cancelled, ({ queue }) => queue.name);
  const left = queues.filter(({ name }) => byQueue.has(name));
  const going = left.filter(
    (it) => it.auto_delete && byQueue.get(it.name)?.length === it.consumers,
  );
  const lost = going.reduce((total, { messages }) => total + messages, 0);
  const sentences = [
    [`This cancels ${plural(cancelled.length, "consumer")}, of `, quotedList(left), "."],
    going.length > 0 && [
      "That deletes the auto-delete ",
      quotedList(going),
      `, with ${plural(lost, "message")}.`,
    ],
  ];
  return { messages: lost, warns: true, sentences, verb: "Save anyway" };
}

/**
 * Only the broker knows the syntax of its patterns. Its filter ignores case unless told not to.
 * @param {string} vhost
 * @param {string} pattern
 */
async function queuesMatching(vhost, pattern) {
  if (!pattern) return new Set();
  const search = new URLSearchParams({
    name: `(?-i)${pattern}`,
    use_regex: "true",
    columns: "name",
  });
  /** @type {Queue[]} */
  const queues = await request("GET", `${path("queues", vhost)}?${search}`).catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 400) throw error;
    throw new Error(`Read: ${error.message.replace(/^name: |\(\?-?i\)/g, "")}`);
  });
  return new Set(queues.map(({ name }) => name));
}

/**
 * @param {Kind} kind
 * @param {Permission} permission
 */
export function revoke(kind, { user, vhost, exchange }) {
  const isTopic = exchange !== undefined;
  ask({
    title: "Revoke this permission?",
    text: isTopic
      ? [
          quoted(user),
          " is no longer held to certain routing keys on ",
          quoted(exchange),
          " in ",
          quoted(vhost),
          ".",
        ]
      : [quoted(user), " can no longer use the vhost ", quoted(vhost), "."],
    loss: isTopic ? undefined : () => closing((one) => one.user === user && one.vhost === vhost),
    verb: "Revoke",
    destroys: true,
    async run() {
      await request("DELETE", path(kind, vhost, user, ...(isTopic ? [exchange] : [])));
      return "The permission is revoked.";
    },
  });
}
