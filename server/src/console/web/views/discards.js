// The messages that left without being consumed, by reason.

import { count } from "../format.js";
import { table } from "../table.js";
import { code, section } from "../widgets.js";

/** @import { Column } from "../table.js" */
/** @import { Discards } from "../types.js" */

const REASONS = new Map([
  ["rejected", "Rejected by a consumer"],
  ["expired", "Expired"],
  ["maxlen", "Over the length limit"],
  ["delivery_limit", "Delivered too many times"],
  ["refused", "Refused by the full queue"],
  ["cycle", "Would have gone round a dead-letter cycle"],
  ["no_route", "Matched no queue"],
  ["target_full", "Refused by every queue that it matched"],
  ["queue_expired", "In a queue that expired"],
  ["queue_deleted", "In a queue that was deleted"],
  ["purged", "Purged"],
  ["damaged", "Damaged on disk"],
  ["duplicate", "A duplicate of an earlier message"],
]);

/** @param {string} reason */
export const explain = (reason) => REASONS.get(reason) ?? reason;

/**
 * Nothing, while no message has left in this way.
 * @param {Discards} counts
 */
export function discardSection({ messages_dropped = {}, messages_dead_lettered = {} }) {
  const reasons = Object.keys({ ...messages_dropped, ...messages_dead_lettered });
  /** @type {Column<string>[]} */
  const columns = [
    { label: "Why", cell: explain },
    { label: "Reason", style: "minor", cell: code },
    { label: "Dropped", style: "number", cell: (reason) => count(messages_dropped[reason]) },
    {
      label: "Dead-lettered",
      style: "number",
      cell: (reason) => count(messages_dead_lettered[reason]),
    },
  ];
  return (
    reasons.length > 0 &&
    section("Not consumed, since the broker started", table(columns, reasons, ""))
  );
}
