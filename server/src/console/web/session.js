// The login. It lasts as long as the tab, and passes to other tabs that open meanwhile. No cookie
// holds it, so a request that another site causes does not carry it.
//
// A tab that is on another site keeps its session storage, and misses a logout. So a login is
// valid only with the random id that all tabs see in local storage, and a logout removes that.

/** @import { Tokens } from "./issuer.js" */

/**
 * What single sign-on has given. `id` stays the same through renewals, and `serial` counts them.
 * @typedef {Tokens & { id: string, serial: number, failure?: string }} SignIn
 */

/** @typedef {{ id: string, basic?: string, signIn?: SignIn }} Login */

const KEY = "leveret-login";
const tabs = new BroadcastChannel(KEY);

/** @returns {Login | undefined} */
function current() {
  try {
    const login = JSON.parse(sessionStorage.getItem(KEY) ?? "");
    if (login.id === localStorage.getItem(KEY)) return login;
  } catch {
    // There is none, or another version of the console has left it.
  }
  forget();
}

/** @param {Login} login */
function store(login) {
  sessionStorage.setItem(KEY, JSON.stringify(login));
  dispatchEvent(new Event("loginchange"));
}

/** @param {Omit<Login, "id">} credentials */
function begin(credentials) {
  const id = localStorage.getItem(KEY) ?? randomId();
  localStorage.setItem(KEY, id);
  store({ id, ...credentials });
}

const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** The value of the Authorization header, or null. */
export function authorization() {
  const login = current();
  if (!login) return null;
  return login.signIn ? `Bearer ${login.signIn.access}` : `Basic ${login.basic}`;
}

/** Nothing, if the login is by password. */
export const signIn = () => current()?.signIn;

/**
 * UTF-8 with one character to a byte, as `btoa` and header values need it.
 * @param {string} text
 */
export const octets = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/**
 * @param {string} user
 * @param {string} password
 */
export function logIn(user, password) {
  begin({ basic: btoa(octets(`${user}:${password}`)) });
}

/** @param {Tokens} tokens */
export function logInWithTokens(tokens) {
  begin({ signIn: { ...tokens, id: randomId(), serial: 0 } });
}

/**
 * Changes a sign-in in every tab that still has it.
 * @param {SignIn} old
 * @param {Partial<SignIn>} changes
 */
export function update(old, changes) {
  const signIn = { ...old, ...changes, serial: old.serial + 1 };
  takeIfNewer(signIn);
  tabs.postMessage({ kind: "update", signIn });
}

/** @param {SignIn} other */
function takeIfNewer(other) {
  const login = current();
  if (login?.signIn?.id === other.id && login.signIn.serial < other.serial) {
    store({ ...login, signIn: other });
  }
}

/** Asks the other tabs for an update that this one may have missed. */
export const catchUp = () => tabs.postMessage({ kind: "behind" });

/** Ends the login of this tab only. */
export function forget() {
  sessionStorage.removeItem(KEY);
}

/** Ends the login of every tab. */
export function logOut() {
  forget();
  localStorage.removeItem(KEY);
  tabs.postMessage({ kind: "logout" });
}

/**
 * Answers other tabs, and asks them for their login if this one has none.
 * @param {() => void} onChange
 */
export function share(onChange) {
  tabs.onmessage = ({ data }) => {
    if (data.kind === "ask" && current()) {
      tabs.postMessage({ kind: "login", login: current() });
    } else if (data.kind === "login" && !current()) {
      store(data.login);
      onChange();
    } else if (data.kind === "behind" && signIn()) {
      tabs.postMessage({ kind: "update", signIn: signIn() });
    } else if (data.kind === "update") {
      takeIfNewer(data.signIn);
    } else if (data.kind === "logout") {
      forget();
      onChange();
    }
  };
  // Back may restore the page as it was, with no script starting anew.
  addEventListener("pageshow", ({ persisted }) => persisted && !current() && onChange());
  if (!current()) tabs.postMessage({ kind: "ask" });
}
