// Users.

import { create, path, replace, request, tagged } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { check, text } from "../fields.js";
import { plural } from "../format.js";
import { go, goToList, href } from "../location.js";
import { logIn } from "../session.js";
import { list } from "../table.js";
import { badges, button, card, facts, heading, link, muted, quoted, section } from "../widgets.js";
import { closing, openConnections } from "./closing.js";
import { limitSection } from "./limits.js";
import { lockoutGuard } from "./lockout.js";
import { permissionSections } from "./permissions.js";

/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { User } from "../types.js" */

const TAGS = new Map([
  ["management", "may use this console in their own vhosts"],
  ["policymaker", "may also change policies there"],
  ["monitoring", "may also see all vhosts and connections"],
  ["administrator", "may do everything"],
]);

/** @param {User} user */
const tagsOf = ({ tags }) => (tags.length ? badges(tags) : muted("none"));

/** @param {User} user */
const passwordOf = ({ password_hash }) => (password_hash ? "set" : muted("none"));

/**
 * A token may bear the name of a stored user, and has nothing to do with that account.
 * @param {Page} page
 * @param {string} name
 */
const isOwn = ({ user }, name) => name === user.name && user.is_internal_user !== false;

/** @type {Column<User>[]} */
const COLUMNS = [
  { label: "Name", sort: "name", cell: ({ name }) => link(["users", name]) },
  { label: "Tags", sort: "tags", cell: tagsOf },
  { label: "Password", style: "minor", cell: passwordOf },
];

/** @param {Page} page */
export async function userList(page) {
  /** @type {User[]} */
  const users = await page.get("users");
  const add = button("Add user", () => edit(page), "primary");
  return [
    heading("Users", add),
    await list(
      page,
      { noun: "users", columns: COLUMNS, words: ({ name, tags }) => [name, tags] },
      users,
    ),
  ];
}

/**
 * @param {Page} page
 * @param {string} name
 */
export async function userDetail(page, name) {
  /** @type {User} */
  const user = await page.get(tagged(path("users", name)));
  const actions = [
    button("Change", () => edit(page, user)),
    button("Delete", () => remove(page, user), "danger"),
  ];
  const account = facts([
    ["Tags", tagsOf(user)],
    ["Password", passwordOf(user)],
  ]);
  return [
    heading(name, actions, "User"),
    section("Account", card(account)),
    await Promise.all([permissionSections(page, "user", name), limitSection(page, "user", name)]),
  ];
}

/**
 * @param {Page} page
 * @param {User} [old]
 */
function edit(page, old) {
  const name = text("Name", { required: true });
  const password = text("Password", {
    type: "password",
    autocomplete: "new-password",
    placeholder: old ? "unchanged" : "none: certificates only",
  });
  const tags = [...new Set([...TAGS.keys(), ...(old?.tags ?? [])])];
  const boxes = tags.map((tag) =>
    check(TAGS.has(tag) ? `${tag}: ${TAGS.get(tag)}` : tag, old?.tags.includes(tag)),
  );
  const administrator = boxes[tags.indexOf("administrator")];
  const guard = old && lockoutGuard(old.name, () => !administrator.value());
  if (guard) administrator.node.onchange = guard.refresh;
  ask({
    title: old ? "Change this user" : "Add a user",
    text: old && [
      isOwn(page, old.name) && "This is your own account. ",
      "A new password is for new logins: connections that are open stay open.",
    ],
    fields: [!old && name, password, ...boxes, guard ?? false],
    verb: old ? "Save" : "Add user",
    async run() {
      await guard?.check();
      const body = {
        tags: tags.filter((_, index) => boxes[index].value()),
        ...(password.value()
          ? { password: password.value() }
          : { password_hash: old?.password_hash ?? "", hashing_algorithm: old?.hashing_algorithm }),
      };
      const open = password.value() ? await openConnections(({ user }) => user === old?.name) : [];
      if (old) await replace(path("users", old.name), old, body);
      else await create("users", { name: name.value() }, body);
      if (old && isOwn(page, old.name) && password.value()) logIn(old.name, password.value());
      go(["users", old?.name ?? name.value()]);
      if (!open.length) return "The user is saved.";
      const label = plural(open.length, "connection");
      const them = h("a", { href: href(["connections"], { q: old?.name }) }, label);
      const left = ["Still open under the old password, until you close them: ", them, "."];
      return { tone: "warn", sentences: ["The user is saved.", left] };
    },
  });
}

/**
 * @param {Page} page
 * @param {User} user
 */
function remove(page, { name }) {
  const guard = lockoutGuard(name, () => true);
  ask({
    title: "Delete this user?",
    text: [
      [quoted(name), " loses all permissions and connections."],
      isOwn(page, name) && " This is your own account.",
    ],
    fields: [guard],
    loss: () => closing(({ user }) => user === name),
    verb: "Delete",
    destroys: true,
    async run() {
      await guard.check();
      await request("DELETE", path("users", name));
      goToList("users");
      return "The user is deleted.";
    },
  });
}
