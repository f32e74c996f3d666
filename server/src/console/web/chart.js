// Line charts over time. The legend has the newest values, or those under the pointer.

import { h, patch, svg } from "./dom.js";
import { compact, count, perSecond, time } from "./format.js";

/** @import { Sample } from "./types.js" */

/** @typedef {[key: keyof Sample, label: string][]} Series */

const [WIDTH, HEIGHT] = [1000, 100];
const SHORTEST_SPAN_MS = 60_000;

/** @type {{ title: string, fraction: number } | undefined} */
let pointer;

/** @param {Sample[]} samples oldest first */
export function trafficCharts(samples) {
  /** @type {Series} */
  const rates = [
    ["publish", "Publish"],
    ["deliver", "Deliver"],
    ["ack", "Ack"],
  ];
  /** @type {Series} */
  const depths = [
    ["ready", "Ready"],
    ["unacked", "Unacked"],
  ];
  return h(
    "div",
    { class: "columns" },
    h("figure", { class: "card chart" }, chart("Rates", rates, samples, perSecond)),
    h("figure", { class: "card chart" }, chart("Depth", depths, samples, count)),
  );
}

/**
 * The depth alone, small enough for a row of a table.
 * @param {Sample[]} samples oldest first
 */
export function sparkline(samples) {
  const depths = samples.map(({ ready, unacked }) => ready + unacked);
  const [start, end, top] = [samples[0].at, samples[samples.length - 1].at, Math.max(1, ...depths)];
  const points = samples.map(({ at }, index) => {
    const x = WIDTH * (1 - (end - at) / Math.max(end - start, 1));
    return `${x.toFixed(1)} ${(HEIGHT * (1 - depths[index] / top)).toFixed(1)}`;
  });
  const label = `From ${count(depths[0])} at ${time(start)} to ${count(depths.at(-1))} now`;
  return svg(
    "svg",
    { ...frame(label), class: "sparkline" },
    svg("title", {}, label),
    svg("path", { class: "rule", d: `M0 ${HEIGHT}H${WIDTH}` }),
    svg("path", { class: "curve ready", d: line(points) }),
  );
}

/** @param {string[]} points */
const line = (points) => (points.length ? `M${points.join("L")}h0` : "");

/** @param {string} label */
const frame = (label) => ({
  viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
  preserveAspectRatio: "none",
  role: "img",
  "aria-label": label,
});

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {string} title
 * @param {Series} series
 * @param {Sample[]} samples
 * @param {(value: number) => string} format
 * @returns {Element[]}
 */
function chart(title, series, samples, format) {
  const end = samples.at(-1)?.at ?? Date.now();
  const span = Math.max(SHORTEST_SPAN_MS, end - (samples[0]?.at ?? end));
  const top = ceiling(Math.max(0, ...samples.flatMap((s) => series.map(([key]) => s[key]))));
  const x = (/** @type {Sample} */ { at }) => (WIDTH * (1 - (end - at) / span)).toFixed(1);
  const pointedAt = pointer?.title === title && end - span * (1 - pointer.fraction);
  const pointed = pointedAt ? samples.find(({ at }) => at >= pointedAt) : undefined;
  const read = pointed ?? samples.at(-1);

  const curves = series.map(([key]) => {
    const point = (/** @type {Sample} */ sample) =>
      `${x(sample)} ${(HEIGHT * (1 - sample[key] / top)).toFixed(1)}`;
    return [
      svg("path", { class: `curve ${key}`, d: line(samples.map(point)) }),
      read && svg("path", { class: `dot ${key}`, d: `M${point(read)}h0` }),
    ];
  });

  /** @param {PointerEvent & { currentTarget: Element }} event */
  function follow({ type, clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointer = type === "pointermove" ? { title, fraction: (clientX - left) / width } : undefined;
    const figure = currentTarget.parentElement;
    if (figure) patch(figure, chart(title, series, samples, format));
  }

  const legend = series.map(([key, label]) =>
    h("span", { class: `key ${key}` }, `${label} `, h("b", {}, read ? format(read[key]) : "–")),
  );
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => h("span", {}, text));
  return [
    h("figcaption", {}, h("h2", {}, title), legend),
    h("div", { class: "y axis" }, labels([top, top / 2, 0].map(compact))),
    svg(
      "svg",
      {
        ...frame(`${title} from ${time(end - span)} to ${time(end)}`),
        onpointermove: follow,
        onpointerleave: follow,
      },
      svg("path", {
        class: "rule",
        d: [0, 0.5, 1].map((y) => `M0 ${y * HEIGHT}H${WIDTH}`).join(""),
      }),
      curves,
      pointed && svg("path", { class: "cursor", d: `M${x(pointed)} 0V${HEIGHT}` }),
    ),
    h(
      "div",
      { class: "x axis" },
      labels([time(end - span), pointed ? `at ${time(pointed.at)}` : "", time(end)]),
    ),
  ];
}
