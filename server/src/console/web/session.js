// The login. It lasts as long as the tab, and passes to other tabs that open meanwhile. No cookie
// holds it, so a request that another site causes does not carry it.

const KEY = "leveret-login";
const tabs = new BroadcastChannel(KEY);

/** The value of the Authorization header, or null. */
export const authorization = () => sessionStorage.getItem(KEY);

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
  sessionStorage.setItem(KEY, `Basic ${btoa(octets(`${user}:${password}`))}`);
}

/** Ends the login of this tab only. */
export function forget() {
  sessionStorage.removeItem(KEY);
}

/** Ends the login of every tab. */
export function logOut() {
  forget();
  tabs.postMessage({ kind: "logout" });
}

/**
 * Answers other tabs, and asks them for their login if this one has none.
 * @param {() => void} onChange
 */
export function share(onChange) {
  tabs.onmessage = ({ data }) => {
    const own = authorization();
    if (data.kind === "ask" && own) {
      tabs.postMessage({ kind: "login", authorization: own });
    } else if (data.kind === "login" && !own) {
      sessionStorage.setItem(KEY, data.authorization);
      onChange();
    } else if (data.kind === "logout" && own) {
      forget();
      onChange();
    }
  };
  if (!authorization()) tabs.postMessage({ kind: "ask" });
}
