// Lays a graph out in columns from left to right, in the manner of Sugiyama: cycles are broken,
// each vertex goes right of all that lead to it, and neighbours are drawn level with each other.
// An edge has a slot of its own in each column that it crosses, so it never runs behind a box.

/** @import { Edge, Graph, Vertex } from "./topology.js" */

/**
 * @typedef {object} Slot
 * @property {number} x of its left side
 * @property {number} y of its middle
 * @property {number} width
 * @property {number} height
 * @property {Slot[]} left its neighbours in the column before
 * @property {Slot[]} right
 */

const COLUMN_GAP = 32;
const ROW_GAP = 12;
const MARGIN = 8;
const SWEEPS = 3;

/**
 * @param {Graph} graph
 * @param {(vertex: Vertex) => [width: number, height: number]} boxSize
 * @param {(edge: Edge) => [width: number, height: number]} labelSize
 */
export function layOut(graph, boxSize, labelSize) {
  const { ranks, reversed } = rank(graph);
  /** @type {Slot[][]} */
  const columns = [];

  /**
   * @param {number} column
   * @param {[number, number]} size
   */
  function addSlot(column, [width, height]) {
    /** @type {Slot} */
    const slot = { x: 0, y: 0, width, height, left: [], right: [] };
    (columns[column] ??= []).push(slot);
    return slot;
  }

  // Boxes are in the even columns, and labels between them.
  const columnOf = (/** @type {Vertex} */ vertex) => 2 * (ranks.get(vertex) ?? 0);
  const boxes = new Map(graph.vertices.map((v) => [v, addSlot(columnOf(v), boxSize(v))]));
  const routes = graph.edges.map((edge) => {
    const isReversed = reversed.has(edge);
    const [first, last] = isReversed ? [edge.to, edge.from] : [edge.from, edge.to];
    const label = addSlot(columnOf(first) + 1, labelSize(edge));
    const slots = [/** @type {Slot} */ (boxes.get(first)), label];
    for (let column = columnOf(first) + 2; column < columnOf(last); column++) {
      slots.push(addSlot(column, [0, 4]));
    }
    if (first !== last) slots.push(/** @type {Slot} */ (boxes.get(last)));
    slots.slice(1).forEach((slot, index) => {
      slot.left.push(slots[index]);
      slots[index].right.push(slot);
    });
    return { edge, slots, label, isReversed };
  });
  return { boxes, routes, ...place(columns) };
}

/**
 * Finds the edges that close a cycle, and with those turned round, the longest way to each vertex.
 * @param {Graph} graph
 */
function rank({ vertices, edges }) {
  /** @type {Set<Edge>} */
  const reversed = new Set();
  /** @type {Set<Vertex>} */
  const entered = new Set();
  /** @type {Vertex[]} */
  const order = [];
  /** @param {Vertex} vertex */
  function visit(vertex) {
    if (entered.has(vertex)) return;
    entered.add(vertex);
    for (const edge of edges.filter(({ from }) => from === vertex)) {
      if (entered.has(edge.to) && !order.includes(edge.to)) reversed.add(edge);
      visit(edge.to);
    }
    order.unshift(vertex);
  }
  vertices.forEach(visit);

  /** @type {Map<Vertex, number>} */
  const ranks = new Map();
  for (const vertex of order) {
    const before = edges.filter((edge) => edge.to === vertex && !reversed.has(edge));
    ranks.set(vertex, Math.max(0, ...before.map(({ from }) => (ranks.get(from) ?? 0) + 1)));
  }
  return { ranks, reversed };
}

/** @param {Slot[][]} columns */
function place(columns) {
  let x = MARGIN;
  for (const column of columns) {
    const width = Math.max(...column.map((slot) => slot.width));
    for (const slot of column) Object.assign(slot, { x, width });
    x += width + COLUMN_GAP;
  }
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of columns) align(column, "left");
    for (const column of columns.toReversed()) align(column, "right");
  }
  for (const column of columns) align(column, "left");
  // A label reads best level with the box that it points at.
  for (const column of columns.filter((_, index) => index % 2)) align(column, "right");
  const slots = columns.flat();
  const top = Math.min(...slots.map(({ y, height }) => y - height / 2));
  for (const slot of slots) slot.y += MARGIN - top;
  const bottom = Math.max(...slots.map(({ y, height }) => y + height / 2));
  return { width: x - COLUMN_GAP + MARGIN, height: bottom + MARGIN };
}

/**
 * Moves each slot as near to the middle of its neighbours on one side as the others allow. Slots
 * that would overlap form a block, which sits at the mean of where its members want it.
 * @param {Slot[]} column
 * @param {"left" | "right"} side
 */
function align(column, side) {
  for (const slot of column) {
    const neighbours = slot[side];
    if (neighbours.length)
      slot.y = neighbours.reduce((sum, { y }) => sum + y, 0) / neighbours.length;
  }
  column.sort((a, b) => a.y - b.y);
  /** @type {{ slots: Slot[], top: number, height: number }[]} */
  const blocks = [];
  for (const slot of column) {
    let block = { slots: [slot], top: slot.y - slot.height / 2, height: slot.height + ROW_GAP };
    for (let above; (above = blocks.at(-1)) && above.top + above.height > block.top; blocks.pop()) {
      const slots = [...above.slots, ...block.slots];
      const topSum =
        above.top * above.slots.length + (block.top - above.height) * block.slots.length;
      block = { slots, top: topSum / slots.length, height: above.height + block.height };
    }
    blocks.push(block);
  }
  for (let { slots, top } of blocks) {
    for (const slot of slots) {
      slot.y = top + slot.height / 2;
      top += slot.height + ROW_GAP;
    }
  }
}
