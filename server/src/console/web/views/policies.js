// Policies and operator policies.

import { create, path, replace, request, scoped, tagged } from "../api.js";
import { ask } from "../dialog.js";
import { check, choice, integer, pairs, text } from "../fields.js";
import { go, goToList } from "../location.js";
import { list } from "../table.js";
import { badge, button, card, code, empty, entries, facts, heading, link } from "../widgets.js";
import { quoted, section } from "../widgets.js";
import { DEDUPLICATION_KEYS } from "./deduplication.js";
import { effectOf, outcomeOf, readPreview } from "./policy-preview.js";
import { QUEUE_KEYS } from "./queues.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Policy, Resource } from "../types.js" */

/** @typedef {Policy & { isOperator: boolean }} AnyPolicy */

/**
 * How another page fills in the form for a new policy. `about` explains what is left to enter.
 * @typedef {Pick<Policy, "vhost" | "name" | "apply-to" | "definition"> & { about: string }} Draft
 */

const TARGETS = ["queues", "exchanges", "all", "classic_queues", "quorum_queues", "streams"];

/** @param {boolean} isOperator */
const listOf = (isOperator) => (isOperator ? "operator-policies" : "policies");

/** @param {{ vhost: string, name: string, isOperator: boolean }} policy */
const address = ({ vhost, name, isOperator }) =>
  ["policies", vhost, name].concat(isOperator ? ["operator"] : []);

/** @type {Column<AnyPolicy>[]} */
const COLUMNS = [
  {
    label: "Name",
    sort: "name",
    cell: (policy) => [
      link(address(policy), policy.name),
      " ",
      policy.isOperator && badge("operator"),
    ],
  },
  { label: "Pattern", sort: "pattern", cell: ({ pattern }) => code(pattern) },
  { label: "Applies to", sort: "apply-to", style: "minor", cell: (policy) => policy["apply-to"] },
  { label: "Definition", style: "minor", cell: ({ definition }) => entries(definition) },
  { label: "Priority", sort: "priority", style: "number", cell: ({ priority }) => priority },
];

/** @param {Page} page */
export async function policyList(page) {
  const kinds = [false, true].map(async (isOperator) => {
    /** @type {Policy[]} */
    const policies = await page.get(scoped(listOf(isOperator), page.vhost));
    return policies.map((policy) => ({ ...policy, isOperator }));
  });
  const [vhosts, ...policies] = await Promise.all([page.vhosts(), ...kinds]);
  const add = button("Add policy", () => edit(page, vhosts), "primary");
  return [
    heading("Policies", add),
    await list(
      page,
      {
        noun: "policies",
        columns: COLUMNS,
        vhost: ({ vhost }) => vhost,
        words: ({ name, pattern, definition }) => [name, pattern, JSON.stringify(definition)],
      },
      policies.flat(),
    ),
  ];
}

/** @type {import("../routes.js").View} */
export const policyDetail = (page, vhost, name) => detail(page, vhost, name, false);

/** @type {import("../routes.js").View} */
export const operatorPolicyDetail = (page, vhost, name) => detail(page, vhost, name, true);

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} name
 * @param {boolean} isOperator
 */
