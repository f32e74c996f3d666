// The warning before a change that leaves no administrator who has a password.

import { request } from "../api.js";
import { h } from "../dom.js";
import { check } from "../fields.js";
import { code } from "../widgets.js";

/** @import { User } from "../types.js" */

/**
 * Whether nobody could give the tag back to this user, short of a certificate or a token.
 * @param {string} name
 */
async function isLastAdministrator(name) {
  /** @type {User[]} */
  const users = await request("GET", "users");
  const administrators = users.filter(({ tags }) => tags.includes("administrator"));
  return (
    administrators.some((user) => user.name === name) &&
    !administrators.some((user) => user.name !== name && user.password_hash)
  );
}

/**
 * A part of a dialog, which is hidden unless there is cause to warn.
 * @param {string} name
 * @param {() => boolean} losesTag whether the dialog, as it is filled in, takes the tag away
 */
export function lockoutGuard(name, losesTag) {
  const consent = check("Go on anyway");
  const warning = h(
    "p",
    {},
    h("strong", {}, "This leaves no administrator who has a password."),
    [" The way back in is then to stop the broker, and run ", code("leveret recover-admin NAME")],
    " with its data directory.",
  );
  const node = h("div", { class: "note warn", role: "alert", hidden: true }, warning, consent.node);

  async function read() {
    const isLast = losesTag() && (await isLastAdministrator(name));
    node.hidden = !(isLast && losesTag());
  }
  // If this fails, so does `check`, which then says why.
  const refresh = () => read().catch(() => {});
  refresh();
  return {
    node,
    refresh,
    /** Reads again, since the other administrators may have gone while the dialog was open. */
    async check() {
      await read();
      if (!node.hidden && !consent.value()) {
        throw new Error("Nothing was changed. Add another administrator, or tick “Go on anyway”.");
      }
    },
  };
}
