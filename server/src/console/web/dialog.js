// Every change goes through a dialog, which stays open with the reason if the broker refuses.

import { h } from "./dom.js";
import { reason } from "./format.js";
import { reload } from "./location.js";

/** @import { Child } from "./dom.js" */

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
 * @param {() => Promise<string>} form.run makes the change, and says what happened
 */
export function ask({ title, text, fields = [], verb, destroys = false, run }) {
  const alert = h("p", { class: "note bad", role: "alert", hidden: true });
  const submit = h("button", { class: destroys ? "danger solid" : "primary" }, verb);
  const onclick = () => dialog.close();
  // A stray Enter must not destroy anything.
  const cancel = h("button", { type: "button", autofocus: destroys, onclick }, "Cancel");

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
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
    submit.ariaDisabled = null;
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
      fields.map((field) => field && field.node),
      alert,
      h("footer", {}, cancel, submit),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

// A dialog belongs to the view that opened it.
addEventListener("hashchange", () => document.querySelector("dialog")?.close());