async function detail(page, vhost, name, isOperator) {
  const field = isOperator ? "operator_policy" : "policy";
  const matching = ["exchanges", "queues"].map(async (kind) => {
    /** @type {Resource[]} */
    const all = await page.get(`${path(kind, vhost)}?columns=name,${field}`);
    return all.filter((one) => one[field] === name).map(({ name }) => ({ kind, name }));
  });
  const [found, ...objects] = await Promise.all([
    page.get(tagged(path(listOf(isOperator), vhost, name))),
    ...matching,
  ]);
  /** @type {AnyPolicy} */
  const policy = { ...found, isOperator };
  const actions = (!isOperator || page.may("administrator")) && [
    button("Change", () => edit(page, [vhost], policy)),
    button("Delete", () => remove(policy), "danger"),
  ];
  /** @type {Column<{ kind: string, name: string }>[]} */
  const columns = [
    { label: "Name", sort: "name", cell: ({ kind, name }) => link([kind, vhost, name]) },
    { label: "Kind", sort: "kind", cell: ({ kind }) => kind.slice(0, -1) },
  ];
  const spec = { noun: "queues or exchanges", columns };
  const inForce = objects.flat().length
    ? await list(page, { ...spec, words: ({ kind, name }) => [kind, name] }, objects.flat())
    : empty("Nothing matches, or another policy wins.");
  const rule = facts([
    ["Pattern", code(policy.pattern)],
    ["Applies to", policy["apply-to"]],
    ["Priority", policy.priority],
    ["Definition", entries(policy.definition)],
  ]);
  return [
    heading(name, actions, [
      isOperator ? "Operator policy in " : "Policy in ",
      link(["vhosts", vhost]),
    ]),
    section("Rule", card(rule)),
    section("In force on", inForce),
  ];
}

/**
 * @param {Page} page
 * @param {Draft} draft
 */
export const addPolicy = (page, draft) => edit(page, [draft.vhost], undefined, draft);

/**
 * @param {Page} page
 * @param {string[]} vhosts
 * @param {AnyPolicy} [old]
 * @param {Draft} [draft]
 */
function edit(page, vhosts, old, draft) {
  const given = old ?? draft;
  const name = text("Name", { required: true, value: given?.name });
  const vhost = choice("Vhost", vhosts, page.vhost);
  const pattern = text("Pattern", {
    value: old?.pattern,
    placeholder: "^orders\\.",
    autofocus: !!draft,
    required: !!draft,
  });
  const targets = [...new Set(TARGETS.concat(old?.["apply-to"] ?? []))];
  const applyTo = choice("Applies to", targets, given?.["apply-to"]);
  const priority = integer("Priority", { required: true, value: old?.priority ?? 0 });
  const operator = check("Operator policy: caps what others may set", old?.isOperator);
  const keys = /** @type {const} */ ({
    ...QUEUE_KEYS,
    ...DEDUPLICATION_KEYS,
    "alternate-exchange": "text",
    "all-queue-types": "JSON",
    tracing: "JSON",
    "federation-upstream": "text",
    "federation-upstream-set": "text",
    "federation-upstream-pattern": "text",
  });
  const definition = pairs("Definition", keys, given?.definition ?? { "": "" });
  const identity = old ? [] : [name, vhost, !draft && page.may("administrator") && operator];
  function read() {
    const key = old ?? { vhost: vhost.value(), name: name.value(), isOperator: operator.value() };
    const body = {
      pattern: pattern.value(),
      "apply-to": applyTo.value(),
      priority: priority.value(),
      definition: definition.value(),
    };
    return { key, body, target: path(listOf(key.isOperator), key.vhost, key.name) };
  }
  ask({
    title: old ? "Change this policy" : "Add a policy",
    text: [draft && `${draft.about} `, "Before it is saved, you see what it would do."],
    fields: [...identity, pattern, applyTo, priority, definition],
    verb: "Preview",
    async preview() {
      const { target, body } = read();
      return effectOf(await readPreview(target, body), old ? "Save" : "Add policy");
    },
    async run() {
      const { key, target, body } = read();
      const preview = await readPreview(target, body);
      if (old) await replace(target, old, body);
      else await create(listOf(key.isOperator), { vhost: key.vhost, name: key.name }, body);
      if (!draft) go(address(key));
      return outcomeOf("The policy is saved.", preview);
    },
  });
}

/** @param {AnyPolicy} policy */
function remove({ vhost, name, isOperator }) {
  const target = path(listOf(isOperator), vhost, name);
  ask({
    title: "Delete this policy?",
    text: [quoted(name), " goes from the vhost ", quoted(vhost), "."],
    loss: async () => effectOf(await readPreview(target)),
    verb: "Delete",
    destroys: true,
    async run() {
      const preview = await readPreview(target);
      await request("DELETE", target);
      goToList("policies");
      return outcomeOf("The policy is deleted.", preview);
    },
  });
}
