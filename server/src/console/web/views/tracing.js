// What became of a message: the steps that the broker has noted under its id.

import { ApiError, path, replace, request, tagged } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { choice, text } from "../fields.js";
import { duration, moment, reason } from "../format.js";
import { go, href, setQuery } from "../location.js";
import { badge, button, code, empty, exchangeLink, heading, link, muted } from "../widgets.js";
import { name, quoted, section } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Life, Step, Vhost } from "../types.js" */

const IDS = /** @type {const} */ (["message_id", "correlation_id"]);
/** After these, a message is still in its queue. */
const STAYS = ["enqueued", "delivered", "requeued", "held"];

/** @type {Record<string, string | undefined>} */
const TONES = {
  acked: "good",
  rejected: "warn",
  requeued: "warn",
  dead_lettered: "warn",
  held: "bad",
  deleted: "bad",
  dropped: "bad",
};

/** @param {Page} page */
export async function tracing(page) {
  /** @type {Vhost[]} */
  const vhosts = await page.get("vhosts?columns=name,tracing");
  const vhost = page.vhost || vhosts[0]?.name;
  const title = "What became of my message?";
  if (!vhost) return [heading(title), empty("You have access to no vhost.")];
  const { id = "" } = page.query;
  const isOn = !!vhosts.find(({ name }) => name === vhost)?.tracing;
  const label = `Turn tracing ${isOn ? "off" : "on"}`;
  const toggle = page.may("administrator") && button(label, () => switchTracing(vhost, !isOn));
  const top = [heading(title, toggle), page.form(() => form(page, vhosts, vhost))];
  try {
    /** @type {Life} */
    const life = await page.get(
      `${path("traces", vhost, "messages")}?${new URLSearchParams({ id })}`,
    );
    return [top, coverage(page, vhost, isOn, life), id && steps(vhost, id, life)];
  } catch (error) {
    if (!(error instanceof ApiError) || error.isOutage || error.isLoginFailure) throw error;
    return [top, h("p", { class: "note bad", role: "alert" }, reason(error))];
  }
}

/**
 * @param {Page} page
 * @param {Vhost[]} vhosts
 * @param {string} chosen
 */
function form(page, vhosts, chosen) {
  const names = vhosts.map(({ name }) => name);
  const vhost = choice("Vhost", names, chosen);
  const id = text("Message-id or correlation-id", { required: true, value: page.query.id });
  vhost.node.onchange = () => go(["tracing"], { vhost: vhost.value(), id: id.value() });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    page.forget();
    setQuery({ vhost: vhost.value(), id: id.value() });
  }
  const submit = h("button", { class: "primary" }, "Look up");
  const row = h("div", { class: "inline" }, vhost.node, id.node, submit);
  return h("form", { class: "card", onsubmit }, row);
}

/**
 * What is traced, and how far back the steps go.
 * @param {Page} page
 * @param {string} vhost
 * @param {boolean} isOn for the whole vhost
 * @param {Life} life
 */
function coverage(page, vhost, isOn, { tracing, since }) {
  const policy = page.may("policymaker")
    ? h("a", { href: href(["policies"], { vhost }) }, "policy")
    : "policy";
  const byPolicy = ["exchanges and queues under a ", policy, " with ", code("tracing: true")];
  const [title, scope] = isOn
    ? [
        "Tracing is on",
        "It notes each message in this vhost that has a message-id or a correlation-id.",
      ]
    : tracing
      ? ["Tracing is on by policy", ["It notes only what happens in the ", byPolicy, "."]]
      : [
          "Tracing is off",
          [
            "An administrator can turn it on for the vhost. Or it can be on for only the ",
            byPolicy,
            ".",
          ],
        ];
  return h(
    "section",
    { class: `note ${tracing ? "good" : "warn"}`, "aria-label": "Tracing" },
    h("h2", {}, title),
    h("p", {}, scope),
    h(
      "p",
      { class: "muted" },
      `Nothing is known from before ${moment(since)}, or from while tracing was off. `,
      "The broker forgets the oldest steps to make room, and all at a restart.",
    ),
  );
}

/**
 * @param {string} vhost
 * @param {string} id
 * @param {Life} life
 */
function steps(vhost, id, { steps, cut }) {
  if (!steps.length) return empty(["No step is known of a message with the id ", quoted(id), "."]);
  const copies = Map.groupBy(steps, ({ queue, position }) => JSON.stringify([queue, position]));
  const lastSteps = new Set([...copies.values()].map((own) => own.at(-1)));
  const items = steps.map((step, index) =>
    item(vhost, id, step, steps[index - 1], lastSteps.has(step)),
  );
  return section("Its life", [
    cut && h("p", { class: "note warn" }, "There are more steps than these, which are the latest."),
    h("ol", { class: "card steps" }, items),
  ]);
}

/**
 * @param {string} vhost
 * @param {string} id
 * @param {Step} step
 * @param {Step | undefined} before
 * @param {boolean} isLast of its copy of the message
 */
function item(vhost, id, step, before, isLast) {
  const { at, event, queue, exchange = "", position, sentence } = step;
  const isUnroutable = step.route?.queue_count === 0;
  const otherIds = IDS.filter((key) => step[key] !== id && step[key] !== before?.[key]).map(
    (key) => {
      const other = step[key];
      const address = href(["tracing"], { vhost, id: other ?? "" });
      return !!other && [`, ${key.replace("_", "-")} `, h("a", { href: address }, name(other))];
    },
  );
  const own = IDS.find((key) => step[key]) ?? IDS[0];
  const search = href(["queues", vhost, queue ?? "", "messages"], {
    property: `${own}=${step[own]}`,
  });
  const mayBeThere = isLast && queue !== undefined && STAYS.includes(event) && !step.no_ack;
  const gap = before && at > before.at && ` +${duration(at - before.at)}`;
  return h(
    "li",
    {},
    h("time", {}, `${moment(at)}.${String(at % 1000).padStart(3, "0")}`, muted(gap)),
    h("div", {}, badge(event.replace("_", "-"), isUnroutable ? "bad" : TONES[event])),
    h(
      "div",
      {},
      h("p", {}, name(sentence)),
      h(
        "p",
        { class: "muted" },
        queue === undefined
          ? ["Exchange ", exchangeLink(vhost, exchange)]
          : ["Queue ", link(["queues", vhost, queue])],
        position !== null && `, position ${position}`,
        otherIds,
        mayBeThere && [". ", h("a", { href: search }, "Look for it there")],
      ),
    ),
  );
}

/**
 * @param {string} vhost
 * @param {boolean} tracing
 */
function switchTracing(vhost, tracing) {
  const verb = `Turn ${tracing ? "on" : "off"}`;
  ask({
    title: `${verb} tracing?`,
    text: tracing
      ? [
          ["From now on the broker notes each step of the messages in ", quoted(vhost)],
          " that have an id, which slows them down a little. Whoever may read from ",
          [code("amq.rabbitmq.trace"), " can get a copy of every message in the vhost."],
        ]
      : ["The steps that are noted in ", quoted(vhost), " stay, and policies that trace go on."],
    verb,
    async run() {
      const target = path("vhosts", vhost);
      /** @type {Vhost} */
      const old = await request("GET", tagged(target));
      // A PUT clears those of these three that it does not give.
      const { description, tags, default_queue_type } = old;
      await replace(target, old, { description, tags, default_queue_type, tracing });
      return `Tracing is ${tracing ? "on" : "off"}.`;
    },
  });
}
