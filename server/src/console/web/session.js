// The login. It lasts as long as the tab, and passes to other tabs that open meanwhile. No cookie
// holds it, so a request that another site causes does not carry it.
//
// A tab that is on another site keeps its session storage, and misses a logout. So a login is
// valid only with the random id that all tabs see in local storage, and a logout removes that.

const KEY = "leveret-login";
const tabs = new BroadcastChannel(KEY);

/** The value of the Authorization header, or null. */
export function authorization() {
  const [id, ...value] = sessionStorage.getItem(KEY)?.split(" ") ?? [];
  if (id === localStorage.getItem(KEY)) return value.join(" ");
  forget();
  return null;
}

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
  const id = localStorage.getItem(KEY) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  localStorage.setItem(KEY, id);
  sessionStorage.setItem(KEY, `${id} Basic ${btoa(octets(`${user}:${password}`))}`);
}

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
    if (data.kind === "ask" && authorization()) {
      tabs.postMessage({ kind: "login", stored: sessionStorage.getItem(KEY) });
    } else if (data.kind === "login" && !authorization()) {
      sessionStorage.setItem(KEY, data.stored);
      onChange();
    } else if (data.kind === "logout") {
      forget();
      onChange();
    }
  };
  // Back may restore the page as it was, with no script starting anew.
  addEventListener("pageshow", ({ persisted }) => persisted && !authorization() && onChange());
  if (!authorization()) tabs.postMessage({ kind: "ask" });
}
