// Consumers, as a list of their own and on the pages of their queues and channels.

import { scoped } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { list, table } from "../table.js";
import { badge, badges, heading, link, muted, name } from "../widgets.js";

/** @import { Child } from "../dom.js" */
/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Consumer } from "../types.js" */

/** @typedef {{ name: string, number: number, user_provided_name?: string | null }} NamedChannel */

/** @param {NamedChannel} channel */
export const channelLabel = ({ name, number, user_provided_name: given }) =>
  given ? `${given} (${number})` : name;

/**
 * @param {NamedChannel} channel
 * @param {Child} [beside]
 */
export const channelLink = (channel, beside) => [
  [link(["channels", channel.name], channelLabel(channel)), beside],
  channel.user_provided_name && h("div", { class: "minor" }, muted(channel.name.split(" -> ")[0])),
];

/**
 * @param {number} own
 * @param {number} [shared] by all consumers of a channel, which AMQP calls `global`
 */
export function prefetch(own, shared) {
  if (!shared) return own ? count(own) : muted("no limit");
  return [own > 0 && h("div", {}, count(own)), `${count(shared)}, shared`];
}

/** @type {Column<Consumer>[]} */
const COLUMNS = [
  {
    label: "Tag",
    sort: "consumer_tag",
    key: ({ consumer_tag, channel_details }) => [consumer_tag, channel_details.name],
    cell: ({ consumer_tag, ack_required, exclusive, active }) => [
      [name(consumer_tag), " ", badges([!ack_required && "no acks", exclusive && "exclusive"])],
      !active && badge("waiting", "warn"),
    ],
  },
  {
    label: "Queue",
    sort: "queue.name",
    cell: ({ queue }) => link(["queues", queue.vhost, queue.name]),
  },
  {
    label: "Channel",
    sort: "channel_details.name",
    sortBy: ({ channel_details }) => channelLabel(channel_details),
    cell: ({ channel_details: it }) =>
      it.client_id
        ? [link(["connections", it.connection_name], it.client_id), " ", badge("MQTT")]
        : channelLink(it),
  },
  {
    label: "User",
    sort: "channel_details.user",
    style: "minor",
    cell: ({ channel_details }) => name(channel_details.user),
  },
  {
    label: "Prefetch",
    sort: "prefetch_count",
    sortBy: (it) => it.prefetch_count || it.channel_details.global_prefetch_count,
    style: "number minor",
    cell: (it) => prefetch(it.prefetch_count, it.channel_details.global_prefetch_count),
  },
];

/** @type {Column<Consumer>[]} */
const STREAM_COLUMNS = [
  {
    label: "Offset",
    sort: "offset",
    style: "number minor",
    cell: ({ offset }) => offset !== undefined && count(offset),
  },
  {
    label: "Lag",
    sort: "offset_lag",
    style: "number",
    cell: ({ offset_lag }) => offset_lag !== undefined && count(offset_lag),
  },
];

/** @param {Consumer[]} consumers */
const columnsFor = (consumers) =>
  consumers.some(({ offset }) => offset !== undefined) ? [...COLUMNS, ...STREAM_COLUMNS] : COLUMNS;

/**
 * @param {Consumer[] | undefined} consumers
 * @param {"Queue" | "Channel"} known the column that is the same in all
 * @param {string} all
 */
export function consumerTable(consumers, known, all) {
  const columns = columnsFor(consumers ?? []).filter(({ label }) => label !== known);
  return table(columns, consumers ?? [], "There are no consumers.", all);
}

/** @param {Page} page */
export async function consumerList(page) {
  /** @type {Consumer[]} */
  const consumers = await page.get(scoped("consumers", page.vhost));
  return [
    heading("Consumers"),
    await list(
      page,
      {
        noun: "consumers",
        columns: columnsFor(consumers),
        vhost: ({ queue }) => queue.vhost,
        words: ({ consumer_tag, queue, channel_details: channel }) => [
          ...[consumer_tag, queue.name],
          ...[channel.name, channelLabel(channel), channel.user],
        ],
      },
      consumers,
    ),
  ];
}
