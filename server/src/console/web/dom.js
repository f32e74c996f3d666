// Builds elements, and brings those on screen up to date. A string only ever becomes a text node.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave"];

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * An absent child becomes empty text, so that its siblings keep their places when it appears.
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return [new Text(child === false ? "" : String(child ?? ""))];
}

/**
 * Gives `parent` these children while touching only what differs, so that focus, selection,
 * scrolling and half-typed text survive. A handler may therefore end up on another element than
 * it was made for, and must find its own through the event.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const fresh = nodes(children);
  if (fresh.length && fresh.every((node) => keyOf(node) !== undefined)) align(parent, fresh);
  const old = [...parent.childNodes];
  for (const extra of old.slice(fresh.length)) extra.remove();
  fresh.forEach((node, index) => {
    const current = old[index];
    if (current === node) return;
    if (!current) parent.append(node);
    // A form's fields read their own elements, so a form is kept whole or replaced whole.
    else if (current.nodeName !== node.nodeName || node.nodeName === "FORM")
      current.replaceWith(node);
    else if (current instanceof Element && node instanceof Element) patchElement(current, node);
    else if (current.nodeValue !== node.nodeValue) current.nodeValue = node.nodeValue;
  });
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Puts each child where the fresh one with its `data-key` is. So the focus stays with a row that
 * moves, and does not pass to the row that takes the place of one that has gone.
 * @param {Element} parent
 * @param {Node[]} fresh
 */
function align(parent, fresh) {
  const focused = document.activeElement;
  const spare = Map.groupBy([...parent.childNodes], keyOf);
  const wanted = fresh.map((node) => spare.get(keyOf(node))?.shift() ?? node);
  for (const gone of [...spare.values()].flat()) gone.remove();
  wanted.forEach((node, index) => {
    const there = parent.childNodes[index] ?? null;
    if (there !== node) parent.insertBefore(node, there);
  });
  // Moving an element takes the focus from it.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/**
 * @param {Element} current
 * @param {Element} fresh
 */
function patchElement(current, fresh) {
  for (const name of current.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !fresh.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  // Once a box has been clicked, its attribute no longer decides.
  if (current.matches("[type=checkbox]"))
    Reflect.set(current, "checked", fresh.matches(":checked"));
  for (const name of HANDLERS) Reflect.set(current, name, Reflect.get(fresh, name));
  patch(current, [...fresh.childNodes]);
}

/**
 * Hands the browser a file to save.
 * @param {string} name
 * @param {BlobPart} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
