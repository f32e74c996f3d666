// Every change goes through a dialog. Before, it shows the effect, read afresh. Afterwards it says
// what happened, why the broker refused, or that the outcome is unknown.

import { UnknownOutcome } from "./api.js";
import { h, patch } from "./dom.js";
import { reason } from "./format.js";
import { reload } from "./location.js";

/** @import { Child } from "./dom.js" */

/**
 * What a change would do.
 * @typedef {object} Effect
 * @property {number} messages how many it puts at risk; any but 0 makes it a warning
 * @property {boolean} [warns] it is a warning even so
 * @property {Child[]} sentences
 * @property {Child} [details] such as a table
 * @property {string} [verb] for the button that agrees to it
 * @property {boolean} [isFixed] the change is bound to what was read, so it is not read again
 */

/**
 * What a change has done. A string is a toast. Anything else stays until the user closes it.
 * @typedef {string | { tone: "good" | "warn" | "bad", sentences: Child[] }} Outcome
 */

/**
 * For work that goes in slices. Its first report offers Stop, which aborts `signal`.
 * @typedef {object} Job
 * @property {AbortSignal} signal
 * @property {(text: string, fraction?: number) => void} report
 */

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {Child} [text]
 * @property {({ node: Node } | false)[]} [fields]
 * @property {string} verb the label of the button
 * @property {boolean} [destroys]
 * @property {boolean} [onlyReads] `run` changes nothing, so it can always be cancelled
 * @property {(job: Job) => Promise<Effect>} [loss] is read from when the dialog opens, whatever the
 *   page behind shows
 * @property {(job: Job) => Promise<Effect>} [preview] is for an effect that depends on the fields.
 *   The first press reads it, and if it has any sentence, the change takes a second press.
 * @property {(job: Job) => Promise<Outcome>} run makes the change
 */

const REREAD_MS = 2000;
/** With no answer for this long, a change may never be answered. */
const HUNG_MS = 8000;
const TOAST_MS = 6000;
let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const element = /** @type {HTMLElement} */ (document.getElementById("toast"));
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), TOAST_MS);
}

/**
 * @param {string} text
 * @param {number} [fraction]
 */
export const progress = (text, fraction) => [h("progress", { value: fraction }), text];

/** @param {Child[]} sentences */
const paragraphs = (sentences) => sentences.map((sentence) => sentence && h("p", {}, sentence));

/** @param {Effect} effect */
const isWarning = ({ messages, warns }) => messages !== 0 || !!warns;

/** @param {Form} form */
export const ask = (form) => new Dialog(form).open();

class Dialog {
  #form;
  /** @type {HTMLDialogElement} */
  #element;
  #inputs;
  #submit;
  /** @type {HTMLButtonElement} */
  #cancel;
  #effect = h("div", { "aria-live": "polite", hidden: true });
  #alert = h("div", { role: "alert", hidden: true });
  #progress = h("div", { class: "progress" });
  #stop = h("button", { type: "button", hidden: true, onclick: () => this.#stopped() }, "Stop");
  /** @type {"asking" | "reading" | "running" | "hung" | "done"} */
  #state = "asking";
  /** Of the reading or the change that is under way. */
  #job = new AbortController();
  #hasPreview = false;
  /**
   * Until the first loss is on screen: whether it is no warning.
   * @type {Promise<boolean> | undefined}
   */
  #counting;
  #rereadTimer = 0;
  #hungTimer = 0;

