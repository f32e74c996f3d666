// Export and import of definitions. A file passes through as it is, and only the broker reads it.

import { ApiError, query, request, scoped, send } from "../api.js";
import { ask, toast } from "../dialog.js";
import { download, h } from "../dom.js";
import { capitalised, count, plural, reason } from "../format.js";
import { showAtLogin } from "../login.js";
import { forget } from "../session.js";
import { vhostFilter } from "../table.js";
import { button, card, heading, name, quoted, section, tiles } from "../widgets.js";

/** @import { Page } from "../page.js" */

/**
 * @typedef {object} Report
 * @property {Record<string, number>} imported
 * @property {string[]} changes of the settings that were in force, as the preview named them
 * @property {string[]} skipped
 * @property {string[]} notes
 */

const MOST_PREVIEWED = 30;

/**
 * What the last import of a visit did.
 * @type {WeakMap<Page, Report>}
 */
const reports = new WeakMap();

/** @param {Page} page */
export async function definitions(page) {
  const exported = page.vhost
    ? "the exchanges, queues, bindings and policies of this vhost"
    : "all vhosts, users, permissions, policies, exchanges, queues and bindings";
  const save = () =>
    send("GET", scoped("definitions", page.vhost)).then(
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
        h("p", {}, `A JSON file with ${exported}. It has no messages.`),
        button("Export", save),
      ),
      card(
        h("h2", {}, "Import"),
        h(
          "p",
          {},
          "A file from Leveret, RabbitMQ or LavinMQ. If any of it is invalid, nothing changes.",
        ),
        button("Import", () => load(page)),
      ),
    ),
    report && outcome(report),
  ];
}

/** @param {Report} report */
const outcome = ({ imported, changes, skipped, notes }) => [
  remarks("Left out", "Left out of the import", skipped),
  remarks("Notes", "Imported with a difference", notes),
  remarks("Changed", "Changed by the import", changes),
  section("Imported", tiles(Object.entries(imported).map(tile))),
];

/**
 * @param {[string, number]} entry a list of the file, and how many of it were imported
 * @returns {[string, string]}
 */
const tile = ([list, number]) => [capitalised(list.replaceAll("_", " ")), count(number)];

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

/** @param {Page} page */
function load(page) {
  const { vhost } = page;
  const input = h("input", { type: "file", required: true, accept: ".json,application/json" });
  /**
   * What is imported is what was previewed, whatever becomes of the file meanwhile.
   * @type {{ file: Blob, changes: string[] }}
   */
  let previewed;
  ask({
    title: "Import definitions",
    text: [
      vhost ? ["Into the vhost ", quoted(vhost), ". "] : "Into the whole broker. ",
      "If the file replaces a limit, a policy or another setting, you are asked first.",
    ],
    fields: [{ node: h("label", { class: "field" }, "File", input) }],
    verb: "Import",
    async preview() {
      const file = await contents(input);
      const { changes } = await query(scoped("definitions-preview", vhost), file).catch(refused);
      previewed = { file, changes };
      const more = changes.length - MOST_PREVIEWED;
      const sentences = changes.slice(0, MOST_PREVIEWED).map(name);
      if (more > 0) sentences.push(`And ${count(more)} more.`);
      return { messages: 0, warns: true, sentences, verb: "Import and replace", isFixed: true };
    },
    async run() {
      const { file, changes } = previewed;
      const target = `${scoped("definitions", vhost)}?report=true`;
      /** @type {Report} */
      const report = { ...(await request("POST", target, file).catch(refused)), changes };
      reports.set(page, report);
      if (await isLoggedOut()) {
        const why = "The import has changed your own account, so log in again.";
        showAtLogin([h("p", { class: "note" }, why), outcome(report)]);
        forget();
      }
      const { length } = report.skipped;
      return `The definitions are imported${length ? `, except for ${plural(length, "item")}` : ""}.`;
    },
  });
}

/**
 * A browser does not read a file that has changed since it was chosen.
 * @param {HTMLInputElement} input
 */
async function contents(input) {
  try {
    return new Blob([await /** @type {FileList} */ (input.files)[0].arrayBuffer()]);
  } catch (cause) {
    input.value = "";
    throw new Error("The file has changed or gone since you chose it. Choose the file again.", {
      cause,
    });
  }
}

/**
 * @param {unknown} error
 * @returns {never}
 */
function refused(error) {
  const isInvalid = error instanceof ApiError && error.status === 400;
  throw isInvalid ? new Error(`Nothing was imported: ${reason(error)}`) : error;
}

const isLoggedOut = () =>
  request("GET", "whoami").then(
    () => false,
    (error) => error instanceof ApiError && error.status === 401,
  );
