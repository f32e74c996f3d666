// Starts the console: the login form, or the live view.

import { ApiError, request } from "./api.js";
import { h } from "./dom.js";
import { text } from "./fields.js";
import { reason } from "./format.js";
import { Live } from "./live.js";
import * as session from "./session.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

/** @type {Live | undefined} */
let live;

/** @param {string} [notice] why the login form is shown */
async function start(notice) {
  live?.stop();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!session.authorization()) return showLogin(notice);
  await enter().catch((error) => showLogin(reason(error)));
}

async function enter() {
  const user = await request("GET", "whoami").catch((error) => {
    if (!(error instanceof ApiError) || error.isOutage) throw error;
    session.forget();
    throw error.isLoginFailure ? new Error("The user name or the password is wrong.") : error;
  });
  live?.stop();
  live = new Live(user, {
    logOut() {
      session.logOut();
      start();
    },
    expire() {
      session.forget();
      start("Your login is no longer valid.");
    },
  });
  app.replaceChildren(live.shell.element);
}

/** @param {string} [notice] */
function showLogin(notice) {
  const user = text("User", { required: true, autocomplete: "username" });
  const password = text("Password", { type: "password", autocomplete: "current-password" });
  const alert = h("p", { class: "note bad", role: "alert", hidden: !notice }, notice);
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    session.logIn(user.value(), password.value());
    enter().catch((error) => {
      alert.textContent = reason(error);
      alert.hidden = false;
    });
  }
  const form = h(
    "form",
    { class: "card", onsubmit },
    h("h1", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Leveret"),
    user.node,
    password.node,
    alert,
    h("button", { class: "primary" }, "Log in"),
  );
  document.title = "Log in · Leveret";
  app.replaceChildren(h("main", { class: "login" }, form));
  form.querySelector("input")?.focus();
}

session.share(start);
start();
