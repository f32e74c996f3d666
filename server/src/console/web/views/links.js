// The list of shovels and federation links, and the page of one shovel or upstream.

import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { capitalised, count, rate } from "../format.js";
import { addressOf, belongsTo, describeEnd, isImported, isSame, isValid } from "../links.js";
import { keyOf, kindOf, maySeeLinks, nounOf, readLinks, SHOVEL } from "../links.js";
import { stateBadge, toneOf, UPSTREAM, UPSTREAM_SET } from "../links.js";
import { list, table } from "../table.js";
import { badge, button, card, empty, entries, facts, heading, link, muted } from "../widgets.js";
import { name, section, tiles } from "../widgets.js";
import { pauseOrResume, remove, restart, upstreamUris } from "./link-controls.js";
import { addShovel, addUpstream, federate } from "./link-forms.js";
import { backlog, cause, importedNote, lastError, LINK_COLUMNS } from "./link-status.js";

/** @import { LinkKey } from "../links.js" */
/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Link, LinkParameter, Policy } from "../types.js" */

const NOT_ALLOWED = "Only users with the tag monitoring, policymaker or administrator see links.";

/**
 * The definitions that the user may change. A monitor sees links, and none of these.
 * @param {Page} page
 * @param {string} component
 * @returns {Promise<LinkParameter[]>}
 */
const readParameters = async (page, component) =>
  page.may("policymaker") ? page.get(`parameters/${component}`) : [];

/** @param {LinkParameter} parameter */
const isImport = ({ paused, author }) => paused && !author;

/** @param {Link} link */
const words = (link) => [
  ...[link.name, kindOf(link), link.state, link.reason, link.last_error?.text],
  ...[link.source, link.destination].flatMap((end) => [end.uri, end.queue, end.exchange]),
];

/** @type {Column<Link>} */
const ACTIONS = {
  label: "Actions",
  style: "buttons minor",
  cell: (link) => pauseOrResume(keyOf(link), link.state === "paused", "small"),
};

/** @param {Page} page */
export async function linkList(page) {
  if (!maySeeLinks(page)) return [heading("Links"), empty(NOT_ALLOWED)];
  const [links, upstreams, vhosts] = await Promise.all([
    readLinks(page, page.vhost),
    readParameters(page, UPSTREAM),
    page.vhosts(),
  ]);
  const unused = upstreams
    .filter(({ vhost }) => !page.vhost || vhost === page.vhost)
    .filter((upstream) => !links.some((link) => belongsTo(link, upstream)));
  const mayChange = page.may("policymaker");
  const actions = mayChange && [
    button("Add shovel", () => addShovel(page, vhosts), "primary"),
    button("Add upstream", () => addUpstream(page, vhosts), "primary"),
  ];
  const columns = mayChange ? [...LINK_COLUMNS, ACTIONS] : LINK_COLUMNS;
  const about =
    "A shovel moves messages from one place to another. Federation fetches them from an upstream, as a policy says.";
  return [
    heading("Links", actions),
    h("p", { class: "muted" }, about),
    importedNote(links, unused.some(isImport)),
    await list(page, { noun: "links", columns, vhost: ({ vhost }) => vhost, words }, links),
    unused.length > 0 && unusedSection(page, unused, vhosts.length > 1),
  ];
}

/**
 * @param {Page} page
 * @param {LinkParameter[]} upstreams
 * @param {boolean} showsVhost
 */
function unusedSection(page, upstreams, showsVhost) {
  /** @type {Column<LinkParameter>[]} */
  const columns = [
    {
      label: "Name",
      cell: (upstream) => [
        link(addressOf(upstream), upstream.name),
        upstream.paused && [" ", stateBadge("paused")],
        showsVhost && h("div", {}, muted(["in ", name(upstream.vhost)])),
      ],
    },
    {
      label: "Broker",
      style: "prose",
      cell: (upstream) => upstreamUris(upstream).map((uri) => h("div", {}, name(uri))),
    },
    {
      label: "Actions",
      style: "buttons",
      cell: (upstream) => button("Add policy", () => federate(page, upstream), "small"),
    },
  ];
  const about = "No policy applies these to an exchange or a queue yet, so they fetch nothing.";
  return section("Unused upstreams", [
    h("p", { class: "muted" }, about),
    table(columns, upstreams, ""),
  ]);
}

/** @type {import("../routes.js").View} */
export const shovelDetail = (page, vhost, name) => detail(page, { component: SHOVEL, vhost, name });

/** @type {import("../routes.js").View} */
export const upstreamDetail = (page, vhost, name) =>
  detail(page, { component: UPSTREAM, vhost, name });

/** @type {import("../routes.js").View} */
export const setDetail = (page, vhost, name) =>
  detail(page, { component: UPSTREAM_SET, vhost, name });

