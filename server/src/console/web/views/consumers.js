// Consumers, as a list of their own and on the pages of their queues and channels.

import { scoped } from "../api.js";
import { count } from "../format.js";
import { list, table } from "../table.js";
import { badge, badges, heading, link, muted, name } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Consumer } from "../types.js" */

/** @param {{ prefetch_count: number }} limited */
export const prefetch = ({ prefetch_count }) =>
  prefetch_count ? count(prefetch_count) : muted("no limit");

/** @type {Column<Consumer>[]} */
const COLUMNS = [
  {
    label: "Tag",
    sort: "consumer_tag",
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
    cell: ({ channel_details }) => link(["channels", channel_details.name]),
  },
  {
    label: "User",
    sort: "channel_details.user",
    style: "minor",
    cell: ({ channel_details }) => name(channel_details.user),
  },
  { label: "Prefetch", sort: "prefetch_count", style: "number minor", cell: prefetch },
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
        words: ({ consumer_tag, queue, channel_details: { name, user } }) => [
          consumer_tag,
          queue.name,
          name,
          user,
        ],
      },
      consumers,
    ),
  ];
}
