// Permissions and topic permissions, as lists and on the pages of users and vhosts.

import { create, path, replace, request, tagged } from "../api.js";
import { ask } from "../dialog.js";
import { choice, text } from "../fields.js";
import { href } from "../location.js";
import * as loss from "../loss.js";
import { list, table } from "../table.js";
import { button, code, exchangeLink, heading, link, muted } from "../widgets.js";
import { quoted, section, tabs } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Permission, User } from "../types.js" */

/** @typedef {"permissions" | "topic-permissions"} Kind */
/** @typedef {{ users: string[], vhosts: string[] }} Choices */

/** @param {string} [pattern] */
const allowed = (pattern) => (pattern ? code(pattern) : muted("nothing"));

/**
 * @param {Kind} kind
 * @returns {Column<Permission>[]}
 */
const columns = (kind) => [
  { label: "User", sort: "user", cell: ({ user }) => link(["users", user]) },
  { label: "Vhost", sort: "vhost", cell: ({ vhost }) => link(["vhosts", vhost]) },
  kind === "permissions"
    ? { label: "Configure", style: "minor", cell: ({ configure }) => allowed(configure) }
    : { label: "Exchange", cell: ({ vhost, exchange = "" }) => exchangeLink(vhost, exchange) },
  { label: "Write", style: "minor", cell: ({ write }) => allowed(write) },
  { label: "Read", style: "minor", cell: ({ read }) => allowed(read) },
  {
    label: "Actions",
    style: "buttons",
    cell: (permission) => [
      button("Change", () => edit(kind, permission), "small"),
      button("Revoke", () => revoke(kind, permission), "small danger"),
    ],
  },
];

/**
 * @param {Page} page
 * @returns {Promise<Choices>}
 */
async function choices(page) {
  /** @type {[User[], string[]]} */
  const [users, vhosts] = await Promise.all([page.get("users?columns=name"), page.vhosts()]);
  return { users: users.map(({ name }) => name), vhosts };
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
  /** @type {[Permission[], Choices]} */
  const [permissions, among] = await Promise.all([page.get(tagged(kind)), choices(page)]);
  return [
    heading(
      "Permissions",
      button("Grant", () => edit(kind, {}, among), "primary"),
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
export async function permissionSection(page, owner, name) {
  /** @type {[Permission[], Choices]} */
  const [permissions, among] = await Promise.all([
    page.get(tagged(path(`${owner}s`, name, "permissions"))),
    choices(page),
  ]);
  const shown = columns("permissions").filter(({ sort }) => sort !== owner);
  const none = owner === "user" ? "This user can use no vhost." : "No user can use this vhost.";
  return section(
    "Permissions",
    table(shown, permissions, none, href(["permissions"], { q: name })),
    button("Grant", () => edit("permissions", { [owner]: name }, among)),
  );
}

/**
 * @param {Kind} kind
 * @param {Partial<Permission>} given
 * @param {Choices} [among] for a new one
 */
function edit(kind, given, among) {
  const isTopic = kind === "topic-permissions";
  const user = choice("User", among?.users ?? [String(given.user)], given.user);
  const vhost = choice("Vhost", among?.vhosts ?? [String(given.vhost)], given.vhost);
  const exchange = text("Exchange", { required: true, readonly: !among, value: given.exchange });
  const configure = text("Configure", { value: given.configure ?? ".*" });
  const write = text("Write", { value: given.write ?? ".*" });
  const read = text("Read", { value: given.read ?? ".*" });
  ask({
    title: among ? "Grant a permission" : "Change this permission",
    text: isTopic
      ? "Write and read are regular expressions over routing keys."
      : "Each is a regular expression over names. An empty one allows nothing.",
    fields: [user, vhost, isTopic ? exchange : configure, write, read],
    verb: among ? "Grant" : "Save",
    async run() {
      const key = { vhost: vhost.value(), user: user.value() };
      const body = {
        ...(isTopic ? { exchange: exchange.value() } : { configure: configure.value() }),
        write: write.value(),
        read: read.value(),
      };
      if (among) await create(kind, key, body, isTopic ? { exchange: exchange.value() } : {});
      else await replace(path(kind, key.vhost, key.user), given, body);
      return "The permission is saved.";
    },
  });
}

/**
 * @param {Kind} kind
 * @param {Permission} permission
 */
function revoke(kind, { user, vhost, exchange }) {
  ask({
    title: "Revoke this permission?",
    text:
      exchange === undefined
        ? [quoted(user), " can no longer use the vhost ", quoted(vhost), "."]
        : [quoted(user), " is no longer held to certain routing keys on ", quoted(exchange), "."],
    loss:
      exchange === undefined
        ? () => loss.ofConnections((one) => one.user === user && one.vhost === vhost)
        : undefined,
    verb: "Revoke",
    destroys: true,
    async run() {
      await request(
        "DELETE",
        path(kind, vhost, user, ...(exchange === undefined ? [] : [exchange])),
      );
      return "The permission is revoked.";
    },
  });
}
