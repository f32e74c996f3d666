// Searches the messages of a queue, a stream or a delayed exchange without taking them, and lets
// the user act on those that are chosen, or on all matches.

import { ApiError } from "../api.js";
import { progress } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, plural, reason, time } from "../format.js";
import { here, href, reload, setQuery } from "../location.js";
import { Search, total, totalBytes } from "../search.js";
import { pager, table } from "../table.js";
import { button, empty, link, muted, section } from "../widgets.js";
import { explain } from "./discards.js";
import { saveMessages } from "./export.js";
import { filterOf, narrowed, searchForm } from "./filter.js";
import { canGoBack, messageCard, STATES } from "./message.js";
import { discard, move, sendBack } from "./removal.js";

/** @import { Child } from "../dom.js" */
/** @import { Page } from "../page.js" */
/** @import { Source } from "../search.js" */
/** @import { Column } from "../table.js" */
/** @import { Death, Filter, Group, Message } from "../types.js" */

/** A search that is done within this time is drawn once, without its progress. */
const REDRAW_MS = 300;

/**
 * The search that may be reading. It ends when another takes its place, or the user leaves.
 * @type {Search | undefined}
 */
let current;
addEventListener("hashchange", () => current?.stop());

/**
 * @param {Page} page
 * @param {Source} source
 * @param {() => Promise<Child>} [unfiltered] draws the messages in another way while nothing is sought
 */
export async function browse(page, source, unfiltered) {
  const form = page.form(() => searchForm(page, source));
  try {
    const filter = filterOf(page.query);
    if (!filter && unfiltered) {
      current?.stop();
      return [form, await unfiltered()];
    }
    const { value: results } = await page.snapshot(`search ${JSON.stringify(filter)}`, () =>
      new Results(source, filter).start(),
    );
    return [form, results.draw()];
  } catch (error) {
    if (error instanceof ApiError && (error.isOutage || error.isLoginFailure)) throw error;
    return [form, failure(error)];
  }
}

/** @param {unknown} error */
const failure = (error) =>
  h("p", { class: "note bad", role: "alert" }, `The messages cannot be read. ${reason(error)}`);

/**
 * @param {number} readAt
 * @param {Child} content
 */
export const toolbar = (readAt, content) =>
  h(
    "div",
    { class: "toolbar" },
    content,
    button("Refresh", reload),
    muted(`As of ${time(readAt)}. Looking changes nothing.`),
  );

/** The matches stay put while they are read, whatever happens in the queue. */
class Results {
  #source;
  #filter;
  #search;
  /**
   * By id, on any page.
   * @type {Map<string, Message>}
   */
  #chosen = new Map();
  #isRedrawDue = false;

  /**
   * @param {Source} source
   * @param {Filter} [filter]
   */
  constructor(source, filter) {
    this.#source = source;
    this.#filter = filter;
    this.#search = new Search(source, filter ?? {}, () => this.#redrawSoon());
  }

  async start() {
    current?.stop();
    current = this.#search;
    // Merely opening a deep queue does not read all of it.
    await this.#settle(this.#search.run(this.#filter ? Infinity : 1));
    const { error, tally } = this.#search;
    if (error instanceof ApiError && error.isOutage && !tally.slices) throw error;
    return this;
  }

