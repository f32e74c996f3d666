// Vhosts.

import { create, path, replace, request, tagged } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { check, choice, text } from "../fields.js";
import { count, plural, reason } from "../format.js";
import { go, href } from "../location.js";
import * as loss from "../loss.js";
import { list } from "../table.js";
import { badges, button, card, facts, heading, link, muted, name } from "../widgets.js";
import { quoted, section, tiles } from "../widgets.js";
import { openConnections } from "./closing.js";
import { limitSection } from "./limits.js";
import { permissionSections } from "./permissions.js";
import { QUEUE_TYPES } from "./queues.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Vhost } from "../types.js" */

/** @type {Column<Vhost>[]} */
const COLUMNS = [
  {
    label: "Name",
    sort: "name",
    cell: ({ name, tags = [], protected_from_deletion, lavinmq_rules, tracing }) => [
      [link(["vhosts", name]), " "],
      badges([
        protected_from_deletion && "protected",
        lavinmq_rules && "LavinMQ's rules",
        tracing && "tracing",
        ...tags,
      ]),
    ],
  },
  { label: "Description", style: "minor", cell: ({ description = "" }) => name(description) },
  { label: "Total", sort: "messages", style: "number", cell: (vhost) => count(vhost.messages) },
  {
    label: "Ready",
    sort: "messages_ready",
    style: "number",
    cell: (vhost) => count(vhost.messages_ready),
  },
];

/** @param {Page} page */
export async function vhostList(page) {
  /** @type {Vhost[]} */
  const vhosts = await page.get("vhosts");
  return [
    heading("Vhosts", page.may("administrator") && button("Add vhost", () => edit(), "primary")),
    await list(
      page,
      {
        noun: "vhosts",
        columns: COLUMNS,
        words: ({ name, description, tags }) => [name, description, tags],
      },
      vhosts,
    ),
  ];
}

/**
 * @param {Page} page
 * @param {string} id
 */
export async function vhostDetail(page, id) {
  const isAdministrator = page.may("administrator");
  // Only an administrator may ask for one vhost, but all may list their own.
  /** @type {Vhost[]} */
  const vhosts = await page.get(tagged("vhosts"));
  const vhost = vhosts.find(({ name }) => name === id);
  if (!vhost) throw new Error("There is no such vhost, or you have no access to it.");
  const actions = isAdministrator && [
    button("Change", () => edit(vhost)),
    button("Delete", () => remove(vhost), "danger"),
  ];
  const lists = ["Queues", "Exchanges", "Routes", "Connections", "Incidents"].map(
    (label, index) => [
      index > 0 && ", ",
      h("a", { href: href([label.toLowerCase()], { vhost: id }) }, label),
    ],
  );
  const lookUp = h("a", { href: href(["tracing"], { vhost: id }) }, "look up a message");
  return [
    heading(id, actions, "Vhost"),
    tiles([
      ["Total", count(vhost.messages)],
      ["Ready", count(vhost.messages_ready)],
    ]),
    section(
      "Settings",
      card(
        facts([
          ["Contents", lists],
          ["Description", vhost.description ? name(vhost.description) : muted("none")],
          ["Tags", vhost.tags?.length ? badges(vhost.tags) : muted("none")],
          ["Default queue type", queueType(vhost)],
          ["Protected from deletion", vhost.protected_from_deletion ? "yes" : "no"],
          ["Follows the rules of", vhost.lavinmq_rules ? "LavinMQ" : "RabbitMQ"],
          ["Tracing", vhost.tracing ? ["on: ", lookUp] : "off, unless a policy turns it on"],
        ]),
      ),
    ),
    isAdministrator &&
      (await Promise.all([permissionSections(page, "vhost", id), limitSection(page, "vhost", id)])),
  ];
}

/** @param {Vhost} [vhost] */
const queueType = (vhost) =>
  QUEUE_TYPES.find((type) => type === vhost?.default_queue_type) ?? "classic";

/** @param {Vhost} [old] */
function edit(old) {
  const name = text("Name", { required: true });
  const description = text("Description", { value: old?.description });
  const tags = text("Tags, with commas between", { value: old?.tags?.join(", ") });
  const type = choice("Default queue type", QUEUE_TYPES, queueType(old));
  const isProtected = check("Protect it from deletion", old?.protected_from_deletion);
  const lavinmq = check("Follow LavinMQ's rules where they differ", old?.lavinmq_rules);
  const tracing = check("Tracing: notes what becomes of each message with an id", old?.tracing);
  ask({
    title: old ? "Change this vhost" : "Add a vhost",
    fields: [!old && name, description, tags, type, isProtected, lavinmq, tracing],
    verb: old ? "Save" : "Add vhost",
    async run() {
      const body = {
        description: description.value(),
        tags: tags.value(),
        default_queue_type: type.value(),
        protected_from_deletion: isProtected.value(),
        lavinmq_rules: lavinmq.value(),
        tracing: tracing.value(),
      };
      if (old) await replace(path("vhosts", old.name), old, body);
      else await create("vhosts", { name: name.value() }, body);
      // A PUT can only turn the protection on.
      if (old?.protected_from_deletion && !isProtected.value()) {
        try {
          await request("DELETE", path("vhosts", old.name, "deletion", "protection"));
        } catch (error) {
          const saved = "The rest is saved, but lifting the protection has met a fault.";
          return { tone: "warn", sentences: [saved, reason(error)] };
        }
      }
      go(["vhosts", old?.name ?? name.value()]);
      return "The vhost is saved.";
    },
  });
}

/** @param {string} name */
async function deletion(name) {
  const [vhost, { messages, sentences }, { length }] = await Promise.all([
    request("GET", path("vhosts", name)),
    loss.ofVhost(name),
    openConnections(({ vhost }) => vhost === name),
  ]);
  const closes = length > 0 && `This closes ${plural(length, "connection")}.`;
  const bar = vhost.protected_from_deletion && "It is protected, so the broker will refuse this.";
  return { messages, sentences: [bar, ...sentences, closes] };
}

/** @param {Vhost} vhost */
function remove({ name }) {
  const typed = text("Type its name to confirm", { required: true });
  ask({
    title: "Delete this vhost?",
    text: [quoted(name), " goes for good, with all its queues, exchanges, policies and messages."],
    loss: () => deletion(name),
    fields: [typed],
    verb: "Delete",
    destroys: true,
    async run() {
      if (typed.value() !== name) throw new Error("That is not its name.");
      await request("DELETE", path("vhosts", name));
      go(["vhosts"]);
      return "The vhost is deleted.";
    },
  });
}
