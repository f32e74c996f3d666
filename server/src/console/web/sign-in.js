// Single sign-on: to the issuer and back, by the authorization-code flow with PKCE (RFC 7636).

import { LOGIN_METHODS, request } from "./api.js";
import { Refusal, requestTokens } from "./issuer.js";
import { logInWithTokens } from "./session.js";

/** @import { Client } from "./issuer.js" */
/** @import { LoginMethods } from "./types.js" */

/**
 * What the tab remembers while it is at the issuer.
 * @typedef {{ client: Client, state: string, verifier: string, hash: string }} Attempt
 */

const KEY = "leveret-sign-in";

const redirectUri = () => location.origin + location.pathname;

/** @param {Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const secret = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** @returns {Promise<LoginMethods>} */
export const loginMethods = () => request("GET", LOGIN_METHODS);

/**
 * Leaves for the issuer. The page is loaded anew on the way back, so its Content-Security-Policy
 * then allows a token endpoint of which the broker has learnt only just now.
 */
export async function beginSignIn() {
  if (!crypto.subtle) {
    throw new Error(
      "Single sign-on works only over https or on localhost. " +
        "Elsewhere, browsers withhold the cryptography that it needs.",
    );
  }
  const methods = await loginMethods();
  if (!methods.oauth_enabled) throw new Error("The broker no longer offers single sign-on.");
  const { oauth_authorization_endpoint: endpoint, oauth_token_endpoint: tokenEndpoint } = methods;
  if (!endpoint || !tokenEndpoint) {
    throw new Error(
      "The issuer has not answered the broker yet. Try again shortly, or see the broker's log.",
    );
  }
  const client = {
    id: methods.oauth_client_id,
    tokenEndpoint,
    parameters: methods.oauth_parameters,
  };
  /** @type {Attempt} */
  const attempt = { client, state: secret(), verifier: secret(), hash: location.hash };
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(attempt.verifier));
  const query = {
    ...client.parameters,
    response_type: "code",
    client_id: client.id,
    redirect_uri: redirectUri(),
    scope: methods.oauth_scopes,
    state: attempt.state,
    code_challenge: base64url(new Uint8Array(digest)),
    code_challenge_method: "S256",
  };
  const url = new URL(endpoint);
  for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
  sessionStorage.setItem(KEY, JSON.stringify(attempt));
  location.assign(url);
}

/** If the address holds the issuer's answer, takes that out of it and logs in. */
export async function finishSignIn() {
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  if (!answer.code && !answer.error) return;
  /** @type {Attempt | null} */
  const attempt = JSON.parse(sessionStorage.getItem(KEY) ?? "null");
  sessionStorage.removeItem(KEY);
  history.replaceState(null, "", redirectUri() + (attempt?.hash ?? ""));
  // Anyone can make such a link, so not even its error is shown.
  if (!attempt || answer.state !== attempt.state) {
    throw new Error("That answer belongs to no sign-in that began in this tab. Try again.");
  }
  if (answer.error) throw new Refusal(answer);
  const grant = {
    grant_type: "authorization_code",
    code: answer.code,
    redirect_uri: redirectUri(),
    code_verifier: attempt.verifier,
  };
  logInWithTokens(await requestTokens(attempt.client, grant));
}
