// Bindings, as a list of their own and on the pages of what they join.

import { path, request, scoped } from "../api.js";
import { ask } from "../dialog.js";
import { choice, pairs, text } from "../fields.js";
import { entryTexts } from "../format.js";
import * as loss from "../loss.js";
import { list, table } from "../table.js";
import { badge, button, code, entries, exchangeLink, heading, link, quoted } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Binding } from "../types.js" */

/** @param {Binding} binding */
const identity = ({ vhost, source, destination_type, destination, properties_key }) =>
  JSON.stringify([vhost, source, destination_type, destination, properties_key]);

/**
 * What tells the bindings between two ends apart, whatever the order of their arguments.
 * @param {Pick<Binding, "routing_key" | "arguments">} binding
 */
const rule = (binding) => [binding.routing_key, ...entryTexts(binding.arguments).sort()];

/** @type {Column<Binding>[]} */
export const BINDING_COLUMNS = [
  { label: "From", sort: "source", cell: ({ vhost, source }) => exchangeLink(vhost, source) },
  {
    label: "Routing key",
    sort: "routing_key",
    sortBy: rule,
    cell: (binding) => [
      code(binding.routing_key),
      Object.keys(binding.arguments).length > 0 && entries(binding.arguments),
    ],
  },
  {
    label: "To",
    sort: "destination",
    cell: ({ vhost, destination, destination_type: type }) => [
      link([`${type}s`, vhost, destination]),
      type === "exchange" && [" ", badge(type)],
    ],
  },
];

/** @type {Column<Binding>[]} */
const COLUMNS = [
  ...BINDING_COLUMNS,
  {
    label: "Actions",
    style: "buttons",
    key: identity,
    cell: (binding) => binding.source && button("Unbind", () => unbind(binding), "small danger"),
  },
];

/**
 * @param {Binding[]} bindings
 * @param {"From" | "To"} known the column that is the same in all
 * @param {string} all
 */
export function bindingTable(bindings, known, all) {
  const columns = COLUMNS.filter(({ label }) => label !== known);
  return table(columns, bindings, "Nothing is bound to this exchange.", all);
}

/** @param {Page} page */
export async function bindingList(page) {
  /** @type {[Binding[], string[]]} */
  const [bindings, vhosts] = await Promise.all([
    page.get(scoped("bindings", page.vhost)),
    page.vhosts(),
  ]);
  const add = button("Add binding", () => addBinding(vhosts, { vhost: page.vhost }), "primary");
  return [
    heading("Bindings", add),
    await list(
      page,
      {
        noun: "bindings",
        columns: COLUMNS,
        vhost: ({ vhost }) => vhost,
        words: (binding) => [binding.source, binding.destination, ...rule(binding)],
      },
      // Those of the default exchange would only repeat the list of queues.
      bindings.filter(({ source }) => source),
    ),
  ];
}

/**
 * @param {string} vhost
 * @param {string} source
 * @param {string} type
 * @param {string} destination
 */
const between = (vhost, source, type, destination) =>
  path("bindings", vhost, "e", source, type === "queue" ? "q" : "e", destination);

/**
 * @param {string[]} vhosts
 * @param {Partial<Binding>} given
 */
export function addBinding(vhosts, given) {
  const vhost = choice("Vhost", vhosts, given.vhost);
  const source = text("From exchange", { required: true, value: given.source });
  const type = choice("To a", ["queue", "exchange"], given.destination_type);
  const destination = text("Named", { required: true, value: given.destination });
  const key = text("Routing key");
  const table = pairs("Arguments", { "x-match": "text" });
  ask({
    title: "Add a binding",
    fields: [vhosts.length > 1 && vhost, source, type, destination, key, table],
    verb: "Add binding",
    async run() {
      const target = between(vhost.value(), source.value(), type.value(), destination.value());
      const binding = { routing_key: key.value(), arguments: table.value() };
      /** @type {Binding[]} */
      const others = await request("GET", target);
      if (others.some((other) => JSON.stringify(rule(other)) === JSON.stringify(rule(binding)))) {
        throw new Error("That binding exists already. Nothing was changed.");
      }
      await request("POST", target, binding);
      return "The binding is added.";
    },
  });
}

/** @param {Binding} binding */
function unbind(binding) {
  const { vhost, source, destination_type, destination, routing_key, properties_key } = binding;
  const hasArguments = Object.keys(binding.arguments).length > 0;
  ask({
    title: "Remove this binding?",
    text: [
      [quoted(source), " in ", quoted(vhost), " no longer sends to ", quoted(destination)],
      [" by the key ", code(routing_key)],
      hasArguments ? [" and these arguments:", entries(binding.arguments)] : ".",
    ],
    loss: () => loss.ofUnbinding(vhost, (other) => identity(other) === identity(binding)),
    verb: "Unbind",
    destroys: true,
    async run() {
      const target = between(vhost, source, destination_type, destination);
      await request("DELETE", `${target}/${path(properties_key)}`);
      return "The binding is removed.";
    },
  });
}
