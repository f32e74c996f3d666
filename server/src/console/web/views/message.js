// One message: its state, why it died, its body, and its headers and properties.

import { decodeBase64, renderings } from "../body.js";
import { h } from "../dom.js";
import { plain, plainTable, rowsOf, show } from "../exact.js";
import { bytes, count, duration, field, moment } from "../format.js";
import { href, setQuery } from "../location.js";
import { badge, button, code, exchangeLink, facts, link, muted, name } from "../widgets.js";
import { edit } from "./edit.js";
import { saveBody } from "./export.js";
import { sendBack } from "./removal.js";

/** @import { Child } from "../dom.js" */
/** @import { Source } from "../search.js" */
/** @import { Death, ExactTable, Message, State, Table } from "../types.js" */

/** @type {Record<State, string>} */
export const STATES = {
  ready: "ready",
  expired: "expired",
  unacked: "unacked",
  back_off: "in back-off",
  held: "held",
  delayed: "delayed",
};

/** @type {Partial<Record<State, string>>} */
const EXPLANATIONS = {
  expired: "It is never delivered, and leaves once those ahead of it have.",
  back_off: "It is ready again when its back-off is over.",
};

const CAUSES = new Map([
  ["rejected", "Rejected by a consumer of "],
  ["expired", "Expired in "],
  ["maxlen", "Pushed out by the length limit of "],
  ["delivery_limit", "Delivered too many times from "],
]);

/**
 * The format that the reader chose for a message.
 * @type {WeakMap<Message, string>}
 */
const formats = new WeakMap();

/**
 * Whether there is a queue to send it back to.
 * @param {Source} source
 * @param {{ death: Death | null, state: State }} message or a group of messages
 */
export const canGoBack = (source, { death, state }) =>
  source.kind === "queue" &&
  !!death &&
  death.queue !== source.name &&
  state !== "unacked" &&
  state !== "expired";

/**
 * @param {Message} message
 * @param {object} place
 * @param {Source} place.source
 * @param {string} place.title
 * @param {number} place.readAt
 * @param {Child} [place.box] with which it is chosen
 */
export function messageCard(message, { source, title, readAt, box }) {
  const { headers, ...properties } = message.properties;
  delete properties.headers_base64;
  const { state, held, arrived_at, due_in_ms } = message;
  const summary = [
    rowsOf(headers).length > 0 && "Headers",
    Object.keys(properties).length > 0 && "Properties",
  ].filter(Boolean);
  return h(
    "article",
    { class: "card message", "aria-label": title },
    h(
      "header",
      {},
      h(box ? "label" : "div", { class: "check" }, box, h("h2", {}, title)),
      h("span", {}, muted("to "), exchangeLink(source.vhost, message.exchange)),
      h("span", {}, muted("with key "), code(plain(message.routing_key))),
      arrived_at !== undefined && h("span", {}, muted("arrived "), moment(arrived_at)),
      properties.delivery_mode === 2 && badge("persistent"),
      message.redelivered && badge("redelivered", "warn"),
      held && badge(`held dead letter: ${held}`, "bad"),
      due_in_ms !== undefined && badge(due(readAt + due_in_ms), "warn"),
      ["expired", "unacked", "back_off"].includes(state) &&
        badge(STATES[state], state === "expired" ? "bad" : "warn"),
      muted(EXPLANATIONS[state]),
    ),
    deathLines(source.vhost, message),
    body(source, message),
    summary.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, summary.join(" and ").replace(" P", " p")),
        facts([
          ["Headers", exactEntries(headers)],
          ["Properties", exactEntries(properties)],
        ]),
      ),
  );
}

/** @param {ExactTable} [table] */
function exactEntries(table) {
  const lines = rowsOf(table).map(([key, value]) =>
    h("div", { class: "entry" }, muted([name(plain(key)), ": "]), name(show(value))),
  );
  return lines.length ? lines : muted("none");
}

/** @param {number} at */
function due(at) {
  const left = at - Date.now();
  return left > 0 ? `due in ${duration(left)}, at ${moment(at)}` : `was due at ${moment(at)}`;
}

/**
 * Where and why it was dead-lettered, latest first. One that is back where it died is alive, and
 * keeps that history. Publishers can set the header too, so it may hold anything.
 * @param {string} vhost
 * @param {Message} message
 */
function deathLines(vhost, { death, held, properties }) {
  const header = plainTable(properties.headers)["x-death"];
  /** @type {Table[]} */
  const deaths = Array.isArray(header) ? header.filter((it) => typeof it?.queue === "string") : [];
  const isDead = !!death && !held;
  return deaths.map(({ reason, queue, count: times, time: at }) =>
    h(
      "p",
      { class: isDead ? "note warn" : "muted" },
      !isDead && "Earlier: ",
      CAUSES.get(field(reason)) ?? ["Dead-lettered (", name(field(reason ?? "")), ") from "],
      link(["queues", vhost, String(queue)]),
      typeof times === "number" && times > 1 && `, ${count(times)} times`,
      typeof at === "number" && muted(` at ${moment(at * 1000)}`),
    ),
  );
}

/**
 * @param {Source} source
 * @param {Message} message
 */
function body(source, message) {
  const start = decodeBase64(message.payload);
  const isCut = start.length < message.payload_bytes;
  const ways = renderings(start, isCut);
  const [chosen, render] = ways.find(([format]) => format === formats.get(message)) ?? ways[0];
  const switches = ways.map(([format]) => {
    const onclick = () => {
      formats.set(message, format);
      setQuery({});
    };
    const pressed = String(format === chosen);
    return h("button", { class: "small", "aria-pressed": pressed, onclick }, format);
  });
  const size = `${isCut ? `The first ${bytes(start.length)} of ` : ""}${bytes(message.payload_bytes)}`;
  const tools = message.payload_bytes
    ? [switches, button("Download", () => saveBody(source, message), "small"), muted(size)]
    : muted("The body is empty.");
  return [
    message.payload_bytes > 0 && h("pre", { class: chosen.toLowerCase(), tabindex: 0 }, render()),
    h("footer", {}, h("div", { class: "actions" }, tools), actions(source, message)),
  ];
}

/**
 * @param {Source} source
 * @param {Message} message
 */
function actions(source, message) {
  const { message_id, correlation_id } = message.properties;
  const id = [message_id, correlation_id].find((id) => id && typeof id === "string");
  const life = href(["tracing"], { vhost: source.vhost, id: String(id) });
  return h(
    "div",
    { class: "actions" },
    !!id && h("a", { class: "button small", href: life }, "Its life"),
    button("Edit", () => edit(source, message.id), "small"),
    canGoBack(source, message) &&
      button("Send back", () => sendBack(source, { ids: [message.id] }), "small primary"),
  );
}
