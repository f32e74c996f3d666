// Shows the messages that wait in a queue or a delayed exchange, without taking them.

import { request } from "../api.js";
import { decodeBase64, renderings } from "../body.js";
import { toast } from "../dialog.js";
import { download, h } from "../dom.js";
import { bytes, count, duration, field, moment, reason, time } from "../format.js";
import { reload, setQuery } from "../location.js";
import { pager } from "../table.js";
import { badge, button, code, empty, entries, exchangeLink } from "../widgets.js";
import { facts, link, muted, name } from "../widgets.js";

/** @import { Child } from "../dom.js" */
/** @import { Page } from "../page.js" */
/** @import { Message, Table } from "../types.js" */

/**
 * A message of a stream goes by its offset, and not by its `position`.
 * @typedef {{ vhost: string, target: string, position: number, readAt: number }} Origin
 */

export const PAGE_SIZE = 20;
const SHOWN_BYTES = 32 * 1024;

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
 * @param {string} target
 * @param {Record<string, string | number>} start the parameter that says where to start
 * @returns {Promise<Message[]>}
 */
export function read(target, start, count = PAGE_SIZE, truncate = SHOWN_BYTES) {
  const given = Object.entries({ ...start, count, truncate, encoding: "base64" });
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  return request("GET", `${target}?${query}`);
}

/**
 * @param {number} readAt
 * @param {Child} actions
 */
export const toolbar = (readAt, actions) =>
  h(
    "div",
    { class: "toolbar" },
    actions,
    button("Refresh", reload),
    muted(`As of ${time(readAt)}. Looking changes nothing.`),
  );

/**
 * The messages stay put while they are read, whatever happens in the queue.
 * @param {Page} page
 * @param {object} source
 * @param {string} source.vhost
 * @param {string} source.target
 * @param {string} source.none what to say if there are no messages
 * @param {(messages: Message[]) => Child} [source.actions]
 */
export async function browse(page, { vhost, target, none, actions }) {
  const skip = Math.max(0, Number.parseInt(page.query.skip) || 0);
  const { value: messages, at: readAt } = await page.snapshot(`${target} ${skip}`, () =>
    read(target, { skip }),
  );
  const end = skip + messages.length;
  const behind = messages.at(-1)?.message_count ?? 0;
  /** @param {number} skip */
  function turnTo(skip) {
    page.forget();
    setQuery({ skip });
    scrollTo(0, 0);
  }
  return [
    toolbar(readAt, actions?.(messages)),
    messages.length
      ? messages.map((message, index) =>
          show(message, { vhost, target, position: skip + index, readAt }),
        )
      : empty(skip ? "There are no messages this far back." : none),
    (skip > 0 || behind > 0) &&
      pager(
        messages.length ? `${count(skip + 1)}–${count(end)} of ${count(end + behind)}` : "",
        skip > 0 && (() => turnTo(messages.length ? Math.max(0, skip - PAGE_SIZE) : 0)),
        behind > 0 && (() => turnTo(end)),
      ),
  ];
}

/**
 * Where and why a message was dead-lettered, latest first. Publishers can set this header too, so
 * it may hold anything.
 * @param {Message} message
 * @returns {Table[]}
 */
export function deaths({ properties }) {
  const header = properties.headers?.["x-death"];
  return Array.isArray(header) ? header.filter((death) => typeof death?.queue === "string") : [];
}

/**
 * @param {string} vhost
 * @param {Table} death
 */
function deathLine(vhost, { reason, queue, count: times, time: at }) {
  return h(
    "p",
    { class: "note warn" },
    CAUSES.get(field(reason)) ?? ["Dead-lettered (", name(field(reason ?? "")), ") from "],
    link(["queues", vhost, String(queue)]),
    typeof times === "number" && times > 1 && `, ${count(times)} times`,
    typeof at === "number" && muted(` at ${moment(at * 1000)}`),
  );
}

/**
 * @param {Message} message
 * @param {Origin} origin
 */
export function show(message, origin) {
  const { headers, ...properties } = message.properties;
  const dueAt = message.due_in_ms === undefined ? undefined : origin.readAt + message.due_in_ms;
  const { offset, arrived_at } = message;
  const number =
    offset === undefined ? `Message ${count(origin.position + 1)}` : `Offset ${count(offset)}`;
  const summary = [
    Object.keys(headers ?? {}).length > 0 && "Headers",
    Object.keys(properties).length > 0 && "Properties",
  ].filter(Boolean);
  return h(
    "article",
    { class: "card message", "aria-label": number },
    h(
      "header",
      {},
      h("h2", {}, number),
      h("span", {}, muted("to "), exchangeLink(origin.vhost, message.exchange)),
      h("span", {}, muted("with key "), code(message.routing_key)),
      arrived_at !== undefined && h("span", {}, muted("arrived "), moment(arrived_at)),
      properties.delivery_mode === 2 && badge("persistent"),
      message.redelivered && badge("redelivered", "warn"),
      message.held && badge(`held dead letter: ${message.held}`, "bad"),
      dueAt !== undefined && badge(due(dueAt), "warn"),
    ),
    deaths(message).map((death) => deathLine(origin.vhost, death)),
    body(message, origin),
    summary.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, summary.join(" and ").replace(" P", " p")),
        facts([
          ["Headers", entries(headers)],
          ["Properties", entries(properties)],
        ]),
      ),
  );
}

/** @param {number} at */
function due(at) {
  const left = at - Date.now();
  return left > 0 ? `due in ${duration(left)}, at ${moment(at)}` : `was due at ${moment(at)}`;
}

/**
 * @param {Message} message
 * @param {Origin} origin
 */
function body(message, origin) {
  if (!message.payload_bytes) return h("p", { class: "muted" }, "The body is empty.");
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
  const save = () => saveBody(message, origin).catch((error) => toast(reason(error)));
  return [
    h("pre", { class: chosen.toLowerCase(), tabindex: 0 }, render()),
    h(
      "div",
      { class: "actions" },
      switches,
      button("Download", save, "small"),
      muted(
        `${isCut ? `The first ${bytes(start.length)} of ` : ""}${bytes(message.payload_bytes)}`,
      ),
    ),
  ];
}

/**
 * @param {Message} message
 * @param {Origin} origin
 */
async function saveBody(message, { target, position }) {
  const { offset } = message;
  let content = decodeBase64(message.payload);
  if (content.length < message.payload_bytes) {
    /** @type {Record<string, number>} */
    const start = offset === undefined ? { skip: position } : { from: offset };
    const [found] = await read(target, start, 1, message.payload_bytes);
    const whole = decodeBase64(found?.payload ?? "");
    const isSame =
      found?.payload_bytes === message.payload_bytes &&
      found.offset === offset &&
      content.every((byte, index) => byte === whole[index]);
    if (!isSame) throw new Error("That message has moved on. Refresh, and try again.");
    if (whole.length < message.payload_bytes)
      throw new Error("That body is too large to download.");
    content = whole;
  }
  download(`message-${offset ?? position + 1}.bin`, content);
}
