// Tables, and lists that can be searched, sorted and paged through their address.

import { h } from "./dom.js";
import { options, VERBATIM } from "./fields.js";
import { count } from "./format.js";
import { setQuery } from "./location.js";
import { empty, name } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./page.js" */
/** @import { Paged } from "./types.js" */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} label
 * @property {(item: T) => Child} cell
 * @property {string} [sort] the field to sort by, which may be dotted
 * @property {(item: T) => unknown} [sortBy] what to sort by, where that is not the field
 * @property {(item: T) => unknown} [key] tells rows apart, where their first links do not
 * @property {string} [style] "number", "prose", "buttons", and "minor" for what phones leave out
 */

/**
 * @template T
 * @typedef {object} List
 * @property {string} noun in the plural
 * @property {Column<T>[]} columns
 * @property {string} [order] as in the address; by default, that of the first column
 * @property {(item: T) => string} [vhost] gives the list a column and a filter for vhosts
 */

export const PAGE_SIZE = 50;
const TYPING_MS = 120;
const collator = new Intl.Collator("en", { numeric: true });
let typingTimer = 0;

/**
 * What the address asks of a list.
 * @param {Page} page
 * @param {List<never>} spec
 */
export function listQuery({ query }, { columns, order }) {
  const { q = "", sort = order ?? columns[0].sort ?? "" } = query;
  const number = Math.max(1, Number.parseInt(query.page) || 1);
  return { search: q, sort: sort.replace(/^-/, ""), reverse: sort.startsWith("-"), number };
}

/**
 * Gives a column a second line on a phone, for what its minor columns would have shown.
 * @template T
 * @param {Column<T>} column
 * @param {(item: T) => Child} aside
 * @returns {Column<T>}
 */
export const withAside = (column, aside) => ({
  ...column,
  cell: (item) => [column.cell(item), h("div", { class: "aside" }, aside(item))],
});

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T} item
 */
