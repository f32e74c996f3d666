// The broker's answer to why a queue's messages are or are not moving.

import { h } from "../dom.js";
import { duration, perSecond } from "../format.js";
import { kindOf, linkTo } from "../links.js";
import { badge, code, connectionLink } from "../widgets.js";

/** @import { Diagnosis, Link } from "../types.js" */

/** @type {Record<string, [label: string, tone: string] | undefined>} */
const VERDICTS = {
  paused: ["Paused", "warn"],
  caught_up: ["Caught up", "good"],
  empty: ["Empty", ""],
  flowing: ["Flowing", "good"],
  no_consumers: ["No consumers", "warn"],
  full: ["Full", "bad"],
  consumer_blocked: ["Consumer blocked", "bad"],
  consumer_slow: ["Consumers are slow", "warn"],
  consumer_not_acking: ["Consumer not acking", "bad"],
  prefetch_full: ["Prefetch full", "warn"],
  consumer_not_reading: ["Consumer not reading", "bad"],
  single_active_consumer: ["Single active consumer", "warn"],
  back_off: ["In back-off", "warn"],
  dead_letters_held: ["Dead letters held", "bad"],
  unacked: ["Waiting for acks", ""],
  link_down: ["Link down", "bad"],
  memory: ["Short of memory", "bad"],
};

/** @param {Diagnosis} diagnosis */
function styleOf({ code, loss_rate }) {
  const [label, tone] = VERDICTS[code] ?? [code, "warn"];
  return /** @type {const} */ ([
    loss_rate ? `${label}, losing ${perSecond(loss_rate)}` : label,
    tone,
  ]);
}

/** @param {Diagnosis} diagnosis */
export const verdict = (diagnosis) => badge(...styleOf(diagnosis));

/**
 * @param {Diagnosis} diagnosis
 * @param {boolean} needsConsumers false for a stream, which is meant to keep its messages
 * @param {Link[]} links those that feed or drain the queue
 */
export function diagnosisNote(diagnosis, needsConsumers, links) {
  const [label, usualTone] = styleOf(diagnosis);
  const tone = diagnosis.code === "no_consumers" && !needsConsumers ? "" : usualTone;
  const oldest = diagnosis.oldest_unacked;
  // The sentence names these, whether or not one of them is the verdict.
  const stopped = links.filter(({ state }) => state !== "running" && state !== "starting");
  return h(
    "section",
    { class: `note ${tone}`, "aria-label": "Diagnosis" },
    h("h2", {}, label),
    h("p", {}, diagnosis.sentence),
    stopped.length > 0 &&
      h(
        "p",
        {},
        "See ",
        stopped.map((link, index) => [index > 0 && ", ", linkTo(link), ` (${kindOf(link)})`]),
        ".",
      ),
    oldest &&
      h(
        "p",
        { class: "muted" },
        `Oldest unacked: ${duration(oldest.age_ms)}, held by `,
        connectionLink(oldest.client),
        oldest.consumer_tag !== null && [" as ", code(oldest.consumer_tag)],
      ),
  );
}
