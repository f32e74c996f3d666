// Requests to the HTTP API.

import { capitalised } from "./format.js";
import { reload } from "./location.js";
import { renewIfDue } from "./renewal.js";
import { authorization } from "./session.js";

const READ_TIMEOUT_MS = 30_000;
/** The reasons for a 503 that may come when the broker has begun on the request. */
const INTERRUPTED = /outcome is unknown|has crashed|is stopping|has stopped/;

/** The only target that needs no login. */
export const LOGIN_METHODS = "auth";

/** The broker refused a request, or with status 0, did not answer it. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get isOutage() {
    return this.status === 0 || this.status >= 500;
  }

  get isLoginFailure() {
    return this.status === 401 && this.message.startsWith("Login failed");
  }

  /** Which of the broker's checks a token has failed. */
  get tokenFault() {
    return /^Login failed: the token is refused: (.*)/s.exec(this.message)?.[1];
  }
}

/** The login has ended, or its token has expired for good, so the broker was not asked. */
export class ExpiryError extends ApiError {
  /** @param {string} message */
  constructor(message) {
    super(401, message);
  }

  get isLoginFailure() {
    return true;
  }
}

/** A request to change something has left, and nothing says whether it was carried out. */
export class UnknownOutcome extends ApiError {
  /**
   * @param {number} status
   * @param {string} cause
   */
  constructor(status, cause) {
    super(status, `${cause}, so the outcome is unknown. Look before you try again.`);
  }
}

/**
 * A path under /api/, each of whose parts is one segment whatever it contains.
 * @param {string[]} parts
 */
export function path(...parts) {
  // A browser resolves these even when they are encoded, and the request would hit something else.
  const dots = parts.find((part) => part === "." || part === "..");
  if (dots)
    throw new Error(`A browser cannot put the name “${dots}” in a URL. Use an AMQP client.`);
  // `queues/detailed` is a route of its own, which lists all vhosts.
  if (parts.length === 2 && parts.join("/") === "queues/detailed") return "vhosts/detailed/queues";
  // So are these two, unless a letter is escaped.
  return parts
    .map(encodeURIComponent)
    .join("/")
    .replace(/^users\/(without-permissions|bulk-delete)$/, (route) => route.replace("-", "%2D"));
}

/**
 * The path of a list, in one vhost or in all.
 * @param {string} list
 * @param {string} vhost
 */
export const scoped = (list, vhost) => (vhost ? path(list, vhost) : list);

/**
 * The name under which paths know an exchange.
 * @param {string} name
 */
export const exchangeId = (name) => name || "amq.default";

/**
 * @typedef {object} Request
 * @property {string} method
 * @property {object} [body] a Blob goes as it is, and anything else as JSON
 * @property {Record<string, string>} [headers]
 * @property {boolean} [changes] whether it may change something; by default, unless it is a GET
 */

/**
 * @param {string} target
 * @param {Request} request
 * @returns {Promise<Blob>}
 */
export async function call(target, { method, body, headers, changes = method !== "GET" }) {
  const expiry = await renewIfDue();
  if (expiry) throw new ExpiryError(expiry);
  // A view that reads in several steps may outlast its login.
  if (!authorization() && target !== LOGIN_METHODS) {
    throw new ExpiryError("Your login is no longer valid.");
  }
  let response, answer;
  try {
    response = await fetch(`api/${target}`, {
      method,
      headers: {
        Authorization: authorization() ?? "",
        "X-Requested-With": "leveret-console",
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
      body: body instanceof Blob ? body : JSON.stringify(body),
      cache: "no-store",
      signal: changes ? null : AbortSignal.timeout(READ_TIMEOUT_MS),
    });
    answer = new Blob([await response.arrayBuffer()]);
  } catch {
    // A browser does not tell a request that never left from an answer that was lost.
    if (changes) throw new UnknownOutcome(0, "No answer came from the broker");
    throw new ApiError(0, "The broker cannot be reached.");
  }
  if (response.ok) return answer;
  throw refusal(response.status, await answer.text(), changes);
}

/**
 * @param {number} status
 * @param {string} text
 * @param {boolean} changes
 */
function refusal(status, text, changes) {
  let reason;
  try {
    reason = JSON.parse(text).reason;
  } catch {
    // The answer comes from a proxy in front of the broker.
  }
  const failed = `The request failed (HTTP ${status})`;
  if (changes && status >= 500 && (!reason || INTERRUPTED.test(reason))) {
    const cause = reason?.replace(/, so the outcome is unknown.*/s, "");
    return new UnknownOutcome(status, cause ? capitalised(cause) : failed);
  }
  return new ApiError(status, reason || `${failed}.`);
}

/**
 * @param {string} method
 * @param {string} target
 * @param {object} [body]
 * @param {Record<string, string>} [headers]
 */
export const send = async (method, target, body, headers) =>
  (await call(target, { method, body, headers })).text();

/**
 * @param {string} target
 * @param {Request} request
 * @returns {Promise<any>}
 */
async function callForJson(target, request) {
  const text = await (await call(target, request)).text();
  try {
    return JSON.parse(text || "null");
  } catch {
    const cause = "Something other than the broker has answered";
    if (request.changes ?? request.method !== "GET") throw new UnknownOutcome(0, cause);
    throw new ApiError(0, `${cause}.`);
  }
}

/**
 * @param {string} method
 * @param {string} target
 * @param {object} [body]
 */
export const request = (method, target, body) => callForJson(target, { method, body });

/**
 * A POST that changes nothing, such as a search or a preview.
 * @param {string} target
 * @param {object} body
 */
export const query = (target, body) =>
  callForJson(target, { method: "POST", body, changes: false });

/**
 * Creates what must not exist yet. A bare PUT would silently replace it.
 * @param {string} list where it would be listed
 * @param {Record<string, string>} key the fields that identify it, in the order of its path
 * @param {object} body
 * @param {Record<string, string>} [alsoKey] those that identify it and are not in its path
 */
export async function create(list, key, body, alsoKey) {
  const fields = Object.entries({ ...key, ...alsoKey });
  /** @type {Record<string, unknown>[]} */
  const items = await request("GET", list);
  if (items.some((item) => fields.every(([name, value]) => item[name] === value))) {
    throw new Error("That exists already. Change it from its own row or page.");
  }
  await send("PUT", path(list, ...Object.values(key)), body, { "If-None-Match": "*" });
}

/**
 * The address under which settings come with the tag that `replace` needs.
 * @param {string} target
 */
export const tagged = (target) => `${target}?etag=true`;

/**
 * Replaces a setting, unless someone has changed or deleted it since `old` was read.
 * @param {string} target
 * @param {{ etag?: string }} old as read from a `tagged` address
 * @param {object} body
 */
export async function replace(target, old, body) {
  await send("PUT", target, body, { "If-Match": String(old.etag) }).catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 412) throw error;
    reload();
    throw new Error(
      "Someone else has changed or deleted this meanwhile, so nothing was saved. " +
        "Cancel, and start again from what the page shows now.",
    );
  });
}
