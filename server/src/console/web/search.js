// Goes through the messages of a queue, a stream or a delayed exchange, a slice to each request.

import { path, query } from "./api.js";
import { count } from "./format.js";

/** @import { Job } from "./dialog.js" */
/** @import { Filter, Group, Message, Selection, Slice } from "./types.js" */

/** @typedef {{ kind: "queue" | "stream" | "delayed", vhost: string, name: string }} Source */

export const PAGE_SIZE = 20;
export const SHOWN_BYTES = 32 * 1024;
/** As `truncate`, it leaves every body whole. */
export const WHOLE = 2 ** 32 - 1;

/** @param {Source} source */
export const targetOf = ({ kind, vhost, name }) =>
  kind === "delayed" ? path("exchanges", vhost, name, "delayed") : path("queues", vhost, name);

/**
 * @param {Source} source
 * @param {Selection & { count: number, truncate?: number, encoding?: string }} request
 * @returns {Promise<Slice>}
 */
export const readSlice = (source, request) =>
  query(`${targetOf(source)}/search`, { exact: true, encoding: "base64", ...request });

/**
 * Reads slices until there are no more, or the job is cancelled.
 * @param {Source} source
 * @param {Parameters<typeof readSlice>[1]} request
 * @param {Job} job
 */
export async function* slices(source, request, job) {
  const tally = new Tally();
  for (let { within } = request; ;) {
    const slice = await readSlice(source, { ...request, within });
    job.signal.throwIfAborted();
    tally.add(slice);
    yield { slice, tally };
    if (slice.next === null) return;
    job.report(...tally.progress);
    within = slice.next;
  }
}

/**
 * Counts what a selection holds now.
 * @param {Source} source
 * @param {Selection} selection
 * @param {Job} job
 * @param {(tally: Tally) => boolean} [isEnough]
 */
export async function survey(source, selection, job, isEnough) {
  let tally = new Tally();
  for await ({ tally } of slices(source, { ...selection, count: 0 }, job)) {
    if (isEnough?.(tally)) break;
  }
  return tally;
}

/** @param {{ count: number }[]} groups */
export const total = (groups) => groups.reduce((sum, { count }) => sum + count, 0);

/** @param {Group[]} groups */
export const totalBytes = (groups) => groups.reduce((sum, { bytes }) => sum + bytes, 0);

/** The sum of the slices of one search. */
export class Tally {
  /** @type {Group[]} */
  groups = [];
  slices = 0;
  seen = 0;
  /** How many messages there were at the start. */
  depth = 0;
  /**
   * Stands for those messages, and none that came later.
   * @type {string | undefined}
   */
  all;

  /** @param {Slice} slice */
  add(slice) {
    if (!this.slices++) [this.depth, this.all] = [slice.total, slice.all];
    this.seen += slice.seen;
    const alike = Map.groupBy([...this.groups, ...slice.groups], ({ death, state }) =>
      JSON.stringify([death, state]),
    );
    this.groups = [...alike.values()].map((same) => ({
      ...same[0],
      count: total(same),
      bytes: totalBytes(same),
    }));
  }

  get matched() {
    return total(this.groups);
  }

  /** @returns {[text: string, fraction: number]} */
  get progress() {
    return [`Looked at ${count(this.seen)} of ${count(this.depth)}`, this.seen / (this.depth || 1)];
  }
}

/**
 * A search that is on screen: a page of its matches, and a count of them all, which goes on behind.
 * A place in it is a token of the API, `undefined` at the start, and `null` at the end.
 */
export class Search {
  tally = new Tally();
  /** @type {Message[]} */
  messages = [];
  readAt = Date.now();
  isRunning = false;
  /** @type {unknown} */
  error;
  #source;
  #filter;
  #onChange;
  /**
   * Where this page starts, and each before it.
   * @type {(string | undefined)[]}
   */
  #starts = [undefined];
  /** @type {string | null | undefined} */
  #pageRest;
  /** @type {string | null | undefined} */
  #countRest;
  #slicesToCount = 0;
  #walk = new AbortController();

  /**
   * @param {Source} source
   * @param {Filter} filter
   * @param {() => void} onChange
   */
  constructor(source, filter, onChange) {
    this.#source = source;
    this.#filter = filter;
    this.#onChange = onChange;
  }

  /** All matches, among the messages that were there when the search began. */
  get selection() {
    return { filter: this.#filter, within: this.tally.all };
  }

  get isCounted() {
    return this.#countRest === null;
  }

  /** How many matches are on earlier pages. */
  get skipped() {
    return (this.#starts.length - 1) * PAGE_SIZE;
  }

  get hasNextPage() {
    const isLast = this.isCounted && this.tally.matched <= this.skipped + PAGE_SIZE;
    return this.messages.length === PAGE_SIZE && this.#pageRest !== null && !isLast;
  }

  /** @param {1 | -1} step */
  turn(step) {
    if (step > 0) this.#starts.push(this.#pageRest ?? undefined);
    else this.#starts.pop();
    [this.messages, this.#pageRest] = [[], this.#starts.at(-1) ?? this.tally.all];
    return this.run(this.#slicesToCount);
  }

  stop() {
    this.#walk.abort();
    [this.isRunning, this.#slicesToCount] = [false, 0];
  }

  /**
   * Fills the page, and then counts on.
   * @param {number} slicesToCount
   */
  async run(slicesToCount) {
    this.#walk.abort();
    const { signal } = (this.#walk = new AbortController());
    [this.isRunning, this.error, this.#slicesToCount] = [true, undefined, slicesToCount];
    try {
      while (await this.#step(signal)) this.#onChange();
    } catch (error) {
      if (!signal.aborted) this.error = error;
    }
    if (signal.aborted) return;
    this.isRunning = false;
    this.#onChange();
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<boolean>} whether there was anything to read
   */
  async #step(signal) {
    const count = this.#pageRest === null ? 0 : PAGE_SIZE - this.messages.length;
    const within = count ? this.#pageRest : this.#countRest;
    if (within === null || (!count && this.#slicesToCount-- <= 0)) return false;
    const request = { filter: this.#filter, within, count, truncate: SHOWN_BYTES };
    const slice = await readSlice(this.#source, request);
    signal.throwIfAborted();
    // While the page and the count are at one place, a slice serves both.
    if (within === this.#countRest) {
      this.tally.add(slice);
      this.#countRest = slice.next;
    }
    if (count) {
      this.messages.push(...slice.messages);
      [this.#pageRest, this.readAt] = [slice.next, Date.now()];
    }
    return true;
  }
}
