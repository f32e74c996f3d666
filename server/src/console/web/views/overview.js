// The first page: traffic, resources, and why the fullest queues are full.

import { ApiError, path, scoped } from "../api.js";
import { sparkline } from "../chart.js";
import { h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { readLinks } from "../links.js";
import { href } from "../location.js";
import { table, vhostFilter, withAside } from "../table.js";
import { heading, link, muted, name, section, tiles } from "../widgets.js";
import { verdict } from "./diagnosis.js";
import { discardSection } from "./discards.js";
import { historyCharts, historyRange } from "./history.js";
import { downNote } from "./link-status.js";
import { isStream } from "./queues.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Diagnosis, Overview, Paged, Queue, Sample } from "../types.js" */

/** @typedef {Queue & { diagnosis?: Diagnosis, history?: Sample[] }} Row */

const MOST_QUEUES = 5;
/** More than are shown, since streams are meant to be full and are left out. */
const RANKING = "page=1&page_size=200&sort_reverse=true&columns=vhost,name,type,messages,full";
const SPARKLINE_POINTS = 60;

/** @param {Row} row */
const state = ({ diagnosis }) => diagnosis && verdict(diagnosis);

/** @type {Column<Row>[]} */
const COLUMNS = [
  withAside(
    {
      label: "Queue",
      cell: (queue) => [
        link(["queues", queue.vhost, queue.name]),
        h("div", {}, muted(["in ", name(queue.vhost)])),
      ],
    },
    state,
  ),
  { label: "Messages", style: "number", cell: ({ messages }) => count(messages) },
  { label: "History", cell: ({ history }) => history && sparkline(history) },
  { label: "State", style: "minor", cell: state },
  { label: "Why", style: "prose minor", cell: ({ diagnosis }) => diagnosis?.sentence },
];

/** @param {Page} page */
export async function overview(page) {
  const { vhost } = page;
  const only = vhost && `&vhost=${encodeURIComponent(vhost)}`;
  const [answer, queues, vhosts, links] = await Promise.all([
    page.get(`overview?history=${historyRange(page)}${only}`),
    fullestQueues(page),
    page.vhosts(),
    readLinks(page, vhost),
  ]);
  const { leveret: broker, object_totals, queue_totals } = /** @type {Overview} */ (answer);
  // The API counts a channel for each MQTT connection.
  const channels = Math.max(0, object_totals.channels - (broker.mqtt?.connections ?? 0));
  const totals = { ...object_totals, channels };
  const total = (/** @type {keyof typeof totals} */ list) =>
    h("a", { href: href([list], { vhost }) }, count(totals[list]));
  return [
    heading("Overview", [
      muted(`Version ${broker.version}, up ${duration(broker.uptime_ms)}`),
      (vhosts.length > 1 || !!vhost) && vhostFilter(vhosts, vhost),
    ]),
    downNote(links, vhost),
    tiles([
      ["Ready", count(queue_totals.messages_ready)],
      ["Unacked", count(queue_totals.messages_unacknowledged)],
      ["Queues", total("queues")],
      ["Consumers", total("consumers")],
      ["Connections", total("connections")],
      ["Channels", total("channels")],
    ]),
    historyCharts(page, broker.history),
    h("div", { class: "columns" }, memory(broker), disk(broker)),
    section(
      "Fullest queues",
      table(COLUMNS, queues, "No messages are waiting."),
      h("a", { href: href(["queues"], { vhost, sort: "-messages" }) }, "All by depth"),
    ),
    discardSection(broker),
  ];
}

/**
 * The deepest queues, and then those at their length limit, which may be short.
 * @param {Page} page
 */
async function fullestQueues(page) {
  /** @type {(field: string) => Promise<Paged<Queue>>} */
  const rankedBy = (field) => page.get(`${scoped("queues", page.vhost)}?${RANKING}&sort=${field}`);
  const byDepth = await rankedBy("messages");
  const byLimit = byDepth.page_count > 1 ? await rankedBy("full") : byDepth;
  const deep = byDepth.items
    .filter((one) => one.messages > 0 && !isStream(one))
    .slice(0, MOST_QUEUES);
  /** @param {Queue} queue */
  const isListed = ({ vhost, name }) =>
    deep.some((one) => one.vhost === vhost && one.name === name);
  const full = byLimit.items
    .filter((one) => one.full && !isStream(one) && !isListed(one))
    .sort((a, b) => b.messages - a.messages)
    .slice(0, MOST_QUEUES);
  return Promise.all([...deep, ...full].map((queue) => examine(page, queue)));
}

/**
 * @param {Page} page
 * @param {Queue} queue
 * @returns {Promise<Row>}
 */
async function examine(page, queue) {
  const seconds = historyRange(page);
  const range = `history=${seconds}&history_step=${Math.ceil(seconds / SPARKLINE_POINTS)}`;
  try {
    const target = path("queues", queue.vhost, queue.name);
    const [diagnosis, { history }] = await Promise.all([
      page.get(`${target}/diagnosis`),
      page.get(`${target}?columns=history&${range}`),
    ]);
    return { ...queue, diagnosis, history };
  } catch (error) {
    if (error instanceof ApiError && error.isOutage) throw error;
    // It has just gone, or is not this user's to diagnose.
    return queue;
  }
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
