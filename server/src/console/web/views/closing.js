// What closing connections would do, read afresh for each dialog that closes some.

import { request } from "../api.js";
import { plural } from "../format.js";
import * as loss from "../loss.js";

/** @import { Effect } from "../dialog.js" */
/** @import { Channel, Connection } from "../types.js" */

/** @typedef {(connection: Connection) => boolean} Which */

/** @param {Which} which */
export async function openConnections(which) {
  /** @type {Connection[]} */
  const all = await request("GET", "connections?columns=name,user,vhost,channels");
  return all.filter(which);
}

/**
 * @param {Which} which
 * @returns {Promise<Effect>}
 */
export async function closing(which) {
  /** @type {[Connection[], Channel[], Effect]} */
  const [connections, channels, lost] = await Promise.all([
    openConnections(which),
    request("GET", "channels?columns=connection_details.name,messages_unacknowledged"),
    loss.ofConnections(which),
  ]);
  const names = new Set(connections.map(({ name }) => name));
  const unacked = channels
    .filter(({ connection_details }) => names.has(connection_details.name))
    .reduce((total, channel) => total + channel.messages_unacknowledged, 0);
  const closes = `This closes ${plural(names.size, "connection")}`;
  const end = unacked ? `, with ${plural(unacked, "unacked message")}.` : ".";
  return { ...lost, sentences: [closes + end, ...lost.sentences] };
}
