// What the forms that add a queue and an exchange share.

import { path, request } from "../api.js";
import { check, nearest, pairs } from "../fields.js";

/** @import { Resource } from "../types.js" */

/** @param {boolean} inMemory */
export const durableField = (inMemory) =>
  check(
    inMemory
      ? "Durable: only in name, since this broker runs in memory"
      : "Durable: survives a restart",
    true,
  );

/**
 * @param {Resource} resource
 * @param {boolean} inMemory
 */
export const durableBadge = ({ durable }, inMemory) =>
  durable && (inMemory ? "durable in name only" : "durable");

/**
 * The broker keeps an argument that it does not know, so only the form can point out a mistake.
 * @param {Record<string, "text" | "number" | "JSON">} known
 */
export function argumentsField(known) {
  const keys = Object.keys(known);
  /** @param {string} key */
  function hint(key) {
    if (keys.includes(key)) return undefined;
    const meant = nearest(`x-${key}`, keys) ?? nearest(key, keys);
    const advice = meant ? `Did you mean “${meant}”?` : "It is kept, and has no effect.";
    return `“${key}” is not a known argument. ${advice}`;
  }
  return pairs("Arguments", known, {}, { hint });
}

/**
 * Declares what must not exist yet. The broker would take the same declaration again in silence.
 * @param {"queue" | "exchange"} kind
 * @param {string} vhost
 * @param {string} name
 * @param {object} body
 */
export async function declareNew(kind, vhost, name, body) {
  const search = new URLSearchParams({ name, columns: "name" });
  /** @type {Resource[]} */
  const alike = await request("GET", `${path(`${kind}s`, vhost)}?${search}`);
  if (alike.some((other) => other.name === name)) {
    throw new Error(`The ${kind} “${name}” exists already in “${vhost}”. Nothing was changed.`);
  }
  await request("PUT", path(`${kind}s`, vhost, name), body);
}
