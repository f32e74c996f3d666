// What the pages of a stream have in place of a queue's: offsets, retention, and reading from anywhere.

import { request } from "../api.js";
import { ask } from "../dialog.js";
import { text } from "../fields.js";
import { bytes, count, field, plural } from "../format.js";
import { setQuery } from "../location.js";
import { PAGE_SIZE, SHOWN_BYTES, targetOf } from "../search.js";
import { pager } from "../table.js";
import { button, empty, muted } from "../widgets.js";
import { saveMessages } from "./export.js";
import { messageCard } from "./message.js";
import { toolbar } from "./messages.js";

/** @import { Page } from "../page.js" */
/** @import { Source } from "../search.js" */
/** @import { Message, Queue, Table } from "../types.js" */
/** @import { Entries } from "../widgets.js" */

/** @type {[key: string, describe: (value: unknown) => string][]} */
const LIMITS = [
  ["max-age", (value) => `an age of ${field(value)}`],
  ["max-length-bytes", (value) => bytes(Number(value))],
  ["max-length", (value) => plural(Number(value), "message")],
];

/**
 * @param {Queue} stream
 * @returns {Entries}
 */
export const streamTiles = (stream) => [
  ["Messages", count(stream.messages)],
  ["Size", bytes(stream.message_bytes_ready ?? 0)],
  ["First offset", count(stream.first_offset)],
  ["Next offset", count(stream.next_offset)],
  !!stream.stored_offsets && ["Stored offsets", count(stream.stored_offsets)],
];

/** @param {Queue} stream */
export function retention(stream) {
  /** @type {[Table, string, string][]} */
  const sources = [
    [stream.arguments, "x-", "argument"],
    [stream.effective_policy_definition ?? {}, "", "policy"],
  ];
  const limits = LIMITS.flatMap(([key, describe]) =>
    sources
      .filter(([table, prefix]) => prefix + key in table)
      .map(([table, prefix, source]) => `${describe(table[prefix + key])} (${source})`),
  );
  return limits.length ? `Up to ${limits.join(", ")}` : muted("no limit: it keeps every message");
}

/**
 * @param {Source} source
 * @param {Record<string, string | number>} start the parameter that says where to start
 * @returns {Promise<Message[]>}
 */
function read(source, start, count = PAGE_SIZE, truncate = SHOWN_BYTES) {
  const given = Object.entries({ ...start, count, truncate, encoding: "base64", exact: true });
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  return request("GET", `${targetOf(source)}/messages?${query}`);
}

/**
 * The messages stay put while they are read, whatever happens in the stream.
 * @param {Page} page
 * @param {Source} source
 * @param {Queue} stream
 */
export async function browseStream(page, source, { first_offset = 0, next_offset = 0 }) {
  const { from = "first" } = page.query;
  const { value: messages, at: readAt } = await page.snapshot(`from ${from}`, () =>
    read(source, { from }),
  );
  /** @param {string | number} from */
  function turnTo(from) {
    page.forget();
    setQuery({ from: String(from) });
    scrollTo(0, 0);
  }
  const first = messages[0]?.offset ?? next_offset;
  const last = messages.at(-1)?.offset ?? next_offset;
  const [hasEarlier, hasLater] = [first > first_offset, last + 1 < next_offset];
  return [
    toolbar(readAt, [
      button("Oldest", () => turnTo("first")),
      button("Newest", () => turnTo(-PAGE_SIZE)),
      button("Go to", () => goTo(source, turnTo)),
      next_offset > first_offset && button("Download all", () => saveMessages(source, {})),
    ]),
    messages.length
      ? messages.map((message) =>
          messageCard(message, { source, title: `Offset ${count(message.offset)}`, readAt }),
        )
      : empty(hasEarlier ? "The stream has no messages from there on." : "The stream is empty."),
    (hasEarlier || hasLater) &&
      pager(
        messages.length ? `Offsets ${count(first)}–${count(last)}` : "",
        hasEarlier && (() => turnTo(Math.max(first_offset, first - PAGE_SIZE))),
        hasLater && (() => turnTo(last + 1)),
      ),
  ];
}

/**
 * @param {Source} source
 * @param {(offset: number) => void} turnTo
 */
function goTo(source, turnTo) {
  const place = text("Offset or age", { placeholder: "1200, or 90s, 15m, 2h, 7D" });
  const moment = text("Or a time", { type: "datetime-local", step: 1 });
  ask({
    title: "Read from elsewhere",
    fields: [place, moment],
    verb: "Read",
    onlyReads: true,
    async run({ signal }) {
      // The page shows offsets with commas.
      const from = place.value().replace(/[\s,]/g, "");
      if (!from === !moment.value()) throw new Error("Fill in one of the two fields.");
      const ms = Math.max(0, new Date(moment.value()).getTime());
      /** @type {Record<string, string | number>} */
      const start = from ? { from } : { from_time: ms };
      const [found] = await read(source, start, 1, 0);
      signal.throwIfAborted();
      if (found?.offset === undefined) throw new Error("The stream has no messages from there on.");
      turnTo(found.offset);
      return `Reading from offset ${count(found.offset)}.`;
    },
  });
}
