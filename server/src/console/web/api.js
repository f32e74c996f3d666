// Requests to the HTTP API.

import { reload } from "./location.js";
import { renewIfDue } from "./renewal.js";
import { authorization } from "./session.js";

const READ_TIMEOUT_MS = 30_000;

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

/**
 * A path under /api/, each of whose parts is one segment whatever it contains.
 * @param {string[]} parts
 */
export function path(...parts) {
  // A browser resolves these even when they are encoded, and the request would hit something else.
  const dots = parts.find((part) => part === "." || part === "..");
  if (dots)
    throw new Error(`A browser cannot put the name “${dots}” in a URL. Use an AMQP client.`);
  return parts.map(encodeURIComponent).join("/");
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
 * @param {string} method
 * @param {string} target
 * @param {object} [body] a Blob goes as it is, and anything else as JSON
 * @param {Record<string, string>} [headers]
 * @returns {Promise<string>}
 */
export async function send(method, target, body, headers) {
  const expiry = await renewIfDue();
  if (expiry) throw new ExpiryError(expiry);
  // A view that reads in several steps may outlast its login.
  if (!authorization() && target !== LOGIN_METHODS) {
    throw new ExpiryError("Your login is no longer valid.");
  }
  let response, text;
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
      signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The broker cannot be reached.");
  }
  if (response.ok) return text;
  // The answer may come from a proxy in front of the broker.
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const reason = isJson && JSON.parse(text).reason;
  throw new ApiError(response.status, reason || `The request failed (HTTP ${response.status}).`);
}

/**
 * @param {string} method
 * @param {string} target
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function request(method, target, body) {
  return JSON.parse((await send(method, target, body)) || "null");
}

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
