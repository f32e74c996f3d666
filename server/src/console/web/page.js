// One visit to a view: the user, the address, and the API's answers so far.

import { request } from "./api.js";
import { here } from "./location.js";

/** @import { Overview, User, Vhost } from "./types.js" */

/** An answer is reused for this long, so that sorting and searching need not ask again. */
const REUSE_MS = 1500;

export class Page {
  /** @type {Map<string, { answer: Promise<any>, expires: number }>} */
  #reads = new Map();

  /** @type {HTMLElement | undefined} */
  #form;

  /** @param {User} user */
  constructor(user) {
    this.user = user;
  }

  get query() {
    return here().query;
  }

  /** The vhost to which a list is narrowed, or "". */
  get vhost() {
    return this.query.vhost ?? "";
  }

  /** @param {string} tag */
  may(tag) {
    return this.user.tags.includes(tag) || this.user.tags.includes("administrator");
  }

  /**
   * Reads something that is read again at each refresh.
   * @param {string} target
   */
  get(target) {
    return this.#read(target, REUSE_MS, () => request("GET", target));
  }

  /**
   * Reads something that then stays as it is until the user asks or changes something.
   * @template T
   * @param {string} key
   * @param {() => Promise<T>} load
   * @returns {Promise<{ value: T, at: number }>}
   */
  snapshot(key, load) {
    return this.#read(`snapshot ${key}`, Infinity, async () => ({
      value: await load(),
      at: Date.now(),
    }));
  }

  /** The names of the vhosts that the user may see. */
  async vhosts() {
    /** @type {Vhost[]} */
    const vhosts = await this.get("vhosts?columns=name");
    return vhosts.map(({ name }) => name);
  }

  /** @returns {Promise<Overview["leveret"]>} */
  async broker() {
    return (await this.get("overview?columns=leveret")).leveret;
  }

  /**
   * A view's form is made once for a visit, since it holds what is being typed.
   * @param {() => HTMLElement} make
   */
  form(make) {
    return (this.#form ??= make());
  }

  forget() {
    this.#reads.clear();
  }

  /**
   * @param {string} key
   * @param {number} keepMs
   * @param {() => Promise<any>} load
   */
  #read(key, keepMs, load) {
    for (const [key, { expires }] of this.#reads) {
      if (expires <= Date.now()) this.#reads.delete(key);
    }
    const known = this.#reads.get(key);
    if (known) return known.answer;
    const read = { answer: load(), expires: Infinity };
    read.answer.then(
      () => (read.expires = Date.now() + keepMs),
      () => (read.expires = 0),
    );
    this.#reads.set(key, read);
    return read.answer;
  }
}
