// What a change of policy would do, as the broker words it.

import { query } from "../api.js";
import { muted } from "../widgets.js";

/** @import { Effect, Outcome } from "../dialog.js" */
/** @import { PolicyPreview } from "../types.js" */

/**
 * @param {string} target the path of the policy
 * @param {object} [body] the policy, unless it is to be deleted
 * @returns {Promise<PolicyPreview>}
 */
export const readPreview = (target, body) =>
  query(`${target}/preview${body ? "" : "?delete=true"}`, body ?? {});

/**
 * @param {PolicyPreview} preview
 * @param {string} [verb]
 * @returns {Effect}
 */
export function effectOf({ remarks, messages_over_limit }, verb) {
  const isWarning = remarks.some(({ warning }) => warning);
  const lines = remarks.map((one) =>
    isWarning && !one.warning ? muted(one.sentence) : one.sentence,
  );
  return {
    messages: messages_over_limit || Number(isWarning),
    sentences: lines,
    verb,
  };
}

/**
 * @param {string} done
 * @param {PolicyPreview} preview as read just before the change
 * @returns {Outcome}
 */
export function outcomeOf(done, { remarks }) {
  const warnings = remarks.filter(({ warning }) => warning).map(({ sentence }) => sentence);
  return warnings.length ? { tone: "warn", sentences: [done, ...warnings] } : done;
}
