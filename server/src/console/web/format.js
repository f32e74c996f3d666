// Numbers, sizes and times as people read them.

/** @import { Rate, Table } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number | undefined} value */
export const count = (value) => WHOLE.format(value ?? 0);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} value */
export const perSecond = (value) => `${(value < 100 ? TENTHS : WHOLE).format(value)}/s`;

/** @param {Rate | undefined} details */
export const rate = (details) => perSecond(details?.rate ?? 0);

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(value || 1) / 10), units.length - 1);
  return `${TENTHS.format(value / 1024 ** power)} ${units[power]}`;
}

/**
 * The two largest units, such as "3 h 5 min".
 * @param {number} ms
 */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const s = Math.floor(ms / 1000);
  const [days, hours, minutes] = [s / 86400, (s / 3600) % 24, (s / 60) % 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min ${s % 60} s` : `${s} s`;
}

/** @param {number} at milliseconds since the Unix epoch */
export const time = (at) => new Date(at).toLocaleTimeString("en", { hourCycle: "h23" });

/**
 * The local time, with the date unless that is today.
 * @param {number} at milliseconds since the Unix epoch
 */
export function moment(at) {
  const date = new Date(at);
  if (Number.isNaN(date.getTime())) return String(at);
  if (date.toDateString() === new Date().toDateString()) return time(at);
  return `${date.toLocaleDateString("en", { dateStyle: "medium" })} ${time(at)}`;
}

/**
 * A value of an AMQP table.
 * @param {unknown} value
 */
export const field = (value) =>
  typeof value === "string" && value !== "" ? value : JSON.stringify(value);

/**
 * The same, with quotes around text that would look like another value, such as "1" beside 1.
 * @param {unknown} value
 */
export function literal(value) {
  const isPlain =
    typeof value === "string" && !/^\s|\s$|^["[{]|^(-?\d[\d.e+-]*|true|false|null)$/.test(value);
  return isPlain ? field(value) : JSON.stringify(value);
}

/**
 * The entries of an AMQP table as `entries` shows them, to search in and compare.
 * @param {Table} table
 */
export const entryTexts = (table) =>
  Object.entries(table).map(([key, value]) => `${key}: ${literal(value)}`);

/** The broker words this as AMQP clients know it, with the protocol's names for types. */
const BAD_ARGUMENT = /^invalid arg '(.+?)' for .*?: expected (.+?), got (\w+) '(.*)'$/s;

/** @param {unknown} error */
export function reason(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(BAD_ARGUMENT, (_, key, expected, type, value) => {
    const given = type === "longstr" ? `the text “${value}”` : value;
    return `The value of “${key}” must be ${expected}, and not ${given}.`;
  });
}
