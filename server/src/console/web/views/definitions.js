// Export and import of definitions. A file passes through as it is, and only the broker reads it.

import { ApiError, request, scoped, send } from "../api.js";
import { ask, toast } from "../dialog.js";
import { download, h } from "../dom.js";
import { plural, reason } from "../format.js";
import { vhostFilter } from "../table.js";
import { button, card, heading, name, quoted } from "../widgets.js";

/** @import { Page } from "../page.js" */

/**
 * What the last import of a visit left out.
 * @type {WeakMap<Page, string[]>}
 */
const leftOut = new WeakMap();

/** @param {Page} page */
export async function definitions(page) {
  const target = scoped("definitions", page.vhost);
  const contents = page.vhost
    ? "the exchanges, queues, bindings and policies of this vhost"
    : "all vhosts, users, permissions, policies, exchanges, queues and bindings";
  const save = () =>
    send("GET", target).then(
      (text) => download("definitions.json", text),
      (error) => toast(reason(error)),
    );
  const skipped = leftOut.get(page) ?? [];
  return [
    heading("Definitions", vhostFilter(await page.vhosts(), page.vhost)),
    h(
      "div",
      { class: "columns" },
      card(
        h("h2", {}, "Export"),
        h("p", {}, `A JSON file with ${contents}. It has no messages.`),
        button("Export", save),
      ),
      card(
        h("h2", {}, "Import"),
        h("p", {}, "A file from Leveret or RabbitMQ. If any of it is invalid, nothing changes."),
        button("Import", () => load(page, target)),
      ),
    ),
    skipped.length > 0 &&
      h(
        "section",
        { class: "note warn", "aria-label": "Left out" },
        h("h2", {}, "Left out of the import"),
        skipped.map((sentence) => h("p", {}, name(sentence))),
      ),
  ];
}

/**
 * @param {Page} page
 * @param {string} target
 */
function load(page, target) {
  const input = h("input", { type: "file", required: true, accept: ".json,application/json" });
  ask({
    title: "Import definitions",
    text: [
      page.vhost && ["Into the vhost ", quoted(page.vhost), ". "],
      "Users, permissions and policies in the file replace those of the same name.",
    ],
    fields: [{ node: h("label", { class: "field" }, "File", input) }],
    verb: "Import",
    async run() {
      const answer = await request("POST", target, input.files?.[0]).catch((error) => {
        const isInvalid = error instanceof ApiError && error.status === 400;
        throw isInvalid ? new Error(`Nothing was imported: ${error.message}`) : error;
      });
      const skipped = answer?.skipped ?? [];
      leftOut.set(page, skipped);
      const but = skipped.length ? `, except for ${plural(skipped.length, "item")}` : "";
      return `The definitions are imported${but}.`;
    },
  });
}
