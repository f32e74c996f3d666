// Every change goes through a dialog, which stays open with the reason if the broker refuses.

import { h, patch } from "./dom.js";
import { reason } from "./format.js";
import { reload } from "./location.js";

/** @import { Child } from "./dom.js" */
/** @import { Loss } from "./loss.js" */

const RECOUNT_MS = 2000;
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
 * @param {object} form
 * @param {string} form.title
 * @param {Child} [form.text]
 * @param {({ node: Node } | false)[]} [form.fields]
 * @param {string} form.verb the label of the button
 * @param {boolean} [form.destroys]
 * @param {() => Promise<Loss>} [form.loss] reads what would go, whatever the page behind shows
 * @param {() => Promise<string>} form.run makes the change, and says what happened
 */
export function ask({ title, text, fields = [], verb, destroys = false, loss, run }) {
  const losses = h("div", { "aria-live": "polite" }, loss && h("p", {}, "Counting…"));
  const alert = h("p", { class: "note bad", role: "alert", hidden: true });
  const submit = h("button", { class: destroys ? "danger solid" : "primary" }, verb);
  const onclick = () => dialog.close();
  // A stray Enter must not destroy anything.
  const cancel = h("button", { type: "button", autofocus: destroys, onclick }, "Cancel");

  let isRunning = false;
  /**
   * Until the first count is on screen: whether it finds that no message would go.
   * @type {Promise<boolean> | undefined}
   */
  let counting;

  /** @param {() => Promise<Loss>} read */
  async function recount(read) {
    const { messages, sentences } = await read().catch((error) => ({
      messages: Infinity,
      sentences: [`What would be lost cannot be counted. ${reason(error)}`],
    }));
    const lines = sentences.map((sentence) => sentence && h("p", {}, sentence));
    patch(losses, lines);
    losses.className = messages ? "note warn" : "";
    const next = () => {
      if (isRunning) setTimeout(next, RECOUNT_MS);
      else if (dialog.open) recount(read);
    };
    setTimeout(next, RECOUNT_MS);
    return messages === 0;
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    // The user must see the loss before agreeing to it.
    if ((counting && !(await counting)) || isRunning) return;
    [isRunning, submit.ariaDisabled] = [true, "true"];
    try {
      toast(await run());
      dialog.close();
      reload();
    } catch (error) {
      if (!dialog.open) toast(reason(error));
      alert.textContent = reason(error);
      alert.hidden = false;
      alert.scrollIntoView({ block: "nearest" });
    }
    [isRunning, submit.ariaDisabled] = [false, null];
  }

  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", {}, title),
      text && h("p", {}, text),
      losses,
      fields.map((field) => field && field.node),
      alert,
      h("footer", {}, cancel, submit),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  if (loss) {
    submit.ariaDisabled = "true";
    counting = recount(loss).finally(() => ([counting, submit.ariaDisabled] = [undefined, null]));
  }
}

// A dialog belongs to the view that opened it.
addEventListener("hashchange", () => document.querySelector("dialog")?.close());
