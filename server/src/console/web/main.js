// Starts the console: the login page, or the live view.

import { ApiError, ExpiryError, request } from "./api.js";
import { toast } from "./dialog.js";
import { reason } from "./format.js";
import { Live } from "./live.js";
import { loginPage, showAtLogin } from "./login.js";
import { renewIfDue } from "./renewal.js";
import * as session from "./session.js";
import { finishSignIn } from "./sign-in.js";

/** Unlike a timer that is set for the moment, a regular look is right after the computer has slept. */
const TOKEN_CHECK_MS = 1000;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

/** @type {Live | undefined} */
let live;

/** @param {string} [notice] why the login page is shown */
async function start(notice) {
  live?.stop();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!session.authorization()) return showLogin(notice);
  if (notice) toast(notice);
  await enter().catch((error) => showLogin(reason(error)));
}

/** @param {string} notice */
function end(notice) {
  session.forget();
  start(notice);
}

async function enter() {
  const user = await request("GET", "whoami").catch((error) => {
    if (!(error instanceof ApiError) || error.isOutage) throw error;
    const why = explain(error, "The user name or the password is wrong.");
    session.forget();
    throw new Error(why);
  });
  showAtLogin([]);
  live?.stop();
  live = new Live(user, {
    logOut() {
      session.logOut();
      start();
    },
    expire: (refusal) => end(explain(refusal, "Your login is no longer valid.")),
  });
  app.replaceChildren(live.shell.element);
}

/**
 * @param {ApiError | undefined} refusal
 * @param {string} otherwise for when the broker gives no reason
 */
function explain(refusal, otherwise) {
  if (refusal instanceof ExpiryError) return refusal.message;
  if (refusal?.tokenFault) return `The broker refused the token: ${refusal.tokenFault}.`;
  if (!refusal || refusal.isLoginFailure) return otherwise;
  if (session.signIn() && refusal.message === "Not management user") {
    return "Your token has no tag that allows the console, such as management.";
  }
  return refusal.message;
}

/** @param {string} [notice] */
function showLogin(notice) {
  document.title = "Log in · Leveret";
  app.replaceChildren(loginPage(enter, notice));
  app.querySelector("input")?.focus();
}

const failure = await finishSignIn().then(() => undefined, reason);
session.share(start);
start(failure);
// A hidden or paused tab makes no request that would renew its token.
setInterval(async () => {
  const expiry = await renewIfDue();
  if (expiry && session.signIn()) end(expiry);
}, TOKEN_CHECK_MS);
