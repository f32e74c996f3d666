// The dialogs that take messages out of a queue: send back, move and delete.

import { request } from "../api.js";
import { ofArrivals } from "../arrival.js";
import { ask } from "../dialog.js";
import { integer, text } from "../fields.js";
import { bytes, count, plural, reason } from "../format.js";
import { survey, targetOf, total, totalBytes } from "../search.js";
import { quoted } from "../widgets.js";

/** @import { Effect, Job, Outcome } from "../dialog.js" */
/** @import { Child } from "../dom.js" */
/** @import { Source, Tally } from "../search.js" */
/** @import { Group, Obstacle, Removed, Selection } from "../types.js" */

/** @typedef {keyof typeof DONE} Action */

const DONE = { revive: "Sent back", move: "Moved", discard: "Deleted" };
/** One request removes no more, so that progress shows and Stop does not take long. */
const BATCH = 5000;
const MOST_NAMES = 5;

/**
 * @param {Obstacle} obstacle
 * @param {number} number of the messages that it concerns
 * @returns {Child}
 */
function because({ cause, queue = "" }, number) {
  const [have, them] = number === 1 ? ["it has", "it"] : ["they have", "them"];
  return {
    gone: `${have} moved on`,
    unacked: `a consumer holds ${them} unacked`,
    expired: `${have} expired`,
    not_dead: `${have} not died in another queue`,
    target_full: ["the queue ", quoted(queue), " is full"],
    target_missing: ["the queue ", quoted(queue), " does not exist"],
    source_deleted: "this queue has been deleted",
    disk_full: "the disk alarm is on",
  }[cause];
}

/** @param {[queue: string, number: number][]} targets */
function destinations(targets) {
  if (targets.length === 1) return [" to ", quoted(targets[0][0])];
  const named = targets
    .toSorted((a, b) => b[1] - a[1])
    .slice(0, MOST_NAMES)
    .map(([queue, number], index) => [index ? ", " : ": ", `${count(number)} to `, quoted(queue)]);
  const more = targets.length - named.length;
  return [named, more > 0 && `, and the rest to ${plural(more, "more queue")}`];
}

/** One action on one selection, from its preview to its outcome. */
class Removal {
  #source;
  #action;
  #selection;
  /** How many the preview has found to remove. */
  #expected = 0;
  /** Whether more can be among them later, as when a consumer gives back what it holds. */
  #mayGrow = true;

  /**
   * @param {Source} source
   * @param {Action} action
   * @param {Selection} selection
   */
  constructor(source, action, selection) {
    this.#source = source;
    this.#action = action;
    this.#selection = selection;
  }

