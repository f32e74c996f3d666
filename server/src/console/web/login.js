// The login page: a password, and single sign-on if the broker offers it.

import { h, patch } from "./dom.js";
import { text } from "./fields.js";
import { reason } from "./format.js";
import { logIn } from "./session.js";
import { beginSignIn, loginMethods } from "./sign-in.js";
import { button } from "./widgets.js";

/** @import { Child } from "./dom.js" */

const leftover = h("div", { class: "leftover" });

/**
 * For the outcome of a change that has ended the login. It stays until the next login.
 * @param {Child} content
 */
export const showAtLogin = (content) => patch(leftover, content);

/**
 * @param {() => Promise<void>} enter tries the login that the session has
 * @param {string} [notice] why the page is shown
 */
export function loginPage(enter, notice) {
  const user = text("User", { required: true, autocomplete: "username" });
  const password = text("Password", { type: "password", autocomplete: "current-password" });
  const alert = h("p", { class: "note bad", role: "alert", hidden: !notice }, notice);
  /** @param {unknown} error */
  function show(error) {
    alert.textContent = reason(error);
    alert.hidden = false;
  }
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    logIn(user.value(), password.value());
    enter().catch(show);
  }
  const signIn = button("Use single sign-on", () => beginSignIn().catch(show));
  const other = h("div", { class: "other", hidden: true }, signIn);
  loginMethods().then(
    (methods) => (other.hidden = !methods.oauth_enabled),
    (error) => alert.hidden && show(error),
  );
  const form = h(
    "form",
    { class: "card", onsubmit },
    h("h1", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Leveret"),
    user.node,
    password.node,
    alert,
    h("button", { class: "primary" }, "Log in"),
    other,
  );
  return h("main", { class: "login" }, form, leftover);
}
