// The limits of a vhost or a user.

import { path, request } from "../api.js";
import { ask } from "../dialog.js";
import { integer } from "../fields.js";
import { count, reason } from "../format.js";
import { button, card, facts, muted, section } from "../widgets.js";
import { openConnections } from "./closing.js";

/** @import { Outcome } from "../dialog.js" */
/** @import { Page } from "../page.js" */

/** @typedef {"vhost" | "user"} Kind */
/** @typedef {{ noun: string, value: number | undefined }} Limit */

/** The limit on each is named `max-` and the noun. */
const NOUNS = { vhost: ["connections", "queues"], user: ["connections", "channels"] };

/**
 * @param {Page} page
 * @param {Kind} kind
 * @param {string} owner
 */
export async function limitSection(page, kind, owner) {
  /** @type {{ value: Record<string, number | undefined> }[]} */
  const [found] = await page.get(path(`${kind}-limits`, owner));
  const limits = NOUNS[kind].map((noun) => {
    const value = found?.value[`max-${noun}`];
    return { noun, value: value !== undefined && value >= 0 ? value : undefined };
  });
  const shown = facts(
    limits.map(({ noun, value }) => [
      `Most ${noun}`,
      value === undefined ? muted("no limit") : count(value),
    ]),
  );
  const change = button("Change limits", () => edit(kind, owner, limits));
  return section("Limits", card(shown), change);
}

/**
 * @param {Kind} kind
 * @param {string} owner
 * @param {Limit[]} old
 */
function edit(kind, owner, old) {
  // Each limit is a request of its own, so the form must refuse all that the broker would.
  const range = { min: 0, max: Number.MAX_SAFE_INTEGER, placeholder: "no limit" };
  const fields = old.map(({ noun, value }) => integer(`Most ${noun}`, { ...range, value }));
  const changed = () =>
    old
      .map(({ noun }, index) => ({ noun, value: fields[index].value() }))
      .filter(({ value }, index) => value !== old[index].value);
  ask({
    title: "Change limits",
    fields,
    verb: "Save",
    async preview() {
      const sentences = await Promise.all(changed().map((limit) => ifReached(kind, owner, limit)));
      return { messages: 0, warns: true, sentences, verb: "Save anyway" };
    },
    run: () => save(path(`${kind}-limits`, owner), changed()),
  });
}

/**
 * @param {Kind} kind
 * @param {string} owner
 * @param {Limit} limit
 */
async function ifReached(kind, owner, { noun, value }) {
  if (value === undefined) return false;
  const used = await inUse(kind, owner, noun);
  const now = `The number of ${noun} is ${count(used)} now.`;
  return (
    used >= value && `${now} With a limit of ${count(value)}, those stay, and new ones are refused.`
  );
}

/**
 * @param {Kind} kind
 * @param {string} owner
 * @param {string} noun
 * @returns {Promise<number>}
 */
async function inUse(kind, owner, noun) {
  if (noun === "queues") {
    return (await request("GET", `${path("queues", owner)}?page=1&page_size=1`)).total_count;
  }
  const connections = await openConnections((connection) => connection[kind] === owner);
  if (noun === "connections") return connections.length;
  return connections.reduce((total, { channels }) => total + channels, 0);
}

/**
 * @param {string} target
 * @param {Limit[]} limits
 * @returns {Promise<Outcome>}
 */
async function save(target, limits) {
  for (const [index, { noun, value }] of limits.entries()) {
    try {
      if (value === undefined) await request("DELETE", `${target}/max-${noun}`);
      else await request("PUT", `${target}/max-${noun}`, { value });
    } catch (error) {
      if (!index) throw error;
      const saved = `The limit on ${limits[0].noun} is saved. That on ${noun} has met a fault.`;
      return { tone: "warn", sentences: [saved, reason(error)] };
    }
  }
  return "The limits are saved.";
}
