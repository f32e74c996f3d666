// Connections.

import { path, send } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { text } from "../fields.js";
import { bytes, count, field, moment } from "../format.js";
import { goToList, href } from "../location.js";
import { octets } from "../session.js";
import { list, table } from "../table.js";
import { badge, button, card, entries, facts, heading, link, muted } from "../widgets.js";
import { name, quoted, section, tiles } from "../widgets.js";
import { CHANNEL_COLUMNS } from "./channels.js";
import { closing } from "./closing.js";
import { sessionLink } from "./mqtt.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Channel, Connection } from "../types.js" */
/** @import { Entries } from "../widgets.js" */

const FIELDS =
  "name,vhost,user,state,ssl,channels,connected_at,recv_oct,send_oct," +
  "protocol,client_id,websocket,user_provided_name,client_properties.product";

/** @param {Connection} connection */
const shownName = ({ user_provided_name, name }) => user_provided_name || name;

/** @param {Connection} connection */
const state = ({ state }) => badge(state, state === "running" ? "good" : "bad");

/** @param {Connection} connection */
const transport = ({ websocket }) => (websocket ? "over WebSocket" : "");

/** @type {Column<Connection>[]} */
const COLUMNS = [
  {
    label: "Connection",
    sort: "name",
    sortBy: shownName,
    cell: (connection) => [
      link(["connections", connection.name], shownName(connection)),
      connection.ssl && [" ", badge("TLS")],
      connection.user_provided_name && h("div", {}, muted(connection.name)),
    ],
  },
  {
    label: "Protocol",
    sort: "protocol",
    style: "minor",
    cell: (c) => [c.protocol, h("div", {}, muted(transport(c)))],
  },
  { label: "User", sort: "user", cell: ({ user }) => name(user) },
  { label: "State", sort: "state", cell: state },
  {
    label: "Channels",
    sort: "channels",
    style: "number minor",
    cell: (c) => !c.client_id && count(c.channels),
  },
  { label: "Received", sort: "recv_oct", style: "number minor", cell: (c) => bytes(c.recv_oct) },
  { label: "Sent", sort: "send_oct", style: "number minor", cell: (c) => bytes(c.send_oct) },
  {
    label: "Since",
    sort: "connected_at",
    style: "number minor",
    cell: ({ connected_at }) => moment(connected_at),
  },
];

/** @param {Page} page */
export async function connectionList(page) {
  /** @type {Connection[]} */
  const connections = await page.get(`connections?columns=${FIELDS}`);
  return [
    heading("Connections"),
    await list(
      page,
      {
        noun: "connections",
        columns: COLUMNS,
        vhost: ({ vhost }) => vhost,
        words: (c) => [
          c.name,
          c.user,
          c.state,
          `${c.protocol} ${transport(c)}`,
          c.user_provided_name,
          field(c.client_properties?.product),
        ],
      },
      connections,
    ),
  ];
}

/**
 * @param {Page} page
 * @param {string} id
 */
export async function connectionDetail(page, id) {
  /** @type {[Connection, Channel[]]} */
  const [connection, channels] = await Promise.all([
    page.get(path("connections", id)),
    page.get(path("connections", id, "channels")),
  ]);
  const { vhost, client_id } = connection;
  const mayClose = page.may("administrator") || connection.user === page.user.name;
  return [
    heading(
      shownName(connection),
      mayClose && button("Close connection", () => close(connection), "danger"),
      ["Connection to ", link(["vhosts", vhost])],
    ),
    tiles([
      !client_id && ["Channels", count(connection.channels)],
      ["Received", bytes(connection.recv_oct)],
      ["Sent", bytes(connection.send_oct)],
    ]),
    !client_id &&
      section(
        "Channels",
        table(CHANNEL_COLUMNS, channels, "No channel is open.", href(["channels"], { q: id })),
      ),
    section(
      "Details",
      card(
        facts([
          ["State", state(connection)],
          ["Protocol", `${connection.protocol} ${transport(connection)}`],
          !!client_id && ["Session", sessionLink({ vhost, client_id })],
          ["Addresses", id],
          ["User", [name(connection.user), muted(` by ${connection.auth_mechanism}`)]],
          ["Since", moment(connection.connected_at)],
          ["TLS", connection.ssl ? (connection.ssl_protocol ?? "yes") : "no"],
          [
            client_id ? "Keep-alive" : "Heartbeat",
            connection.timeout ? `${connection.timeout} s` : "off",
          ],
          ...(client_id ? [] : amqpFacts(connection)),
        ]),
      ),
    ),
  ];
}

/**
 * @param {Connection} connection
 * @returns {Entries}
 */
const amqpFacts = ({ frame_max, channel_max, client_properties }) => [
  ["Largest frame", bytes(frame_max)],
  ["Most channels", count(channel_max)],
  ["Client", entries(client_properties)],
];

/** @param {Connection} connection */
function close(connection) {
  const reason = text("Reason, which the client is told", { value: "Closed from the console" });
  ask({
    title: "Close this connection?",
    text: [
      quoted(shownName(connection)),
      connection.client_id
        ? " is closed, which sets off its will if it has one. A persistent session keeps its messages."
        : " is closed, and the messages that it has not acknowledged are requeued.",
    ],
    loss: () => closing(({ name }) => name === connection.name),
    fields: [reason],
    verb: "Close connection",
    destroys: true,
    async run() {
      const headers = { "X-Reason": octets(reason.value()) };
      await send("DELETE", path("connections", connection.name), undefined, headers);
      goToList("connections");
      return "The connection is closed.";
    },
  });
}
