// The limits of a vhost or a user.

import { path, request } from "../api.js";
import { ask } from "../dialog.js";
import { integer } from "../fields.js";
import { count } from "../format.js";
import { button, card, facts, muted, section } from "../widgets.js";

/** @import { Page } from "../page.js" */

const LIMITS = {
  vhost: { "max-connections": "Most connections", "max-queues": "Most queues" },
  user: { "max-connections": "Most connections", "max-channels": "Most channels" },
};

/**
 * @param {Page} page
 * @param {"vhost" | "user"} kind
 * @param {string} owner
 */
export async function limitSection(page, kind, owner) {
  const target = path(`${kind}-limits`, owner);
  /** @type {{ value: Record<string, number | undefined> }[]} */
  const [found] = await page.get(target);
  const limits = Object.entries(LIMITS[kind]).map(([key, label]) => {
    const value = found?.value[key];
    return { key, label, value: value !== undefined && value >= 0 ? value : undefined };
  });

  function edit() {
    const fields = limits.map(({ label, value }) =>
      integer(label, { min: 0, value, placeholder: "no limit" }),
    );
    ask({
      title: "Change limits",
      fields,
      verb: "Save",
      async run() {
        for (const [index, { key, value: old }] of limits.entries()) {
          const value = fields[index].value();
          if (value === old) continue;
          if (value === undefined) await request("DELETE", `${target}/${key}`);
          else await request("PUT", `${target}/${key}`, { value });
        }
        return "The limits are saved.";
      },
    });
  }

  const shown = facts(
    limits.map(({ label, value }) => [
      label,
      value === undefined ? muted("no limit") : count(value),
    ]),
  );
  return section("Limits", card(shown), button("Change limits", edit));
}
