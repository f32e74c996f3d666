// Who has changed what, and from where.

import { h } from "../dom.js";
import { entryTexts, moment } from "../format.js";
import { list } from "../table.js";
import { badge, entries, heading, muted, name } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { AuditEntry } from "../types.js" */

/** @param {AuditEntry} entry */
const author = ({ user }) => (user === null ? muted("the broker") : name(user));

/** @type {Column<AuditEntry>[]} */
const COLUMNS = [
  { label: "When", sort: "at", cell: ({ at }) => h("time", {}, moment(at)) },
  { label: "User", sort: "user", style: "minor", cell: author },
  { label: "From", sort: "from", style: "minor", cell: ({ from }) => from },
  {
    label: "Change",
    sort: "action",
    style: "prose",
    cell: (entry) => [
      badge(entry.action),
      Object.keys(entry.details).length > 0 && entries(entry.details),
      h("div", { class: "aside" }, "by ", author(entry), entry.from && ` from ${entry.from}`),
    ],
  },
];

/** @param {AuditEntry} entry */
const words = ({ user, from, action, details }) => [user, from, action, ...entryTexts(details)];

/** @param {Page} page */
export async function auditList(page) {
  /** @type {AuditEntry[]} */
  const changes = await page.get("audit");
  return [
    heading("Audit", muted("The latest 1,000 changes since the broker started")),
    await list(page, { noun: "changes", order: "-at", columns: COLUMNS, words }, changes),
  ];
}