function row(columns, item) {
  const cells = columns.map(({ cell, style }) => h("td", { class: style }, cell(item)));
  const element = h("tr", {}, cells);
  const key = columns.find(({ key }) => key)?.key?.(item);
  element.dataset.key = JSON.stringify(key ?? element.querySelector("a")?.hash ?? "");
  return element;
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 * @param {(column: Column<T>) => HTMLElement} head
 */
function grid(columns, items, head) {
  const rows = items.map((item) => row(columns, item));
  const header = h("thead", {}, h("tr", {}, columns.map(head)));
  return h("div", { class: "table" }, h("table", {}, header, h("tbody", {}, rows)));
}

/** @param {Column<never>} column */
const plainHead = ({ label, style }) => h("th", { class: style }, h("span", {}, label));

/**
 * A table within a page, cut short if it is long.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 * @param {string} none what to say if there are no items
 * @param {string} [all] the address of a list that has the rest
 */
export function table(columns, items, none, all) {
  if (!items.length) return empty(none);
  const rest = items.length - PAGE_SIZE;
  const more = `and ${count(rest)} more`;
  return [
    grid(columns, items.slice(0, PAGE_SIZE), plainHead),
    rest > 0 && h("p", { class: "pager" }, all ? h("a", { href: all }, more) : more),
  ];
}

/**
 * A list of which the browser has all items.
 * @template T
 * @param {Page} page
 * @param {List<T> & { words: (item: T) => unknown[] }} spec `words` are what a search looks in
 * @param {T[]} all
 */
export function list(page, spec, all) {
  const { search, sort, reverse, number } = listQuery(page, spec);
  const [needle, vhost] = [search.toLowerCase(), page.vhost];
  const visible = all.filter((item) => !vhost || !spec.vhost || spec.vhost(item) === vhost);
  const found = visible.filter((item) =>
    spec.words(item).join("\n").toLowerCase().includes(needle),
  );
  if (sort) {
    const keys = sort.split(".");
    const keyOf =
      (sort === "vhost" && spec.vhost) ||
      spec.columns.find((column) => column.sort === sort)?.sortBy ||
      ((/** @type {any} */ item) => keys.reduce((value, key) => value?.[key], item));
    found.sort((a, b) => compare(keyOf(a), keyOf(b)) * (reverse ? -1 : 1));
  }
  const pages = Math.ceil(found.length / PAGE_SIZE);
  const shown = Math.max(1, Math.min(number, pages));
  return pagedList(page, spec, {
    items: found.slice((shown - 1) * PAGE_SIZE, shown * PAGE_SIZE),
    page: shown,
    page_count: pages,
    filtered_count: found.length,
    total_count: visible.length,
  });
}

/**
 * @param {unknown} a
 * @param {unknown} b
 */
function compare(a, b) {
  if (typeof a === "number" || typeof b === "number") return Number(a ?? 0) - Number(b ?? 0);
  return collator.compare(String(a ?? ""), String(b ?? ""));
}

/**
 * One page of a list.
 * @template T
 * @param {Page} page
 * @param {List<T>} spec
 * @param {Paged<T>} paged
 */
export async function pagedList(page, spec, paged) {
  const { noun, columns, vhost } = spec;
  const vhosts = vhost ? await page.vhosts() : [];
  const { search, sort, reverse } = listQuery(page, spec);
  const shown = [...columns];
  if (vhost && vhosts.length > 1 && !page.vhost) {
    const cell = (/** @type {T} */ item) => name(vhost(item));
    const first = withAside(columns[0], (item) => ["in ", cell(item)]);
    shown.splice(0, 1, first, { label: "Vhost", sort: "vhost", style: "minor", cell });
  }

  /** @param {Column<T>} column */
  function head(column) {
    if (!column.sort) return plainHead(column);
    const isSorted = column.sort === sort;
    // Of numbers, the largest are the ones that people look for.
    const descend = isSorted ? !reverse : column.style?.includes("number");
    const onclick = () => setQuery({ sort: `${descend ? "-" : ""}${column.sort}`, page: 0 });
    return h(
      "th",
      { class: column.style, "aria-sort": isSorted && (reverse ? "descending" : "ascending") },
      h("button", { onclick }, column.label),
    );
  }

  const total = count(paged.total_count);
  const tally = search ? `${count(paged.filtered_count)} of ${total}` : `${total} in all`;
  return [
    h(
      "div",
      { class: "toolbar" },
      searchBox(`Search ${noun}`, search),
      (vhosts.length > 1 || (!!vhost && !!page.vhost)) && vhostFilter(vhosts, page.vhost),
      h("span", { class: "muted" }, tally),
    ),
    paged.items.length
      ? grid(shown, paged.items, head)
      : empty(paged.total_count ? `No ${noun} match the search.` : `There are no ${noun}.`),
    paged.page_count > 1 &&
      pager(
        `Page ${count(paged.page)} of ${count(paged.page_count)}`,
        paged.page > 1 && (() => setQuery({ page: paged.page - 1 })),
        paged.page < paged.page_count && (() => setQuery({ page: paged.page + 1 })),
      ),
  ];
}

/**
 * @param {string} label
 * @param {string} value
 */
function searchBox(label, value) {
  /** @param {{ target: HTMLInputElement }} event */
  function oninput({ target }) {
    const address = location.hash;
    const apply = () => address === location.hash && setQuery({ q: target.value, page: 0 });
    clearTimeout(typingTimer);
    typingTimer = setTimeout(apply, TYPING_MS);
  }
  const naming = { "aria-label": label, placeholder: label };
  return h("input", { ...VERBATIM, ...naming, type: "search", value, oninput });
}

/**
 * @param {string[]} vhosts
 * @param {string} chosen
 */
export function vhostFilter(vhosts, chosen) {
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ { target }) =>
    setQuery({ vhost: target.value, page: 0 });
  const all = h("option", { value: "", "data-key": "" }, "All vhosts");
  return h("select", { "aria-label": "Vhost", onchange }, all, options(vhosts, chosen));
}

/**
 * @param {string} position
 * @param {false | (() => void)} back
 * @param {false | (() => void)} forth
 */
export const pager = (position, back, forth) =>
  h(
    "div",
    { class: "pager" },
    h("button", { disabled: !back, onclick: back }, "Previous"),
    position,
    h("button", { disabled: !forth, onclick: forth }, "Next"),
  );
