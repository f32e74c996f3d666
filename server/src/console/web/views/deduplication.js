// What queues, exchanges and policies share of deduplication.

import { count } from "../format.js";

/** @import { Resource } from "../types.js" */

export const DEDUPLICATES = "x-message-deduplication";
export const DEDUPLICATE_LABEL = "Deduplicate: drops a message whose key it has seen";

/** Each has the same name as an argument and in a policy. */
export const DEDUPLICATION_KEYS = /** @type {const} */ ({
  [DEDUPLICATES]: "JSON",
  "x-cache-size": "number",
  "x-cache-ttl": "number",
  "x-deduplication-header": "text",
  "x-deduplication-property": "text",
});

/** @param {Resource} resource */
export const deduplicationBadge = ({ deduplication_keys }) =>
  deduplication_keys !== undefined && "deduplicates";

/**
 * @param {Resource} resource
 * @returns {[string, string] | false}
 */
export const keysTile = ({ deduplication_keys: keys }) =>
  keys !== undefined && ["Remembered keys", count(keys)];
