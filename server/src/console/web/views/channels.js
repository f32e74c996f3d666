// Channels.

import { path } from "../api.js";
import { count, rate } from "../format.js";
import { href } from "../location.js";
import { list } from "../table.js";
import { badges, card, facts, heading, link, name, section, tiles } from "../widgets.js";
import { channelLabel, channelLink, consumerTable, prefetch } from "./consumers.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Channel } from "../types.js" */

/** @param {Channel} channel */
const mode = ({ confirm, transactional }) =>
  confirm ? "confirms" : transactional ? "transactions" : undefined;

/** @param {Channel} channel */
const named = ({ name, number, connection_details }) => ({ ...connection_details, name, number });

/** @param {Channel} channel */
const limits = (channel) => prefetch(channel.prefetch_count, channel.global_prefetch_count);

/** @type {Column<Channel>[]} */
export const CHANNEL_COLUMNS = [
  {
    label: "Channel",
    sort: "name",
    sortBy: (channel) => channelLabel(named(channel)),
    cell: (channel) => channelLink(named(channel), [" ", badges([mode(channel)])]),
  },
  { label: "User", sort: "user", style: "minor", cell: ({ user }) => name(user) },
  {
    label: "Consumers",
    sort: "consumer_count",
    style: "number minor",
    cell: (channel) => count(channel.consumer_count),
  },
  {
    label: "Prefetch",
    sort: "prefetch_count",
    sortBy: (channel) => channel.prefetch_count || channel.global_prefetch_count,
    style: "number minor",
    cell: limits,
  },
  {
    label: "Unacked",
    sort: "messages_unacknowledged",
    style: "number",
    cell: (channel) => count(channel.messages_unacknowledged),
  },
  {
    label: "Unconfirmed",
    sort: "messages_unconfirmed",
    style: "number minor",
    cell: (channel) => count(channel.messages_unconfirmed),
  },
];

/** @param {Page} page */
export async function channelList(page) {
  /** @type {Channel[]} */
  const channels = await page.get("channels");
  return [
    heading("Channels"),
    await list(
      page,
      {
        noun: "channels",
        columns: CHANNEL_COLUMNS,
        vhost: ({ vhost }) => vhost,
        words: (channel) => [channel.name, channelLabel(named(channel)), channel.user],
      },
      channels.filter(({ client_id }) => !client_id),
    ),
  ];
}

/**
 * @param {Page} page
 * @param {string} id
 */
export async function channelDetail(page, id) {
  /** @type {Channel} */
  const channel = await page.get(path("channels", id));
  const connection = channel.connection_details;
  const all = href(["consumers"], { q: id });
  return [
    heading(`Channel ${channel.number}`, undefined, [
      "On the connection ",
      link(["connections", connection.name], connection.user_provided_name || connection.name),
    ]),
    tiles([
      ["Unacked", count(channel.messages_unacknowledged)],
      ["Unconfirmed", count(channel.messages_unconfirmed)],
      ["Publish", rate(channel.message_stats?.publish_details)],
      ["Deliver", rate(channel.message_stats?.deliver_get_details)],
    ]),
    section("Consumers", consumerTable(channel.consumer_details, "Channel", all)),
    section(
      "Details",
      card(
        facts([
          ["Vhost", link(["vhosts", channel.vhost])],
          ["User", name(channel.user)],
          ["Publishes with", mode(channel) ?? "neither confirms nor transactions"],
          ["Prefetch", limits(channel)],
        ]),
      ),
    ),
  ];
}