  /**
   * Why the broker would pass over these messages.
   * @param {Group} group
   * @returns {Obstacle["cause"] | undefined}
   */
  #obstacle({ state, death }) {
    if (state === "unacked") return "unacked";
    if (state === "expired" && this.#action !== "discard") return "expired";
    const hasOrigin = death && death.queue !== this.#source.name;
    if (this.#action === "revive" && !hasOrigin) return "not_dead";
  }

  /**
   * Counts the selection, until `limit` of it would go.
   * @param {Job} job
   * @param {number} limit
   */
  async #survey(job, limit) {
    /** @param {Group[]} groups */
    const free = (groups) => groups.filter((group) => !this.#obstacle(group));
    const isEnough = (/** @type {Tally} */ { groups }) => total(free(groups)) >= limit;
    const tally = await survey(this.#source, this.#selection, job, isEnough);
    return { tally, going: free(tally.groups) };
  }

  /**
   * @param {Job} job
   * @param {{ to?: string, limit?: number }} [options]
   * @returns {Promise<Effect>}
   */
  async effect(job, { to, limit = Infinity } = {}) {
    const { tally, going } = await this.#survey(job, limit);
    const { ids, filter } = this.#selection;
    this.#mayGrow = !!filter?.states?.length || tally.groups.some((it) => it.state === "unacked");
    // What comes after the user has seen the count must not go too.
    if (!ids) this.#selection = { ...this.#selection, within: tally.all };
    const number = (this.#expected = Math.min(total(going), limit));
    const held = [...Map.groupBy(tally.groups, (group) => this.#obstacle(group))];
    /** @type {[Obstacle["cause"] | undefined, number][]} */
    const left = held.map(([cause, groups]) => [cause, total(groups)]);
    if (ids && ids.length > tally.matched) left.push(["gone", ids.length - tally.matched]);
    const passed = left.map(
      ([cause, number]) =>
        cause && [`${count(number)} would be left out, because `, because({ cause }, number), "."],
    );
    const { sentences, ...effect } = await this.#whereTo(going, number, to);
    const all = [...sentences, ...(number < limit ? passed : [])];
    // A deep queue is not read over and over.
    return { ...effect, sentences: all, isFixed: tally.slices > 1 };
  }

  /**
   * @param {Group[]} going
   * @param {number} number
   * @param {string} [to]
   * @returns {Promise<Effect>}
   */
  async #whereTo(going, number, to) {
    const [what, size] = [plural(number, "message"), totalBytes(going)];
    if (this.#action === "discard") {
      return { messages: number, sentences: [`This deletes ${what} (${bytes(size)}).`] };
    }
    const byQueue = Map.groupBy(going, ({ death }) => death?.queue ?? "");
    /** @type {[string, number][]} */
    const targets = to ? [[to, number]] : [...byQueue].map(([name, own]) => [name, total(own)]);
    const { vhost } = this.#source;
    const { missing, ...effect } = await ofArrivals(vhost, new Map(targets), size / total(going));
    if (to && missing.length) throw new Error(`This vhost has no queue “${to}”.`);
    const first = [`This ${to ? "moves" : "sends back"} ${what}`, destinations(targets), "."];
    if (!number) return { messages: 0, sentences: [first] };
    return { ...effect, sentences: [first, ...effect.sentences], verb: to && `Move ${what}` };
  }

  /**
   * @param {Job} job
   * @param {{ to?: string, limit?: number }} [options]
   * @returns {Promise<Outcome>}
   */
  async run(job, { to, limit = Infinity } = {}) {
    if (this.#mayGrow && !this.#selection.ids) {
      const number = Math.min(total((await this.#survey(job, limit)).going), limit);
      if (number > this.#expected) {
        throw new Error(
          `Nothing was done, because that would now be ${plural(number, "message")}.`,
        );
      }
      limit = Math.min(limit, this.#expected);
    }
    const target = `${targetOf(this.#source)}/${this.#action}`;
    const report = new Report(DONE[this.#action]);
    for (let { within } = this.#selection; ;) {
      const body = { ...this.#selection, within, to, count: Math.min(limit - report.done, BATCH) };
      /** @type {Removed} */
      let slice;
      try {
        slice = await request("POST", target, body);
      } catch (error) {
        if (!report.done) throw error;
        return report.outcome(`As for the rest: ${reason(error)}`);
      }
      report.add(slice);
      if (slice.stopped_by) return report.outcome(report.rest(slice.stopped_by));
      if (slice.next === null || report.done >= limit) return report.outcome();
      if (job.signal.aborted) return report.outcome("You stopped it, so the rest is still here.");
      const expected = Math.min(this.#expected, limit);
      job.report(`${count(report.done)} of ${count(expected)}`, report.done / (expected || 1));
      within = slice.next;
    }
  }
}

/** The sum of the broker's answers to the slices of a removal. */
class Report {
  done = 0;
  #verb;
  /** @type {Removed["targets"]} */
  #targets = [];
  /** @type {Removed["skipped"]} */
  #skipped = [];

  /** @param {string} verb such as "Moved" */
  constructor(verb) {
    this.#verb = verb;
  }

  /** @param {Removed} slice */
  add({ moved, deleted, targets, skipped }) {
    this.done += moved ?? deleted ?? 0;
    this.#targets.push(...targets);
    this.#skipped.push(...skipped);
  }

  /** @param {Obstacle} obstacle */
  rest(obstacle) {
    return [`The rest was not ${this.#verb.toLowerCase()}, because `, because(obstacle, 0), "."];
  }

  /**
   * @param {Child} [end] why it has ended early
   * @returns {Outcome}
   */
  outcome(end) {
    const byQueue = [...Map.groupBy(this.#targets, ({ queue }) => queue)];
    const did = `${this.#verb} ${plural(this.done, "message")}`;
    const alike = Map.groupBy(this.#skipped, ({ cause, queue }) => `${cause} ${queue}`);
    const skipped = [...alike.values()].map((same) => {
      const number = total(same);
      const not = `${count(number)} ${number === 1 ? "was" : "were"} not`;
      return [`${not} ${this.#verb.toLowerCase()}, because `, because(same[0], number), "."];
    });
    if (!end && !skipped.length) {
      return byQueue.length === 1 ? `${did} to “${byQueue[0][0]}”.` : `${did}.`;
    }
    const where = destinations(byQueue.map(([queue, own]) => [queue, total(own)]));
    return { tone: this.done ? "warn" : "bad", sentences: [[did, where, "."], ...skipped, end] };
  }
}

/**
 * Nothing for messages that the user has chosen one by one.
 * @param {Selection} selection
 */
const howMany = ({ ids }) => !ids && integer("How many", { min: 1, placeholder: "all of them" });

/**
 * @param {Source} source
 * @param {Selection} selection
 */
export function sendBack(source, selection) {
  const [removal, limit] = [new Removal(source, "revive", selection), howMany(selection)];
  ask({
    title: "Send dead letters back",
    text: ["Each leaves ", quoted(source.name), " for the queue where it last died."],
    loss: (job) => removal.effect(job),
    fields: [limit],
    verb: "Send back",
    run: (job) => removal.run(job, { limit: limit ? limit.value() : undefined }),
  });
}

/**
 * @param {Source} source
 * @param {Selection} selection
 */
export function move(source, selection) {
  const [to, limit] = [text("To queue", { required: true }), howMany(selection)];
  const removal = new Removal(source, "move", selection);
  const options = () => ({ to: to.value(), limit: limit ? limit.value() : undefined });
  ask({
    title: "Move messages",
    text: ["They leave ", quoted(source.name), " in their order, for another queue of its vhost."],
    fields: [to, limit],
    verb: "Move",
    async preview(job) {
      if (to.value() === source.name) throw new Error("The messages are in that queue already.");
      return removal.effect(job, options());
    },
    run: (job) => removal.run(job, options()),
  });
}

/**
 * @param {Source} source
 * @param {Selection} selection
 */
export function discard(source, selection) {
  const removal = new Removal(source, "discard", selection);
  ask({
    title: "Delete these messages?",
    text: [
      ["They leave ", quoted(source.name), " in the vhost ", quoted(source.vhost)],
      " for good, and are not dead-lettered.",
    ],
    loss: (job) => removal.effect(job),
    verb: "Delete",
    destroys: true,
    run: (job) => removal.run(job),
  });
}

/**
 * Deletes one message without asking.
 * @param {Source} source
 * @param {string} id
 * @returns {Promise<Child>} why it was not deleted, or nothing
 */
export async function discardOne(source, id) {
  /** @type {Removed} */
  const { skipped, stopped_by } = await request("POST", `${targetOf(source)}/discard`, {
    ids: [id],
  });
  const obstacle = skipped[0] ?? stopped_by;
  return obstacle && because(obstacle, 1);
}
