// The fields of a form. Each has a node to show, and a way to read what was entered.

import { h } from "./dom.js";
import { reason } from "./format.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { Table } from "./types.js" */

/**
 * @template T
 * @typedef {{ node: HTMLElement, value: () => T }} Field
 */

/** Turns off spelling aids, which would change names. */
export const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

let lastId = 0;
const newId = () => `field-${++lastId}`;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [extra]
 */
function labelled(label, control, extra) {
  control.id = newId();
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, extra);
}

/** @param {string[]} values */
function suggestions(values) {
  const options = values.map((value) => h("option", { value }));
  return h("datalist", { id: newId() }, options);
}

/**
 * @param {string} label
 * @param {Attributes} [attributes]
 * @param {string[]} [suggested]
 * @returns {Field<string>}
 */
export function text(label, attributes, suggested) {
  const list = suggested && suggestions(suggested);
  const input = h("input", { ...VERBATIM, list: list?.id, ...attributes });
  return { node: labelled(label, input, list), value: () => input.value };
}

/**
 * @param {string} label
 * @param {Attributes} [attributes]
 * @returns {Field<number | undefined>}
 */
export function integer(label, attributes) {
  const { node, value } = text(label, { type: "number", ...attributes });
  return { node, value: () => (value() === "" ? undefined : Number(value())) };
}

/**
 * @param {string} label
 * @returns {Field<string>}
 */
export function lines(label, initial = "", rows = 5) {
  const area = h("textarea", { ...VERBATIM, rows }, initial);
  return { node: labelled(label, area), value: () => area.value };
}

/**
 * @param {string[]} values
 * @param {string | undefined} chosen
 */
export const options = (values, chosen) =>
  values.map((value) =>
    h("option", { value, "data-key": value, selected: value === chosen }, value),
  );

/**
 * @param {string} label
 * @param {string[]} values
 * @param {string} [chosen]
 * @returns {Field<string>}
 */
export function choice(label, values, chosen) {
  const select = h("select", { required: true }, options(values, chosen));
  return { node: labelled(label, select), value: () => select.value };
}

/**
 * @param {string} label
 * @returns {Field<boolean>}
 */
export function check(label, checked = false) {
  const input = h("input", { type: "checkbox", checked });
  return { node: h("label", { class: "check" }, input, label), value: () => input.checked };
}

/**
 * Fields side by side, where there is room.
 * @param {{ node: HTMLElement }[]} fields
 */
export const inline = (fields) => ({
  node: h(
    "div",
    { class: "inline" },
    fields.map(({ node }) => node),
  ),
});

/**
 * Fields that belong together. With a label they have a frame.
 * @param {string} label
 * @param {{ node: HTMLElement }[]} fields
 */
export function group(label, fields) {
  const nodes = h(
    "div",
    { class: "fields" },
    fields.map(({ node }) => node),
  );
  return { node: label ? h("fieldset", { class: "group" }, h("legend", {}, label), nodes) : nodes };
}

/**
 * Shows fields only for some values of a choice.
 * @param {Field<string>} choice
 * @param {(chosen: string) => boolean} applies
 * @param {{ node: HTMLElement }[]} fields
 */
export function showWhile(choice, applies, fields) {
  function update() {
    for (const { node } of fields) {
      node.hidden = !applies(choice.value());
      // A required field would stop the form even while it is hidden.
      for (const control of node.querySelectorAll("input, select")) {
        control.toggleAttribute("disabled", node.hidden);
      }
    }
  }
  choice.node.addEventListener("change", update);
  update();
}

/**
 * Types of value besides JSON's, by name. `write` and `read` give nothing for what is not of the type.
 * @typedef {Record<string, { expected: string, write: (value: unknown) => string | undefined,
 *   read: (text: string) => unknown }>} ValueTypes
 */

/**
 * What a form knows about the rows of a table. `hint` and `refuse` give a sentence, or nothing.
 * @typedef {object} Advice
 * @property {(key: string) => string | false | undefined} [hint] is shown under the row
 * @property {(key: string, value: unknown) => string | false | undefined} [refuse] stops the form
 * @property {ValueTypes} [types]
 */

/**
 * An AMQP table, a row to an entry. Reading it throws an error that names the first bad row.
 * @param {string} label
 * @param {Record<string, "text" | "number" | "JSON">} known keys to suggest, with their types
 * @param {Table} initial
 * @param {Advice} advice
 * @returns {Field<Table>}
 */
