// Permissions and topic permissions, as lists and on the pages of users and vhosts.

import { path, tagged } from "../api.js";
import { h } from "../dom.js";
import { href } from "../location.js";
import { list, table, withAside } from "../table.js";
import { badge, button, code, exchangeLink, heading, link, muted } from "../widgets.js";
import { section, tabs } from "../widgets.js";
import { routingType } from "./exchanges.js";
import { editPermission, EXCHANGE_FIELDS, revoke } from "./granting.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Exchange, Permission, User } from "../types.js" */
/** @import { Choices, Kind } from "./granting.js" */

/** @typedef {Permission & { isIdle?: boolean }} Row an idle one names no topic exchange */

/** @type {Column<Row>[]} */
const OWNERS = [
  { label: "User", sort: "user", cell: ({ user }) => link(["users", user]) },
  { label: "Vhost", sort: "vhost", cell: ({ vhost }) => link(["vhosts", vhost]) },
];

/** @type {Column<Row>} */
const EXCHANGE = {
  label: "Exchange",
  cell: ({ vhost, exchange = "", isIdle }) => [
    exchangeLink(vhost, exchange),
    isIdle && [" ", badge("restricts nothing", "warn")],
  ],
};

/** @param {string} [pattern] */
const allowed = (pattern) => (pattern ? code(pattern) : muted("nothing"));

/** @type {Column<Row>[]} */
const PATTERNS = [
  { label: "Configure", style: "minor", cell: ({ configure }) => allowed(configure) },
  { label: "Write", style: "minor", cell: ({ write }) => allowed(write) },
  { label: "Read", style: "minor", cell: ({ read }) => allowed(read) },
];

/**
 * @param {Kind} kind
 * @param {"user" | "vhost"} [owner] the one that is the same in all
 * @returns {Column<Row>[]}
 */
function columns(kind, owner) {
  const isTopic = kind === "topic-permissions";
  const [first, ...others] = OWNERS.filter(({ sort }) => sort !== owner);
  const patterns = PATTERNS.slice(isTopic ? 1 : 0);
  return [
    withAside(first, (row) =>
      patterns.map(({ label, cell }) => h("div", {}, `${label}: `, cell(row))),
    ),
    ...others,
    ...(isTopic ? [EXCHANGE] : []),
    ...patterns,
    {
      label: "Actions",
      style: "buttons",
      key: ({ user, vhost, exchange }) => [user, vhost, exchange],
      cell: (permission) => [
        button("Change", () => editPermission(kind, permission), "small"),
        button("Revoke", () => revoke(kind, permission), "small danger"),
      ],
    },
  ];
}

/**
 * @param {Page} page
 * @returns {Promise<Choices>}
 */
async function choices(page) {
  /** @type {[User[], string[]]} */
  const [users, vhosts] = await Promise.all([page.get("users?columns=name"), page.vhosts()]);
  return { users: users.map(({ name }) => name), vhosts };
}

/**
 * @param {Page} page
 * @param {string} target
 * @returns {Promise<Row[]>}
 */
async function rows(page, target) {
  /** @type {Permission[]} */
  const permissions = await page.get(tagged(target));
  if (permissions.every(({ exchange }) => exchange === undefined)) return permissions;
  /** @type {Exchange[]} */
  const exchanges = await page.get(`exchanges?columns=${EXCHANGE_FIELDS}`);
  const topics = exchanges.filter((exchange) => routingType(exchange) === "topic");
  const known = new Set(topics.map(({ vhost, name }) => JSON.stringify([vhost, name])));
  return permissions.map((it) => ({
    ...it,
    isIdle: !known.has(JSON.stringify([it.vhost, it.exchange])),
  }));
}

/** @param {Page} page */
export const permissionList = (page) => listOf(page, "permissions");

/** @param {Page} page */
export const topicPermissionList = (page) => listOf(page, "topic-permissions");

/**
 * @param {Page} page
 * @param {Kind} kind
 */
async function listOf(page, kind) {
  const [permissions, among] = await Promise.all([rows(page, kind), choices(page)]);
  return [
    heading(
      "Permissions",
      button("Grant", () => editPermission(kind, {}, among), "primary"),
    ),
    tabs([
      ["On exchanges and queues", ["permissions"]],
      ["On topics", ["permissions", "topic"]],
    ]),
    await list(
      page,
      {
        noun: kind.replace("-", " "),
        columns: columns(kind),
        words: ({ user, vhost, exchange }) => [user, vhost, exchange],
      },
      permissions,
    ),
  ];
}

/**
 * @param {Page} page
 * @param {"user" | "vhost"} owner
 * @param {string} name
 */
export async function permissionSections(page, owner, name) {
  const [plain, topic, among] = await Promise.all([
    rows(page, path(`${owner}s`, name, "permissions")),
    rows(page, path(`${owner}s`, name, "topic-permissions")),
    choices(page),
  ]);
  const grant = (/** @type {Kind} */ kind) => () => editPermission(kind, { [owner]: name }, among);
  const all = (/** @type {string[]} */ ...tab) => href(["permissions", ...tab], { q: name });
  const none = owner === "user" ? "This user can use no vhost." : "No user can use this vhost.";
  return [
    section(
      "Permissions",
      table(columns("permissions", owner), plain, none, all()),
      button("Grant", grant("permissions")),
    ),
    section(
      "Topic permissions",
      table(
        columns("topic-permissions", owner),
        topic,
        "No routing key is restricted.",
        all("topic"),
      ),
      button("Restrict keys", grant("topic-permissions")),
    ),
  ];
}
