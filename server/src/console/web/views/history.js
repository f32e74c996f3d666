// The charts of a queue, a vhost or the broker, over a range that the user chooses.

import { trafficCharts } from "../chart.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { setQuery } from "../location.js";
import { muted, section } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Sample } from "../types.js" */

const RANGES = new Map([
  [60, "1 min"],
  [600, "10 min"],
  [3600, "1 hour"],
]);

/** In seconds. It holds from page to page, unless an address names another. */
let chosen = 600;

/** @param {Page} page */
export function historyRange({ query }) {
  if (RANGES.has(Number(query.range))) chosen = Number(query.range);
  return chosen;
}

/**
 * @param {Page} page
 * @param {Sample[]} samples
 */
export function historyCharts(page, samples) {
  const seconds = historyRange(page);
  const [start, end] = [samples[0].at, samples[samples.length - 1].at];
  const isShort = end - start < 0.9 * seconds * 1000;
  const choices = [...RANGES].map(([range, label]) => {
    const onclick = () => setQuery({ range });
    const pressed = { "aria-pressed": String(range === seconds) };
    return h("button", { type: "button", class: "small", ...pressed, onclick }, label);
  });
  return section("History", trafficCharts(samples), [
    isShort && muted(`Known since ${moment(start)}`),
    h("div", { class: "actions", role: "group", "aria-label": "Range" }, choices),
  ]);
}

/**
 * @param {Page} page
 * @param {string} target the path of a queue or a vhost
 */
export async function historySection(page, target) {
  const { history } = await page.get(`${target}?columns=history&history=${historyRange(page)}`);
  return historyCharts(page, history);
}
