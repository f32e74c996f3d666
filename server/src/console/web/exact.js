// Properties and headers in the API's exact form, in which a value that JSON cannot hold is an
// object with a `type`, and a table that an object cannot hold is a list of pairs.

import { decodeBase64, hexDigits } from "./body.js";
import { literal } from "./format.js";

/** @import { ValueTypes } from "./fields.js" */
/** @import { ExactTable, Typed } from "./types.js" */

const INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "timestamp"];
const SHOWN_BYTES = 256;

/**
 * @param {unknown} value
 * @returns {value is Typed}
 */
const isTyped = (value) => typeof value === "object" && value !== null && "type" in value;

/**
 * @param {ExactTable} [table]
 * @returns {[key: unknown, value: unknown][]}
 */
export const rowsOf = (table = {}) => (Array.isArray(table) ? table : Object.entries(table));

/**
 * The nearest that JavaScript has, for a value that the console acts on.
 * @param {unknown} value
 * @returns {any}
 */
export function plain(value) {
  if (Array.isArray(value)) return value.map(plain);
  if (typeof value !== "object" || value === null) return value;
  if (!isTyped(value)) return plainTable(/** @type {ExactTable} */ (value));
  if (value.type === "table") return plainTable(value.value);
  return "base64" in value ? show(value) : Number(value.value);
}

/**
 * @param {ExactTable} [table]
 * @returns {Record<string, unknown>}
 */
export const plainTable = (table) =>
  Object.fromEntries(rowsOf(table).map(([key, value]) => [plain(key), plain(value)]));

/**
 * A value as people read it, with every digit, and with bytes in hex.
 * @param {unknown} value
 */
export const show = (value) => (typeof value === "string" ? literal(value) : showNested(value));

/**
 * @param {unknown} value
 * @returns {string}
 */
function showNested(value) {
  if (Array.isArray(value)) return `[${value.map(showNested).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (!isTyped(value)) return showTable(/** @type {ExactTable} */ (value));
  if (value.type === "table") return showTable(value.value);
  if (!("base64" in value)) return value.value;
  const bytes = decodeBase64(value.base64);
  const rest = bytes.length > SHOWN_BYTES ? ` … ${bytes.length} in all` : "";
  return `<bytes ${hexDigits(bytes.subarray(0, SHOWN_BYTES))}${rest}>`;
}

/** @param {ExactTable} table */
function showTable(table) {
  const rows = rowsOf(table).map((row) => row.map(showNested).join(": "));
  return `{${rows.join(", ")}}`;
}

/**
 * @param {string} type
 * @param {"value" | "base64"} part
 * @param {RegExp} pattern
 * @param {string} expected
 * @returns {[string, ValueTypes[string]]}
 */
const valueType = (type, part, pattern, expected) => [
  type,
  {
    expected,
    write: (value) => (isTyped(value) && value.type === type ? Object(value)[part] : undefined),
    read: (text) => (pattern.test(text) ? { type, [part]: text } : undefined),
  },
];

/**
 * The types that a row of a form needs besides JSON's, so that an edit changes none.
 * @type {ValueTypes}
 */
export const EXACT_TYPES = Object.fromEntries([
  ...INTEGERS.map((type) => valueType(type, "value", /^-?\d+$/, "a whole number")),
  ...["f32", "f64", "decimal"].map((type) =>
    valueType(type, "value", /^(-?(\d+(\.\d+)?(e[-+]?\d+)?|inf)|NaN)$/i, "a number"),
  ),
  valueType(
    "bytes",
    "base64",
    /^([A-Za-z\d+/]{4})*([A-Za-z\d+/]{2}(==|[A-Za-z\d+/]=))?$/,
    "base64",
  ),
]);
