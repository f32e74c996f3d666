// Saves messages as a file, without taking them.

import { ApiError, call, path } from "../api.js";
import { decodeBase64 } from "../body.js";
import { ask, toast } from "../dialog.js";
import { download } from "../dom.js";
import { bytes, plural, reason } from "../format.js";
import { slices, survey, targetOf, totalBytes, WHOLE } from "../search.js";
import { code } from "../widgets.js";

/** @import { Source } from "../search.js" */
/** @import { Message, Selection } from "../types.js" */

export const MOVED_ON = "That message has moved on.";
const BATCH = 1000;
const ALIVE = ["ready", "unacked", "back_off", "held", "delayed"];

/**
 * @param {Source} source
 * @param {Message} message
 */
export async function saveBody(source, { id, payload, payload_bytes }) {
  const [name, shown] = [`message-${id}.bin`, decodeBase64(payload)];
  if (shown.length === payload_bytes) return download(name, shown);
  const list = targetOf(source) + (source.kind === "delayed" ? "" : "/messages");
  try {
    download(name, await call(`${list}/${path(id)}/body`, { method: "GET" }));
  } catch (error) {
    toast(error instanceof ApiError && error.status === 404 ? MOVED_ON : reason(error));
  }
}

/**
 * A line of the file that `leveret queues export` writes.
 * @param {Omit<Message, "id" | "state" | "death" | "redelivered" | "payload_bytes">} message
 */
export const line = ({ exchange, routing_key, properties, payload, payload_encoding }) =>
  `${JSON.stringify({ exchange, routing_key, properties, payload, payload_encoding })}\n`;

/**
 * @param {Source} source
 * @param {Selection} chosen
 */
export function saveMessages(source, chosen) {
  // An import would revive expired ones, so they are saved only if they were asked for.
  const isExplicit = chosen.ids || chosen.filter?.states?.length;
  const selection = isExplicit
    ? chosen
    : { ...chosen, filter: { ...chosen.filter, states: ALIVE } };
  ask({
    title: "Download messages",
    text: [
      "They stay where they are. The file has a line of JSON for each, and ",
      [code("leveret queues import"), " loads it exactly."],
    ],
    async loss(job) {
      const { groups, matched, slices } = await survey(source, selection, job);
      const size = bytes(totalBytes(groups));
      const sentence = `${plural(matched, "message")}, with ${size} of bodies.`;
      return { messages: 0, sentences: [sentence], isFixed: slices > 1 };
    },
    verb: "Download",
    onlyReads: true,
    async run(job) {
      const request = { ...selection, count: BATCH, truncate: WHOLE, encoding: "auto" };
      // A browser may keep a Blob on disk, and a string only in memory.
      const parts = [];
      let saved = 0;
      for await (const { slice } of slices(source, request, job)) {
        parts.push(new Blob(slice.messages.map(line)));
        saved += slice.messages.length;
      }
      if (!saved) throw new Error("None of these messages is there any more.");
      download(`${source.name}.jsonl`, new Blob(parts));
      const done = `Downloaded ${plural(saved, "message")}.`;
      const gone = (selection.ids?.length ?? saved) - saved;
      if (!gone) return done;
      return { tone: "warn", sentences: [done, `${plural(gone, "message")} had moved on.`] };
    },
  });
}
