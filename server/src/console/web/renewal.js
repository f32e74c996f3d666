// Renews the token of a single sign-on before it expires.
//
// Tabs share one refresh token, and an issuer may revoke the whole sign-in if that is used twice.
// So a tab takes a lock for the token that it spends, and keeps it while it is open: no other tab
// can then spend the same, however late it hears of the new one.

import { reason } from "./format.js";
import { Refusal, requestTokens } from "./issuer.js";
import * as session from "./session.js";

/** @import { SignIn } from "./session.js" */

const RETRY_MS = 5000;
/** Longer than another tab waits for the issuer. */
const LOCK_TIMEOUT_MS = 12_000;
/** A token's expiry is in whole seconds, and a request takes time to arrive. */
const MARGIN_MS = 1500;

/** @type {Promise<void> | undefined} */
let running;

/** @param {SignIn} signIn */
const hasExpired = ({ expiresAt }) => Date.now() >= expiresAt - MARGIN_MS;

/**
 * Waits for the issuer only if the token cannot be used meanwhile.
 * @returns {Promise<string | undefined>} if the sign-in has ended, why
 */
export async function renewIfDue() {
  const old = session.signIn();
  if (old?.refresh && (Date.now() >= old.renewAt || hasExpired(old))) {
    running ??= renewInOneTab(old).finally(() => (running = undefined));
    if (hasExpired(old)) await running;
  }
  const now = session.signIn();
  if (!now || !hasExpired(now)) return undefined;
  if (!now.failure) return "Your sign-in has expired. Sign in again.";
  return `Your sign-in has expired, and could not be renewed. ${now.failure}`;
}

/**
 * Ends when this tab or another has an outcome.
 * @param {SignIn} old
 * @returns {Promise<void>}
 */
function renewInOneTab(old) {
  const changed = new AbortController();
  const signal = AbortSignal.any([changed.signal, AbortSignal.timeout(LOCK_TIMEOUT_MS)]);
  addEventListener("loginchange", () => changed.abort(), { signal });
  session.catchUp();
  return new Promise((resolve) => {
    async function spend() {
      await renew(old);
      resolve();
      await new Promise(() => {});
    }
    const name = `leveret-renewal ${old.id} ${old.serial}`;
    navigator.locks.request(name, { signal }, spend).catch(() => resolve());
  });
}

/** @param {SignIn} old */
async function renew(old) {
  try {
    const grant = { grant_type: "refresh_token", refresh_token: old.refresh ?? "" };
    session.update(old, { ...(await requestTokens(old.client, grant)), failure: undefined });
  } catch (error) {
    const next =
      error instanceof Refusal ? { refresh: undefined } : { renewAt: Date.now() + RETRY_MS };
    session.update(old, { ...next, failure: reason(error) });
  }
}
