// MQTT sessions, with and without a connection.

import { ApiError, path, request, scoped } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { goToList } from "../location.js";
import * as loss from "../loss.js";
import { list, table } from "../table.js";
import { badge, button, card, code, facts, heading, link, muted } from "../widgets.js";
import { name, quoted, section, tiles } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { MqttSession, Queue } from "../types.js" */

const QUEUE_PREFIX = "mqtt-subscription-";
const MOST_FILTERS = 3;

/** @param {{ vhost: string, client_id: string }} session */
const target = ({ vhost, client_id }) => path("mqtt", "sessions", vhost, client_id);

/** @param {{ vhost: string, client_id: string }} session */
export const sessionLink = ({ vhost, client_id }) => link(["mqtt", vhost, client_id]);

/** @param {MqttSession} session */
const state = ({ connected }) => (connected ? badge("online", "good") : badge("offline"));

/** @param {MqttSession} session */
const backlog = (session) => session.ready_messages + session.unacked_messages;

/** @param {MqttSession} session */
function expiry({ expiry_s, expires_in_ms }) {
  if (expires_in_ms !== null) return `in ${duration(expires_in_ms)}`;
  if (expiry_s === null) return "never";
  return expiry_s ? `after ${duration(expiry_s * 1000)} offline` : "on disconnect";
}

/** @param {MqttSession} session */
const will = ({ will }) => (will === null ? muted("none") : code(will));

/** @param {MqttSession} session */
function filters({ subscriptions }) {
  const more = subscriptions.length - MOST_FILTERS;
  if (!subscriptions.length) return muted("none");
  return [
    subscriptions.slice(0, MOST_FILTERS).map(({ filter }) => h("div", {}, code(filter))),
    more > 0 && muted(`and ${count(more)} more`),
  ];
}

/** @type {Column<MqttSession>[]} */
const COLUMNS = [
  { label: "Client id", sort: "client_id", cell: sessionLink },
  { label: "State", sort: "connected", cell: state },
  { label: "Subscriptions", sort: "subscriptions.length", style: "minor", cell: filters },
  { label: "Will", sort: "will", style: "minor", cell: will },
  {
    label: "Expires",
    sort: "expiry_s",
    sortBy: (it) => it.expires_in_ms ?? 1000 * (it.expiry_s ?? Number.MAX_SAFE_INTEGER),
    style: "minor",
    cell: expiry,
  },
  {
    label: "Backlog",
    sort: "backlog",
    sortBy: backlog,
    style: "number",
    cell: (session) => count(backlog(session)),
  },
];

/** @type {Column<MqttSession["subscriptions"][number]>[]} */
const SUBSCRIPTION_COLUMNS = [
  { label: "Filter", key: ({ filter }) => filter, cell: ({ filter }) => code(filter) },
  { label: "QoS", style: "number", cell: ({ qos }) => count(qos) },
];

/** @param {Page} page */
export async function sessionList(page) {
  /** @type {MqttSession[]} */
  const sessions = await page.get(`mqtt/${scoped("sessions", page.vhost)}`);
  return [
    heading("MQTT sessions"),
    await list(
      page,
      {
        noun: "sessions",
        columns: COLUMNS,
        vhost: ({ vhost }) => vhost,
        words: (it) => [
          ...[it.client_id, it.user, it.connected ? "online" : "offline", it.will],
          ...it.subscriptions.map(({ filter }) => filter),
        ],
      },
      sessions,
    ),
  ];
}

/**
 * @param {Page} page
 * @param {string} vhost
 * @param {string} id
 */
export async function sessionDetail(page, vhost, id) {
  /** @type {MqttSession} */
  const session = await page.get(target({ vhost, client_id: id }));
  const { connection, queue, user } = session;
  const mayDelete = page.may("administrator") || user === page.user.name;
  return [
    heading(id, mayDelete && button("Delete session", () => remove(session), "danger"), [
      ["MQTT session in ", link(["vhosts", vhost])],
      [" ", state(session)],
    ]),
    tiles([
      ["Ready", count(session.ready_messages)],
      ["Unacked", count(session.unacked_messages)],
      ["Subscriptions", count(session.subscriptions.length)],
    ]),
    section("Subscriptions", table(SUBSCRIPTION_COLUMNS, session.subscriptions, "It has none.")),
    section(
      "Details",
      card(
        facts([
          ["User", name(user)],
          ["Connection", connection ? link(["connections", connection]) : muted("none")],
          ["Queue", queue ? link(["queues", vhost, queue]) : muted("none until it subscribes")],
          ["Expires", expiry(session)],
          ["Topic of its will", will(session)],
        ]),
      ),
    ),
  ];
}

/**
 * The session whose messages a queue holds, if there is one and the user may see it.
 * @param {Page} page
 * @param {Pick<Queue, "vhost" | "name">} queue
 * @returns {Promise<MqttSession | undefined>}
 */
export async function sessionOfQueue(page, { vhost, name }) {
  const id = name.slice(QUEUE_PREFIX.length);
  if (!id || !name.startsWith(QUEUE_PREFIX)) return undefined;
  const session = await page.get(target({ vhost, client_id: id })).catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 404) throw error;
  });
  return session?.queue === name ? session : undefined;
}

/** @param {MqttSession} session */
function remove(session) {
  ask({
    title: "Delete this session?",
    text: [
      ["The session of ", quoted(session.client_id), " in the vhost ", quoted(session.vhost)],
      " goes for good. The client may connect again, and then starts with nothing.",
    ],
    loss: async () => loss.ofSession(await request("GET", target(session))),
    verb: "Delete session",
    destroys: true,
    async run() {
      await request("DELETE", target(session));
      goToList("mqtt");
      return "The session is deleted.";
    },
  });
}