  /** @param {Form} form */
  constructor(form) {
    const { title, text, fields = [], verb, destroys = false, preview } = form;
    this.#form = form;
    // The second click of a double click must not agree to a preview that the first has brought up.
    const once = (/** @type {MouseEvent} */ event) => !preview || event.detail < 2;
    this.#submit = h(
      "button",
      { class: destroys ? "danger solid" : "primary", onclick: once },
      verb,
    );
    const onclick = () => this.#element.close();
    // A stray Enter must not destroy anything.
    this.#cancel = h("button", { type: "button", autofocus: destroys, onclick }, "Cancel");
    this.#inputs = [text && h("p", {}, text), ...fields.map((field) => field && field.node)];
    const [first, ...rest] = this.#inputs;
    this.#element = h(
      "dialog",
      {
        "aria-label": title,
        oncancel: (/** @type {Event} */ event) => this.#cancel.hidden && event.preventDefault(),
        onclose: () => this.#closed(),
      },
      h(
        "form",
        {
          onsubmit: (/** @type {Event} */ event) => this.#pressed(event),
          oninput: () => this.#edited(),
        },
        h("h2", {}, title),
        preview ? [first, rest, this.#effect] : [first, this.#effect, rest],
        this.#alert,
        h("footer", {}, this.#progress, this.#stop, this.#cancel, this.#submit),
      ),
    );
  }

