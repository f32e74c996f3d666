// How links are doing, as their own pages and those of other things show it.

import { h } from "../dom.js";
import { capitalised, count, duration, moment, rate } from "../format.js";
import { describeEnd, isImported, kindOf, linkTo, stateBadge } from "../links.js";
import { href } from "../location.js";
import { table } from "../table.js";
import { muted, name, section } from "../widgets.js";

/** @import { Column } from "../table.js" */
/** @import { Link } from "../types.js" */

const MOST_NAMED = 5;
/** Ordered by state, a list begins with what needs attention. */
const URGENCY = ["down", "blocked", "paused", "starting", "running"];

/**
 * Why it is not running, and when it tries again.
 * @param {Link} link
 */
export const cause = ({ reason, retry_in_ms: retry }) =>
  reason !== null && [
    name(capitalised(reason)),
    retry !== null && muted(retry < 1000 ? " (trying again)" : ` (next try in ${duration(retry)})`),
  ];

/** @param {Link} link */
export const lastError = ({ last_error: error }) =>
  error && [h("time", {}, moment(error.at)), ": ", name(error.text)];

/** @param {Link} link */
export const backlog = ({ backlog }) => (backlog === null ? muted("unknown") : count(backlog));

/** @param {Link} link */
const route = ({ source, destination, vhost }) => [
  h("div", {}, muted("from "), describeEnd(source, vhost)),
  h("div", {}, muted("to "), describeEnd(destination, vhost)),
];

/** @param {Link} link */
function state(link) {
  const { reason, last_error: error } = link;
  const isNews = error && !reason?.includes(error.text);
  return [
    stateBadge(link.state),
    reason !== null && h("div", {}, cause(link)),
    isNews && h("div", { class: "muted" }, "Last error at ", lastError(link)),
    h("div", { class: "aside" }, `${rate(link.moved_details)}, backlog `, backlog(link)),
  ];
}

/** @type {Column<Link>[]} */
export const LINK_COLUMNS = [
  {
    label: "Name",
    sort: "name",
    key: ({ vhost, type, name, resource }) => [vhost, type, name, resource],
    cell: (link) => [
      linkTo(link),
      h("div", {}, muted(kindOf(link))),
      // A phone has no room for the route, which tells the links of one upstream apart.
      link.resource !== null && h("div", { class: "aside" }, name(link.resource)),
    ],
  },
  { label: "Route", style: "minor", cell: route },
  {
    label: "State",
    sort: "state",
    sortBy: ({ state }) => URGENCY.indexOf(state),
    style: "prose",
    cell: state,
  },
  {
    label: "Rate",
    sort: "moved_details.rate",
    style: "number minor",
    cell: (link) => rate(link.moved_details),
  },
  { label: "Backlog", sort: "backlog", style: "number minor", cell: backlog },
];

/**
 * For the page of a queue or an exchange.
 * @param {Link[]} links
 */
export const linkSection = (links) =>
  links.length > 0 && section("Links", table(LINK_COLUMNS, links, "", href(["links"])));

/**
 * @param {Link[]} links
 * @param {string} vhost to which the list of the rest is narrowed
 */
export function downNote(links, vhost) {
  const down = links.filter(({ state }) => state === "down");
  if (!down.length) return undefined;
  const rest = down.length - MOST_NAMED;
  const all = href(["links"], { vhost, sort: "state" });
  const line = (/** @type {Link} */ link) => [
    [linkTo(link), " (", kindOf(link), link.resource !== null && [" ", name(link.resource)]],
    [" in ", name(link.vhost), "): ", cause(link)],
  ];
  return h(
    "section",
    { class: "note bad", "aria-label": "Links that are down" },
    h("h2", {}, down.length > 1 ? `${count(down.length)} links are down` : "A link is down"),
    down.slice(0, MOST_NAMED).map((link) => h("p", {}, line(link))),
    rest > 0 && h("p", {}, h("a", { href: all }, `and ${count(rest)} more`)),
  );
}

/**
 * @param {Link[]} links
 * @param {boolean} hasIdleImport an imported upstream that has no link yet is paused too
 */
export const importedNote = (links, hasIdleImport) =>
  (hasIdleImport || links.some(isImported)) &&
  h(
    "section",
    { class: "note warn", "aria-label": "Imported links" },
    h("h2", {}, "Imported links are paused"),
    h(
      "p",
      {},
      "A link from an import, a definitions file or an earlier release does nothing until someone resumes it. ",
      "Then it starts taking messages from the broker that it names. If this broker is a copy or a trial, leave it paused.",
    ),
  );