/**
 * @param {Page} page
 * @param {LinkKey} key
 */
async function detail(page, key) {
  if (!maySeeLinks(page)) return [heading("Links"), empty(NOT_ALLOWED)];
  const [all, parameters] = await Promise.all([
    readLinks(page, key.vhost),
    readParameters(page, key.component),
  ]);
  const links = all.filter((link) => belongsTo(link, key));
  const parameter = parameters.find((one) => isSame(one, key));
  if (!parameter && !links.length) throw new ApiError(404, "There is no such link.");
  const isShovel = key.component === SHOVEL;
  const isPaused = parameter?.paused ?? links[0].state === "paused";
  const actions = parameter && [
    pauseOrResume(key, isPaused, isPaused ? "primary" : undefined),
    !isPaused && links.length > 0 && button("Restart", () => restart(key)),
    button("Delete", () => remove(key), "danger"),
  ];
  const author = parameter?.author ?? links[0]?.author;
  const settings = facts([
    ["Author", author ? name(author) : muted("none until it is resumed")],
    !!parameter && ["Definition", definition(parameter)],
  ]);
  return [
    heading(key.name, actions, [
      `${capitalised(nounOf(key))} in `,
      link(["vhosts", key.vhost]),
      isPaused && [" ", badge("paused", "warn")],
    ]),
    importedNote(links, !!parameter && isImport(parameter)),
    isShovel ? links.map(shovelStatus) : await upstreamStatus(page, key, links, !!parameter),
    section("Settings", card(settings)),
  ];
}

/** @param {LinkParameter} parameter */
const definition = ({ value }) => entries(typeof value === "object" ? value : { value });

/** @param {Link} link */
function shovelStatus(link) {
  const { state, source, destination, vhost, remaining } = link;
  // The note on imports has said it already.
  const isExplained = isImported(link) && isValid(link);
  return [
    !isExplained &&
      h(
        "section",
        { class: `note ${toneOf(state)}`, "aria-label": "State" },
        h("h2", {}, capitalised(state)),
        link.reason !== null && h("p", {}, cause(link)),
      ),
    tiles([
      ["Rate", rate(link.moved_details)],
      ["Backlog", backlog(link)],
      ["In flight", count(link.in_flight)],
      ["Moved", count(link.moved)],
      remaining !== null && ["Left to move", count(remaining)],
    ]),
    section(
      "Route",
      card(
        facts([
          ["From", describeEnd(source, vhost)],
          source.exchange !== null &&
            source.queue !== null && [
              "By way of",
              describeEnd({ ...source, exchange: null, routing_key: null }, vhost),
            ],
          ["To", describeEnd(destination, vhost)],
          ["Last error", lastError(link) ?? muted("none")],
        ]),
      ),
    ),
  ];
}

/**
 * @param {Page} page
 * @param {LinkKey} upstream
 * @param {Link[]} links
 * @param {boolean} mayChange
 */
async function upstreamStatus(page, upstream, links, mayChange) {
  const add = mayChange && button("Add policy", () => federate(page, upstream));
  if (!links.length) return section("Links", empty(await whyUnused(page, upstream)), add);
  const total = (/** @type {(link: Link) => number} */ of) =>
    links.reduce((sum, link) => sum + of(link), 0);
  /** @type {Column<Link>} */
  const resource = {
    label: "Federates",
    sort: "resource",
    key: ({ type, resource }) => [type, resource],
    cell: ({ destination, vhost }) => describeEnd(destination, vhost),
  };
  /** @type {Column<Link>} */
  const source = {
    label: "From",
    style: "minor",
    cell: (one) => describeEnd(one.source, one.vhost),
  };
  const columns = [resource, source, ...LINK_COLUMNS.slice(2)];
  const looped = total((link) => link.looped);
  return [
    tiles([
      [
        "Running",
        `${count(total((link) => Number(link.state === "running")))} of ${count(links.length)}`,
      ],
      ["Rate", rate({ rate: total((link) => link.moved_details.rate) })],
      ["In flight", count(total((link) => link.in_flight))],
      ["Moved", count(total((link) => link.moved))],
      looped > 0 && ["Loops ended", count(looped)],
    ]),
    section("Links", await list(page, { noun: "links", columns, words }, links), add),
  ];
}

/**
 * @param {Page} page
 * @param {LinkKey} upstream
 */
async function whyUnused(page, { component, vhost, name }) {
  /** @type {Policy[]} */
  const policies = await page.get("policies");
  const policy = policies.find((one) => one.vhost === vhost && one.definition[component] === name);
  if (!policy) return "No policy applies it to an exchange or a queue yet, so it fetches nothing.";
  return [
    ["The policy ", link(["policies", vhost, policy.name]), " names it, "],
    "but matches nothing that can be federated, or another policy wins.",
  ];
}
