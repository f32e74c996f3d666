// Keeps the view of the current address on screen and up to date, for as long as a login lasts.

import { ApiError } from "./api.js";
import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { reason } from "./format.js";
import { here, setQuery } from "./location.js";
import { Page } from "./page.js";
import { render } from "./routes.js";
import { authorization } from "./session.js";
import { Shell } from "./shell.js";
import { heading } from "./widgets.js";

/** @import { User } from "./types.js" */

const PERIOD_MS = 2000;
/** A view that is costly to read waits this many times as long as the reading took. */
const WAIT_FACTOR = 5;
const LONGEST_PERIOD_MS = 10_000;
/** With no answer for this long, what is on screen no longer counts as live. */
const STALE_MS = 4000;
/** How long the Cluster page waits for what only a leader can answer. */
const LEADER_WAIT_MS = 1000;

export class Live {
  #page;
  #actions;
  #listening = new AbortController();
  #isPaused = false;
  /** Counts refreshes, so that the answer to an older one is ignored. */
  #turn = 0;
  #timer = 0;

  /**
   * @param {User} user
   * @param {{ logOut: () => void, expire: (refusal?: ApiError) => void }} actions
   */
  constructor(user, actions) {
    this.#page = new Page(user);
    this.#actions = actions;
    this.shell = new Shell(user.name, {
      logOut: actions.logOut,
      pause: (isPaused) => {
        this.#isPaused = isPaused;
        this.#refresh();
      },
    });
    const { signal } = this.#listening;
    addEventListener("hashchange", () => this.#enter(), { signal });
    addEventListener("querychange", () => this.#refresh(), { signal });
    addEventListener("datachange", () => this.#reload(), { signal });
    document.addEventListener("visibilitychange", () => this.#tick(), { signal });
    this.#enter();
  }

  stop() {
    this.#listening.abort();
    this.#turn++;
    clearTimeout(this.#timer);
  }

  #enter() {
    this.#page = new Page(this.#page.user);
    this.shell.enter(this.#page);
    this.#refresh();
  }

  #reload() {
    this.#page.forget();
    this.#refresh();
  }

  #tick() {
    if (!authorization()) this.#actions.expire();
    else if (!document.hidden && !this.#isPaused) this.#refresh();
  }

  async #refresh() {
    const [turn, page, started] = [++this.#turn, this.#page, performance.now()];
    const warn = () => this.shell.showOutage(page, "The broker is not answering.");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(warn, STALE_MS);
    const [overview, view, isFilterStale] = await Promise.allSettled([
      readState(page),
      render(page, here().parts),
      lacksVhost(page),
    ]);
    if (turn !== this.#turn) return;
    clearTimeout(this.#timer);
    if (isFilterStale.status === "fulfilled" && isFilterStale.value) {
      toast(`The vhost “${page.vhost}” is gone, or closed to you. The filter is cleared.`);
      return setQuery({ vhost: "", page: 0 });
    }

    const errors = [overview, view]
      .map((result) => result.status === "rejected" && result.reason)
      .filter((error) => error instanceof ApiError);
    const refusal = errors.find((error) => error.isLoginFailure);
    if (refusal) return this.#actions.expire(refusal);
    const outage = errors.find((error) => error.isOutage);
    if (outage) {
      this.shell.showOutage(page, outage.message);
      this.#timer = setTimeout(() => this.#refresh(), PERIOD_MS);
      return;
    }
    const content = view.status === "fulfilled" ? view.value : failure(view.reason);
    this.shell.show(page, content, this.#isPaused);
    if (overview.status === "fulfilled") this.shell.showState(overview.value);
    const rest = Math.max(PERIOD_MS, WAIT_FACTOR * (performance.now() - started));
    this.#timer = setTimeout(() => this.#tick(), Math.min(rest, LONGEST_PERIOD_MS));
  }
}

/**
 * Reads what the banners show. The Cluster page goes on without it, since it matters most when
 * there is no leader to answer.
 * @param {Page} page
 */
function readState(page) {
  const state = page.broker();
  if (here().parts[0] !== "cluster") return state;
  const unlessOutage = state.catch((error) => {
    if (!(error instanceof ApiError && error.isOutage)) throw error;
    return undefined;
  });
  return Promise.race([
    unlessOutage,
    new Promise((resolve) => setTimeout(resolve, LEADER_WAIT_MS)),
  ]);
}

/**
 * Whether the address names a vhost that the user cannot see. The Cluster page has no use for one.
 * @param {Page} page
 */
async function lacksVhost(page) {
  const { vhost } = page;
  return !!vhost && here().parts[0] !== "cluster" && !(await page.vhosts()).includes(vhost);
}

/** @param {unknown} error */
function failure(error) {
  const status = error instanceof ApiError ? error.status : 0;
  if (status === 404) {
    const text = "It does not exist. It may have been deleted or closed.";
    return [heading("Not found"), h("p", { class: "note", role: "alert" }, text)];
  }
  const title = status === 401 || status === 403 ? "Not allowed" : "This cannot be shown";
  return [heading(title), h("p", { class: "note bad", role: "alert" }, reason(error))];
}