export function pairs(label, known = {}, initial = {}, { hint, refuse, types = {} } = {}) {
  const list = suggestions(Object.keys(known));
  const rows = h("div");
  /** @type {Set<Record<"name" | "entry" | "type", { value: string }>>} */
  const controls = new Set();

  /**
   * @param {string} key
   * @param {unknown} value
   */
  function addRow(key, value) {
    const [kind, shown] = write(value, types);
    const name = h("input", { ...VERBATIM, "aria-label": "Key", placeholder: "key", value: key });
    const entry = h("input", { ...VERBATIM, "aria-label": "Value", placeholder: "value" });
    const type = h(
      "select",
      { "aria-label": "Value type" },
      options(["text", "number", "JSON", ...Object.keys(types)], kind),
    );
    const note = h("p", { class: "hint warn", "aria-live": "polite" });
    const advise = () => (note.textContent = (name.value && hint?.(name.value)) || "");
    entry.value = shown;
    name.setAttribute("list", list.id);
    name.oninput = () => {
      if (Object.hasOwn(known, name.value)) type.value = known[name.value];
      advise();
    };
    // Enter picks a suggestion here, and must not send a form whose row has no value yet.
    name.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      entry.focus();
    };
    const own = { name, entry, type };
    const onclick = () => {
      controls.delete(own);
      row.remove();
      rows.dispatchEvent(new Event("input", { bubbles: true }));
      add.focus();
    };
    const remove = h("button", { type: "button", "aria-label": "Remove", onclick }, "×");
    const row = h("div", { class: "pair" }, name, entry, type, remove, note);
    controls.add(own);
    rows.append(row);
    advise();
    return name;
  }

  function value() {
    /** @type {Map<string, unknown>} */
    const table = new Map();
    for (const [index, { name, entry, type }] of [...controls].entries()) {
      const key = name.value;
      if (!key && !entry.value) continue;
      try {
        if (!key) throw new Error(`The value “${entry.value}” has no key.`);
        if (table.has(key)) throw new Error(`The key “${key}” is there twice.`);
        table.set(key, parse(key, entry.value, type.value, types));
        const objection = refuse?.(key, table.get(key));
        if (objection) throw new Error(objection);
      } catch (cause) {
        throw new Error(`${label}, row ${index + 1}: ${reason(cause)}`, { cause });
      }
    }
    return Object.fromEntries(table);
  }

  const onclick = () => addRow("", "").focus();
  const add = h("button", { type: "button", class: "small", onclick }, "Add");
  for (const [key, value] of Object.entries(initial)) addRow(key, value);
  return { node: h("fieldset", {}, h("legend", {}, label), rows, add, list), value };
}

/**
 * @param {unknown} value
 * @param {ValueTypes} types
 * @returns {[type: string, text: string]}
 */
function write(value, types) {
  for (const [name, type] of Object.entries(types)) {
    const text = type.write(value);
    if (text !== undefined) return [name, text];
  }
  // An input drops line breaks, which JSON keeps.
  if (typeof value === "string" && !/[\r\n]/.test(value)) return ["text", value];
  return [typeof value === "number" ? "number" : "JSON", JSON.stringify(value)];
}

/**
 * @param {string} key
 * @param {string} entered
 * @param {string} type
 * @param {ValueTypes} types
 * @returns {unknown}
 */
function parse(key, entered, type, types) {
  if (type === "text") return entered;
  const subject = `The value of “${key}”`;
  if (type in types) {
    const value = types[type].read(entered);
    if (value === undefined) throw new Error(`${subject} is not ${types[type].expected}.`);
    return value;
  }
  let [value, isExact, keys] = [undefined, true, 0];
  try {
    value = JSON.parse(entered, (_, part) => {
      if (typeof part === "number" && Math.abs(part) > Number.MAX_SAFE_INTEGER) isExact = false;
      if (part && typeof part === "object" && !Array.isArray(part))
        keys += Object.keys(part).length;
      return part;
    });
  } catch {
    // Reported below, with the key.
  }
  if (value === undefined || (type === "number" && typeof value !== "number")) {
    throw new Error(`${subject} is not ${type === "JSON" ? "JSON" : "a number"}.`);
  }
  if (!isExact) throw new Error(`${subject} is too large for a browser to send exactly.`);
  // Outside strings, each colon follows a key.
  if (entered.replace(/"(?:[^"\\]|\\.)*"|[^:]/g, "").length > keys) {
    throw new Error(`${subject} has a key twice.`);
  }
  return value;
}

/**
 * The known key that a mistyped one is most like, if any is within two letters of it.
 * @param {string} key
 * @param {string[]} known
 */
export function nearest(key, known) {
  const distances = known.map((other) => editDistance(key.toLowerCase(), other));
  const least = Math.min(...distances);
  return least <= 2 ? known[distances.indexOf(least)] : undefined;
}

/**
 * @param {string} a
 * @param {string} b
 */
function editDistance(a, b) {
  let above = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++) {
      row.push(Math.min(row[j] + 1, above[j + 1] + 1, above[j] + (a[i] === b[j] ? 0 : 1)));
    }
    above = row;
  }
  return above[b.length];
}
