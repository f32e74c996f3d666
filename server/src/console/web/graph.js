// Draws a topology.

import { exchangeId } from "./api.js";
import { h, svg } from "./dom.js";
import { count } from "./format.js";
import { layOut } from "./layout.js";
import { addressOf, hostOf, keyOf, kindOf, toneOf } from "./links.js";
import { here, href } from "./location.js";
import { exchangeLabel } from "./widgets.js";

/** @import { Slot } from "./layout.js" */
/** @import { Edge, Graph, Vertex } from "./topology.js" */

// These two must match the stylesheet.
const NAME_FONT = "600 13px system-ui, sans-serif";
const SMALL_FONT = "11px system-ui, sans-serif";
const LONGEST_TEXT = 24;
const BOX_HEIGHT = 42;
const LABEL_HEIGHT = 18;
const PADDING = 12;

const canvas = /** @type {CanvasRenderingContext2D} */ (h("canvas").getContext("2d"));

/**
 * @param {string} text
 * @param {string} font
 */
function measure(text, font) {
  canvas.font = font;
  return Math.ceil(canvas.measureText(text).width);
}

/**
 * Names tend to differ at their ends, so the middle is left out.
 * @param {string} text
 */
function shorten(text) {
  const letters = [...text];
  if (letters.length <= LONGEST_TEXT) return text;
  letters.splice(LONGEST_TEXT / 2, letters.length - LONGEST_TEXT + 1, "…");
  return letters.join("");
}

/** @param {Vertex} vertex */
const fullTitle = ({ name, isAny }) => (isAny ? "(that of each message)" : exchangeLabel(name));

/** @param {Vertex} vertex */
const title = (vertex) => shorten(fullTitle(vertex));

/** @param {Vertex} vertex */
function subtitle({ kind, type, trouble, end }) {
  if (end)
    return `${kind} ${end.local ? `in vhost ${shorten(end.vhost)}` : `at ${shorten(hostOf(end))}`}`;
  if (trouble) return kind === "queue" ? "full queue" : "internal exchange";
  return type ? `${type.replace(/^x-|-message$/g, "")} ${kind}` : `missing ${kind}`;
}

/** @param {Edge} edge */
function caption({ labels, link }) {
  if (link) return `${shorten(link.name)}: ${link.state}`;
  return shorten(labels[0]) + (labels.length > 1 ? ` +${count(labels.length - 1)}` : "");
}

/**
 * @param {string} vhost
 * @param {Graph} graph
 */
export function drawGraph(vhost, graph) {
  const { boxes, routes, width, height } = layOut(
    graph,
    (vertex) => [
      Math.max(measure(title(vertex), NAME_FONT), measure(subtitle(vertex), SMALL_FONT)) +
        2 * PADDING,
      BOX_HEIGHT,
    ],
    (edge) => [measure(caption(edge), SMALL_FONT) + PADDING, LABEL_HEIGHT],
  );
  const key = (/** @type {string} */ style, /** @type {string} */ label) =>
    h("span", { class: `key ${style}` }, label);
  return h(
    "figure",
    { class: "card graph" },
    h(
      "div",
      {},
      svg(
        "svg",
        { width, height, role: "group", "aria-label": "Topology" },
        // The edges that the message takes are drawn on top.
        routes.sort((a, b) => Number(a.edge.isTaken) - Number(b.edge.isTaken)).map(drawEdge),
        [...boxes].map(([vertex, slot]) => drawVertex(vhost, vertex, slot)),
      ),
    ),
    h(
      "figcaption",
      {},
      graph.vertices.some(({ isReached, trouble }) => isReached && !trouble) &&
        key("taken", "The message’s way"),
      key("binding", "Binding"),
      key("alternate", "Alternate exchange"),
      key("dead-letter", "Dead letters"),
      graph.edges.some(({ link }) => link) && key("link", "Shovel or federation"),
      graph.omitted > 0 && h("span", {}, `${count(graph.omitted)} more are not drawn.`),
    ),
  );
}

/**
 * @param {string} vhost
 * @param {Vertex} vertex
 * @param {Slot} slot
 */
function drawVertex(vhost, vertex, { x, y, width, height }) {
  const { kind, name, type, isReached, trouble, end, isAny } = vertex;
  const middle = x + width / 2;
  const hasPage = !end || (end.local && !isAny);
  const address = [`${kind}s`, end?.vhost ?? vhost, exchangeId(name)];
  const standing = end ? "elsewhere" : type ? "" : "missing";
  return svg(
    hasPage ? "a" : "g",
    {
      href: hasPage && href(address, { vhost: here().query.vhost }),
      class: `vertex ${isReached ? "taken" : ""} ${standing} ${trouble ?? ""}`,
    },
    svg("title", {}, fullTitle(vertex), end && !end.local && ` at ${end.uri}`),
    svg("rect", { x, y: y - height / 2, width, height, rx: kind === "queue" ? 4 : height / 2 }),
    svg("text", { x: middle, y: y - 2, class: "name" }, title(vertex)),
    svg("text", { x: middle, y: y + 13 }, subtitle(vertex)),
  );
}

/** @param {{ edge: Edge, slots: Slot[], label: Slot, isReversed: boolean }} route */
function drawEdge({ edge, slots, label, isReversed }) {
  const [first, last] = [slots[0], slots[slots.length - 1]];
  // A way back meets its boxes below their middle, clear of the arrows that go forward.
  const level = (/** @type {Slot} */ slot) =>
    slot.y + (isReversed && (slot === first || slot === last) && slot !== label ? 9 : 0);
  const steps = slots.slice(1).map((slot, index) => {
    const before = slots[index];
    const bend = (before.x + before.width + slot.x) / 2;
    const curve = `C${bend} ${level(before)} ${bend} ${level(slot)} ${slot.x} ${level(slot)}`;
    return slot === last && slot !== label ? curve : `${curve}h${slot.width}`;
  });
  const start = `M${first.x + first.width} ${level(first)}`;
  const arrow = isReversed ? `${start}l7 -4v8z` : `M${last.x} ${last.y}l-7 -4v8z`;
  const text = caption(edge);
  const width = measure(text, SMALL_FONT) + PADDING / 2;
  const middle = label.x + label.width / 2;
  const { link } = edge;
  const way = edge.isTaken ? `taken ${edge.to.trouble ?? ""}` : "";
  // Green is for the message's way, so a link has a tone only while it moves nothing.
  const tone = link && link.state !== "running" ? `stopped ${toneOf(link.state)}` : way;
  const lines = link ? [`${link.name} (${kindOf(link)})`, link.reason ?? link.state] : edge.labels;
  return svg(
    link ? "a" : "g",
    { class: `edge ${edge.kind} ${tone}`, href: link && href(addressOf(keyOf(link))) },
    svg("title", {}, lines.slice(0, 20).join("\n")),
    svg("path", { class: "line", d: start + steps.join("") }),
    svg("path", { class: "arrow", d: arrow }),
    text && [
      svg("rect", { x: middle - width / 2, y: label.y - 8, width, height: 16, rx: 3 }),
      svg("text", { x: middle, y: label.y + 4 }, text),
    ],
  );
}
