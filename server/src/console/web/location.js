// The address of a view: #/queues/%2F/orders?sort=name

/** @typedef {Record<string, string | number | undefined>} Query */

/**
 * @param {string[]} parts
 * @param {Query} query of which empty values are left out
 */
export function href(parts, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value);
  const search = String(new URLSearchParams(pairs.map(([key, value]) => [key, String(value)])));
  return `#/${parts.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/** @returns {{ parts: string[], query: Record<string, string> }} */
export function here() {
  const [, path = "", search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { parts: path ? path.split("/").map(decodeURIComponent) : [], query };
  } catch {
    return { parts: [path], query };
  }
}

/**
 * @param {string[]} parts
 * @param {Query} [query]
 */
export function go(parts, query) {
  location.hash = href(parts, query);
}

let lastVhost = "";

/**
 * The vhost to which lists are narrowed, or "". The page of one object has none in its address,
 * and keeps that of the list before it.
 */
export function chosenVhost() {
  const { parts, query } = here();
  if (parts.length < 2 || query.vhost) lastVhost = query.vhost ?? "";
  return lastVhost;
}

/** @param {string} list */
export const goToList = (list) => go([list], { vhost: chosenVhost() });

/**
 * Changes how the current view is shown, without adding to the history.
 * @param {Query} changes
 */
export function setQuery(changes) {
  const { parts, query } = here();
  history.replaceState(null, "", href(parts, { ...query, ...changes }));
  dispatchEvent(new Event("querychange"));
}

/** Has the current view read everything again. */
export function reload() {
  dispatchEvent(new Event("datachange"));
}