  /** @param {Promise<void>} reading */
  #settle(reading) {
    return Promise.race([reading, new Promise((resolve) => setTimeout(resolve, REDRAW_MS))]);
  }

  #redrawSoon() {
    if (this.#isRedrawDue) return;
    this.#isRedrawDue = true;
    const address = location.hash;
    setTimeout(() => {
      this.#isRedrawDue = false;
      if (address === location.hash) setQuery({});
    }, REDRAW_MS);
  }

  /** @returns {Child} */
  draw() {
    const search = this.#search;
    const { messages, tally, skipped, error } = search;
    if (error && !tally.slices) return [toolbar(search.readAt, false), failure(error)];
    const of = `${count(tally.matched)}${search.isCounted ? "" : " or more"}`;
    return [
      toolbar(search.readAt, this.#status()),
      !!error && failure(error),
      this.#deaths(),
      tally.matched > 0 && this.#actions(),
      messages.map((message, index) => this.#card(message, skipped + index + 1)),
      !messages.length && !search.isRunning && empty(this.#none()),
      (skipped > 0 || search.hasNextPage) &&
        pager(
          messages.length
            ? `${count(skipped + 1)}–${count(skipped + messages.length)} of ${of}`
            : "",
          skipped > 0 && (() => this.#turn(-1)),
          search.hasNextPage && (() => this.#turn(1)),
        ),
    ];
  }

  #none() {
    if (!this.#search.isCounted) return "None is found so far.";
    if (this.#search.skipped) return "The messages of this page have moved on.";
    if (this.#filter) return "No message matches.";
    return this.#source.kind === "delayed" ? "No messages are delayed." : "The queue is empty.";
  }

  /** @param {1 | -1} step */
  async #turn(step) {
    await this.#settle(this.#search.turn(step));
    setQuery({});
    scrollTo(0, 0);
  }

  /** How far the search has come, and what it has found. */
  #status() {
    const search = this.#search;
    const { tally, isRunning, isCounted } = search;
    const { matched, seen } = tally;
    const found = this.#filter
      ? `${count(matched)} of ${plural(seen, "message")} ${matched === 1 ? "matches" : "match"}`
      : plural(matched, "message");
    const states = [...Map.groupBy(tally.groups, ({ state }) => state)]
      .filter(([state]) => state !== "ready" && state !== "delayed")
      .map(([state, groups]) => [
        ", ",
        h("a", { href: narrowed({ state }) }, `${count(total(groups))} ${STATES[state]}`),
      ]);
    const [text, fraction] = tally.progress;
    const toggle = () => {
      if (search.isRunning) search.stop();
      else search.run(Infinity);
      setQuery({});
    };
    const soFar = this.#filter ? `${text}, and found ${count(matched)}` : text;
    const summary = isCounted ? found : tally.slices ? soFar : "Reading…";
    return [
      h(
        "p",
        { class: "tally", "aria-live": "polite" },
        isRunning && progress("", tally.slices && !isCounted ? fraction : undefined),
        h("span", {}, summary, states),
      ),
      (isRunning || !isCounted || !!search.error) && button(isRunning ? "Stop" : "Go on", toggle),
      !!this.#filter && h("a", { class: "button", href: href(here().parts) }, "Clear search"),
    ];
  }

  /**
   * The dead letters among the matches, by where and why they died.
   * @returns {Child}
   */
  #deaths() {
    const { tally, isCounted, selection } = this.#search;
    const dead = tally.groups.filter(({ death }) => death);
    if (total(dead) < 2 || (this.#filter?.died_in && this.#filter.died_of)) return false;
    const rows = [...Map.groupBy(dead, ({ death }) => JSON.stringify(death)).values()]
      .map((groups) => ({ .../** @type {Death} */ (groups[0].death), groups }))
      .sort((a, b) => total(b.groups) - total(a.groups));
    /** @param {Death & { groups: Group[] }} row */
    const actions = ({ queue, reason, groups }) => {
      const only = { died_in: queue, died_of: reason };
      const own = { ...selection, filter: { ...selection.filter, ...only } };
      return [
        h("a", { class: "button small", href: narrowed(only) }, "Show"),
        groups.some((group) => canGoBack(this.#source, group)) &&
          button("Send back", () => sendBack(this.#source, own), "small"),
      ];
    };
    /** @type {Column<Death & { groups: Group[] }>[]} */
    const columns = [
      { label: "Died in", cell: ({ queue }) => link(["queues", this.#source.vhost, queue]) },
      { label: "Why", cell: ({ reason }) => explain(reason) },
      { label: "Count", style: "number", cell: ({ groups }) => count(total(groups)) },
      { label: "Size", style: "number minor", cell: ({ groups }) => bytes(totalBytes(groups)) },
      { label: "Actions", style: "buttons", cell: actions },
    ];
    return section(isCounted ? "Dead letters" : "Dead letters so far", table(columns, rows, ""));
  }

  /** They concern the chosen messages, or all matches if none is chosen. */
  #actions() {
    const [source, search, chosen] = [this.#source, this.#search, this.#chosen];
    const selection = chosen.size ? { ids: [...chosen.keys()] } : search.selection;
    const subjects = chosen.size ? [...chosen.values()] : search.tally.groups;
    const scope = chosen.size ? "chosen" : this.#filter ? "all matches" : "all";
    /** @type {(verb: string, act: typeof move, style?: string) => Child} */
    const action = (verb, act, style) =>
      button(`${verb} ${scope}`, () => act(source, selection), style);
    const clear = () => this.#choose([...chosen.values()], false);
    return h(
      "div",
      { class: `toolbar choice ${chosen.size ? "sticky" : ""}` },
      h("label", { class: "check" }, this.#box(search.messages), "Choose this page"),
      chosen.size > 0 && h("strong", {}, `${count(chosen.size)} chosen`),
      chosen.size > 0 && button("Choose none", clear, "small"),
      h(
        "div",
        { class: "actions" },
        subjects.some((one) => canGoBack(source, one)) && action("Send back", sendBack),
        source.kind === "queue" && action("Move", move),
        action("Download", saveMessages),
        source.kind === "queue" && action("Delete", discard, "danger"),
      ),
    );
  }

  /**
   * @param {Message} message
   * @param {number} number
   */
  #card(message, number) {
    const { offset } = message;
    const counted = `${this.#filter ? "Match" : "Message"} ${count(number)}`;
    return messageCard(message, {
      source: this.#source,
      title: offset === undefined ? counted : `Offset ${count(offset)}`,
      readAt: this.#search.readAt,
      box: this.#box([message]),
    });
  }

  /** @param {Message[]} messages that the box chooses */
  #box(messages) {
    const checked = messages.length > 0 && messages.every(({ id }) => this.#chosen.has(id));
    const onchange = (/** @type {{ target: HTMLInputElement }} */ { target }) =>
      this.#choose(messages, target.checked);
    return h("input", { type: "checkbox", checked, onchange });
  }

  /**
   * @param {Message[]} messages
   * @param {boolean} isChosen
   */
  #choose(messages, isChosen) {
    for (const message of messages) {
      if (isChosen) this.#chosen.set(message.id, message);
      else this.#chosen.delete(message.id);
    }
    setQuery({});
  }
}
