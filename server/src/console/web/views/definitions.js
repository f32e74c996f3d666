// Export and import of definitions. A file passes through as it is, and only the broker reads it.

import { ApiError, request, scoped, send } from "../api.js";
import { ask, toast } from "../dialog.js";
import { download, h } from "../dom.js";
import { count, plural, reason } from "../format.js";
import { vhostFilter } from "../table.js";
import { button, card, heading, name, quoted, section, tiles } from "../widgets.js";

/** @import { Page } from "../page.js" */

/** @typedef {{ imported: Record<string, number>, skipped: string[], notes: string[] }} Report */

/**
 * What the last import of a visit did.
 * @type {WeakMap<Page, Report>}
 */
const reports = new WeakMap();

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
  const report = reports.get(page);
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
        h(
          "p",
          {},
          "A file from Leveret, RabbitMQ or LavinMQ. If any of it is invalid, nothing changes.",
        ),
        button("Import", () => load(page, target)),
      ),
    ),
    report && [
      section("Imported", tiles(Object.entries(report.imported).map(tile))),
      remarks("Left out", "Left out of the import", report.skipped),
      remarks("Notes", "Imported with a difference", report.notes),
    ],
  ];
}

/**
 * @param {[string, number]} entry a list of the file, and how many of it were imported
 * @returns {[string, string]}
 */
const tile = ([list, number]) => [
  list[0].toUpperCase() + list.slice(1).replaceAll("_", " "),
  count(number),
];

/**
 * @param {string} label
 * @param {string} title
 * @param {string[]} sentences
 */
const remarks = (label, title, sentences) =>
  sentences.length > 0 &&
  h(
    "section",
    { class: "note warn", "aria-label": label },
    h("h2", {}, title),
    sentences.map((sentence) => h("p", {}, name(sentence))),
  );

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
      "Users, permissions and policies in the file replace those of the same name. ",
      "A policy with a lower length limit drops the messages that exceed it.",
    ],
    fields: [{ node: h("label", { class: "field" }, "File", input) }],
    verb: "Import",
    async run() {
      /** @type {Report} */
      const report = await request("POST", `${target}?report=true`, input.files?.[0]).catch(
        (error) => {
          const isInvalid = error instanceof ApiError && error.status === 400;
          throw isInvalid ? new Error(`Nothing was imported: ${error.message}`) : error;
        },
      );
      const { skipped } = report;
      reports.set(page, report);
      const but = skipped.length ? `, except for ${plural(skipped.length, "item")}` : "";
      return `The definitions are imported${but}.`;
    },
  });
}
