// The fields of a form. Each has a node to show, and a way to read what was entered.

import { h } from "./dom.js";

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
export function lines(label) {
  const area = h("textarea", { ...VERBATIM, rows: 5 });
  return { node: labelled(label, area), value: () => area.value };
}

/**
 * @param {string[]} values
 * @param {string | undefined} chosen
 */
export const options = (values, chosen) =>
  values.map((value) => h("option", { value, selected: value === chosen }, value));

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
 * An AMQP table, a row to an entry.
 * @param {string} label
 * @param {Record<string, "text" | "number" | "JSON">} known keys to suggest, with their types
 * @param {Table} initial
 * @returns {Field<Table>}
 */
export function pairs(label, known = {}, initial = {}) {
  const list = suggestions(Object.keys(known));
  const rows = h("div");
  /** @type {Set<() => [string, unknown]>} */
  const readers = new Set();

  /**
   * @param {string} key
   * @param {unknown} value
   */
  function addRow(key, value) {
    const kind = typeof value === "string" ? "text" : typeof value === "number" ? "number" : "JSON";
    const shown = typeof value === "string" ? value : JSON.stringify(value);
    const name = h("input", { ...VERBATIM, "aria-label": "Key", placeholder: "key", value: key });
    const entry = h("input", { ...VERBATIM, "aria-label": "Value", placeholder: "value" });
    const type = h(
      "select",
      { "aria-label": "Value type" },
      options(["text", "number", "JSON"], kind),
    );
    entry.value = shown;
    name.setAttribute("list", list.id);
    name.oninput = () => {
      if (Object.hasOwn(known, name.value)) type.value = known[name.value];
    };
    /** @returns {[string, unknown]} */
    const read = () => [name.value, parse(name.value, entry.value, type.value)];
    const onclick = () => {
      readers.delete(read);
      row.remove();
      add.focus();
    };
    const remove = h("button", { type: "button", "aria-label": "Remove", onclick }, "×");
    const row = h("div", { class: "pair" }, name, entry, type, remove);
    readers.add(read);
    rows.append(row);
    return name;
  }

  const onclick = () => addRow("", "").focus();
  const add = h("button", { type: "button", class: "small", onclick }, "Add");
  for (const [key, value] of Object.entries(initial)) addRow(key, value);
  return {
    node: h("fieldset", {}, h("legend", {}, label), rows, add, list),
    value: () => Object.fromEntries([...readers].map((read) => read()).filter(([key]) => key)),
  };
}

/**
 * @param {string} key
 * @param {string} entered
 * @param {string} type
 * @returns {unknown}
 */
function parse(key, entered, type) {
  if (type === "text") return entered;
  let value;
  try {
    value = JSON.parse(entered);
  } catch {
    // Reported below, with the key.
  }
  if (value === undefined || (type === "number" && typeof value !== "number")) {
    throw new Error(`The value of “${key}” is not ${type === "JSON" ? "JSON" : "a number"}.`);
  }
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new Error(`The value of “${key}” is too large for a browser to send exactly.`);
  }
  return value;
}
