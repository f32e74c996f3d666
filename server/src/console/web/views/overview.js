// The first page: traffic, resources, and why the fullest queues are full.

import { ApiError, path } from "../api.js";
import { trafficCharts } from "../chart.js";
import { h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { href } from "../location.js";
import { table } from "../table.js";
import { heading, link, muted, section, tiles } from "../widgets.js";
import { verdict } from "./diagnosis.js";
import { discardSection } from "./discards.js";
import { isStream } from "./queues.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Diagnosis, Overview, Paged, Queue } from "../types.js" */

const HISTORY_S = 600;
const MOST_QUEUES = 5;
/** It asks for more than are shown, since streams are meant to be full and are left out. */
const FULLEST = "queues?page=1&page_size=200&sort=messages&sort_reverse=true";

/** @type {Column<Queue & { diagnosis?: Diagnosis }>[]} */
const COLUMNS = [
  { label: "Queue", cell: ({ vhost, name }) => link(["queues", vhost, name]) },
  { label: "Messages", style: "number", cell: ({ messages }) => count(messages) },
  { label: "State", cell: ({ diagnosis }) => diagnosis && verdict(diagnosis) },
  { label: "Why", style: "prose minor", cell: ({ diagnosis }) => diagnosis?.sentence },
];

/** @param {Page} page */
export async function overview(page) {
  const [answer, queues] = await Promise.all([
    page.get(`overview?history=${HISTORY_S}`),
    fullestQueues(page),
  ]);
  const { leveret: broker, object_totals, queue_totals } = /** @type {Overview} */ (answer);
  const total = (/** @type {keyof typeof object_totals} */ list) =>
    h("a", { href: href([list]) }, count(object_totals[list]));
  return [
    heading("Overview", muted(`Version ${broker.version}, up ${duration(broker.uptime_ms)}`)),
    tiles([
      ["Ready", count(queue_totals.messages_ready)],
      ["Unacked", count(queue_totals.messages_unacknowledged)],
      ["Queues", total("queues")],
      ["Consumers", total("consumers")],
      ["Connections", total("connections")],
      ["Channels", total("channels")],
    ]),
    trafficCharts(broker.history),
    h("div", { class: "columns" }, memory(broker), disk(broker)),
    section("Fullest queues", table(COLUMNS, queues, "No messages are waiting.")),
    discardSection(broker),
  ];
}

/** @param {Page} page */
async function fullestQueues(page) {
  /** @type {Paged<Queue>} */
  const { items } = await page.get(`${FULLEST}&columns=vhost,name,type,messages`);
  const diagnosed = items
    .filter((queue) => queue.messages > 0 && !isStream(queue))
    .slice(0, MOST_QUEUES)
    .map(async (queue) => {
      try {
        const diagnosis = await page.get(path("queues", queue.vhost, queue.name, "diagnosis"));
        return { ...queue, diagnosis };
      } catch (error) {
        if (error instanceof ApiError && error.isOutage) throw error;
        // It has just gone, or is not this user's to diagnose.
        return queue;
      }
    });
  return Promise.all(diagnosed);
}

/** @param {Overview["leveret"]} broker */
function memory({ memory_bytes: used, memory_limit_bytes: limit }) {
  return gauge("Memory", `${bytes(used)} used; publishers wait at ${bytes(limit)}`, used / limit);
}

/** @param {Overview["leveret"]} broker */
function disk({ disk_free_bytes: free, disk_free_limit_bytes: limit }) {
  if (free === null || limit === null) return gauge("Disk", "Not used: all is kept in memory", 0);
  const text = `${bytes(free)} free; publishers wait below ${bytes(limit)}`;
  return gauge("Disk", text, limit / Math.max(free, 1));
}

/**
 * @param {string} title
 * @param {string} text
 * @param {number} value 1 at the limit
 */
function gauge(title, text, value) {
  const meter = h("meter", { "aria-label": title, value, low: 0.75, high: 0.95, optimum: 0 });
  return h("div", { class: "card gauge" }, h("h2", {}, title), muted(text), meter);
}