  open() {
    document.body.append(this.#element);
    this.#element.showModal();
    addEventListener("hashchange", this.#left);
    this.#element.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("a")) this.#element.close();
    });
    if (this.#form.loss) this.#counting = this.#count(this.#form.loss);
  }

  /** A question belongs to the view that asked it. What has become of a change must still be told. */
  #left = () => {
    if (this.#state === "asking" || this.#state === "reading") this.#element.close();
  };

  #closed() {
    this.#job.abort();
    clearTimeout(this.#rereadTimer);
    removeEventListener("hashchange", this.#left);
    this.#element.remove();
  }

  /** A preview holds only for the fields as they were. */
  #edited() {
    if (!this.#form.preview || (this.#state !== "asking" && this.#state !== "reading")) return;
    this.#job.abort();
    this.#withdrawPreview();
    this.#enter("asking");
  }

  #withdrawPreview() {
    clearTimeout(this.#rereadTimer);
    [this.#hasPreview, this.#effect.hidden] = [false, true];
    this.#submit.textContent = this.#form.verb;
  }

  /** @param {Event} event */
  async #pressed(event) {
    event.preventDefault();
    // The user must see the loss before agreeing to it.
    if ((this.#counting && !(await this.#counting)) || this.#state !== "asking") return;
    this.#alert.hidden = true;
    const { preview } = this.#form;
    if (preview && !this.#hasPreview && !(await this.#preview(preview))) return;
    if (this.#element.open) await this.#run();
  }

  /** @param {(job: Job) => Promise<Effect>} read */
  async #count(read) {
    const job = this.#begin("reading", "Counting…");
    const effect = await read(job).catch(uncounted);
    this.#counting = undefined;
    this.#enter("asking");
    this.#showEffect(effect, read);
    return !isWarning(effect);
  }

  /**
   * @param {(job: Job) => Promise<Effect>} read
   * @returns {Promise<boolean>} whether there is nothing to agree to
   */
  async #preview(read) {
    const job = this.#begin("reading", "Checking…");
    try {
      const effect = await read(job);
      if (job.signal.aborted) return false;
      if (!effect.sentences.some(Boolean)) return true;
      this.#hasPreview = true;
      this.#enter("asking");
      this.#showEffect(effect, read);
      this.#effect.scrollIntoView({ block: "nearest" });
      if (isWarning(effect)) this.#cancel.focus();
    } catch (error) {
      if (job.signal.aborted) return false;
      this.#enter("asking");
      this.#tell("bad", [reason(error)]);
    }
    return false;
  }

  /**
   * Shows an effect, and keeps it up to date.
   * @param {Effect} effect
   * @param {(job: Job) => Promise<Effect>} read
   */
  #showEffect(effect, read) {
    const { sentences, details, verb, isFixed } = effect;
    patch(this.#effect, [paragraphs(sentences), details]);
    this.#effect.className = isWarning(effect) ? "note warn" : this.#hasPreview ? "note" : "";
    this.#effect.hidden = !sentences.some(Boolean);
    this.#submit.textContent = verb ?? (this.#hasPreview ? "Confirm" : this.#form.verb);
    if (!isFixed) this.#reread(read);
  }

  /** @param {(job: Job) => Promise<Effect>} read */
  #reread(read, delayMs = REREAD_MS) {
    const { signal } = this.#job;
    if (signal.aborted) return;
    this.#rereadTimer = setTimeout(async () => {
      const effect = await read({ signal, report() {} }).catch(uncounted);
      if (!signal.aborted) this.#showEffect(effect, read);
    }, delayMs);
  }

  async #run() {
    const { run, loss, preview, onlyReads } = this.#form;
    const job = this.#begin(onlyReads ? "reading" : "running", "Waiting for the broker…");
    try {
      this.#finish(await run(job));
    } catch (error) {
      if (onlyReads && job.signal.aborted) return;
      const isUnknown = error instanceof UnknownOutcome;
      if (isUnknown) reload();
      this.#enter("asking");
      if (!this.#element.open) return toast(reason(error));
      if (preview) this.#withdrawPreview();
      if (loss) this.#reread(loss, 0);
      this.#tell(isUnknown ? "warn" : "bad", [reason(error)]);
      if (isUnknown) this.#offerClose();
    }
  }

  /** @param {Outcome} outcome */
  #finish(outcome) {
    this.#enter("done");
    if (!this.#form.onlyReads) reload();
    if (typeof outcome === "string") {
      this.#element.close();
      toast(outcome);
      return;
    }
    for (const node of this.#inputs) if (node) node.parentNode?.removeChild(node);
    this.#effect.hidden = this.#submit.hidden = true;
    this.#tell(outcome.tone, outcome.sentences);
    this.#offerClose();
    if (!this.#element.open) toast([...this.#alert.children].map((p) => p.textContent).join(" "));
  }

  /**
   * @param {"reading" | "running"} state
   * @param {string} text
   * @returns {Job}
   */
  #begin(state, text) {
    this.#job.abort();
    clearTimeout(this.#rereadTimer);
    const { signal } = (this.#job = new AbortController());
    this.#enter(state, progress(text));
    const report = (/** @type {string} */ text, /** @type {number | undefined} */ fraction) => {
      if (signal.aborted) return;
      if (this.#state === "hung") this.#alert.hidden = true;
      this.#enter(state, progress(text, fraction));
      this.#stop.hidden = state !== "running";
    };
    return { signal, report };
  }

  /**
   * @param {"asking" | "reading" | "running" | "hung" | "done"} state
   * @param {Child} [doing]
   */
  #enter(state, doing) {
    this.#state = state;
    patch(this.#progress, doing);
    this.#submit.ariaDisabled = state === "asking" ? null : "true";
    // A request that has left cannot be called back.
    this.#cancel.hidden = state === "running";
    this.#element.setAttribute("closedby", state === "running" ? "none" : "closerequest");
    if (state !== "running") this.#stop.hidden = true;
    clearTimeout(this.#hungTimer);
    if (state === "running") this.#hungTimer = setTimeout(() => this.#hang(), HUNG_MS);
  }

  #stopped() {
    this.#job.abort();
    this.#stop.hidden = true;
    patch(this.#progress, progress("Stopping after this slice…"));
  }

  #hang() {
    this.#enter("hung", progress("Still waiting…"));
    this.#tell("warn", [
      "The broker is not answering, so the outcome is unknown. It may still carry this out, and closing does not prevent that.",
    ]);
    this.#offerClose();
  }

  #offerClose() {
    this.#cancel.textContent = "Close";
    this.#cancel.focus();
  }

  /**
   * @param {string} tone
   * @param {Child[]} sentences
   */
  #tell(tone, sentences) {
    patch(this.#alert, paragraphs(sentences));
    [this.#alert.className, this.#alert.hidden] = [`note ${tone}`, false];
    this.#alert.scrollIntoView({ block: "nearest" });
  }
}

/**
 * @param {unknown} error
 * @returns {Effect}
 */
const uncounted = (error) => ({
  messages: Infinity,
  sentences: [`The effect of this cannot be read. ${reason(error)}`],
});
