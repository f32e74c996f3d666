// The members of a cluster, as the node that serves this page sees them.

import { ApiError, path, request } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { text } from "../fields.js";
import { count, plural } from "../format.js";
import { table } from "../table.js";
import { badge, button, code, empty, heading, muted, name, quoted } from "../widgets.js";
import { section, tiles } from "../widgets.js";
import { closing } from "./closing.js";

/** @import { Effect } from "../dialog.js" */
/** @import { Page } from "../page.js" */
/** @import { Column } from "../table.js" */
/** @import { Cluster, Member, Queue } from "../types.js" */

const ROLES = { leader: "Leader", follower: "Follower", learner: "Learner" };
const NO_MARGIN = "If one more voter goes down, the cluster stops serving.";

/** @param {Member} member */
const votes = ({ role }) => role !== "learner";

/** @param {Member} member */
function state({ up, caught_up }) {
  if (!up) return badge("Down", "bad");
  return caught_up ? badge("Caught up", "good") : badge("Behind", "warn");
}

/** @param {Page} page */
export async function clusterPage(page) {
  /** @type {Cluster | undefined} */
  const cluster = await page.get("cluster").catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 404) throw error;
  });
  if (!cluster) {
    const how = [
      "To make one, restart it with ",
      code("--cluster-peers"),
      " beside two new nodes.",
    ];
    return [heading("Cluster"), empty(["This broker is not in a cluster. ", how])];
  }
  const voters = cluster.members.filter(votes);
  const up = voters.filter(({ up }) => up).length;
  const mayChange = page.may("administrator") && !cluster.unavailable;
  return [
    heading("Cluster", mayChange && button("Add member", add, "primary")),
    warning(cluster, up, voters.length),
    tiles([
      ["Leader", cluster.leader ? name(cluster.leader) : muted("none")],
      ["Voters up", `${up} of ${voters.length}`],
      ["Term", count(cluster.term)],
    ]),
    section(
      "Members",
      table(columns(cluster, mayChange), cluster.members, "This node has not joined yet."),
    ),
  ];
}

/**
 * @param {Cluster} cluster
 * @param {number} up
 * @param {number} voters
 */
function warning({ unavailable }, up, voters) {
  if (unavailable) {
    const title = h("strong", {}, "This node serves nobody: ");
    return h("p", { class: "note bad", role: "alert" }, title, `${unavailable}.`);
  }
  // A leader takes a moment to step down.
  if (2 * up <= voters) return h("p", { class: "note bad" }, "No majority of the voters is up.");
  return 2 * (up - 1) <= voters && h("p", { class: "note warn" }, NO_MARGIN);
}

/**
 * @param {Cluster} cluster
 * @param {boolean} mayChange
 * @returns {Column<Member>[]}
 */
function columns(cluster, mayChange) {
  /** @type {Column<Member>} */
  const actions = {
    label: "Actions",
    style: "buttons",
    cell: (member) =>
      member.role !== "leader" && [
        votes(member) && member.caught_up && button("Hand over", () => handOver(member), "small"),
        button("Remove", () => remove(member), "small danger"),
      ],
  };
  return [
    {
      label: "Name",
      key: (member) => member.name,
      cell: (member) => [
        [name(member.name), member.name === cluster.name && muted(" (this node)")],
        h("div", { class: "aside" }, ROLES[member.role]),
      ],
    },
    { label: "Role", style: "minor", cell: ({ role }) => ROLES[role] },
    { label: "State", cell: state },
    {
      label: "Lag, in entries",
      style: "number minor",
      cell: ({ lag_entries: lag }) => (lag === null ? muted("unknown") : count(lag)),
    },
    ...(mayChange ? [actions] : []),
  ];
}

/** The broker does not count the transient messages of a durable queue. */
async function restart() {
  /** @type {[Effect, Queue[]]} */
  const [{ messages, sentences }, queues] = await Promise.all([
    closing(() => true),
    request("GET", "queues?columns=durable,exclusive,messages"),
  ]);
  const transient = queues.filter(({ durable, exclusive }) => !durable && !exclusive);
  const lost = transient.reduce((total, queue) => total + queue.messages, 0);
  const sentence = `${plural(transient.length, "transient queue")} would go, with ${plural(lost, "message")}.`;
  return { messages: messages + lost, sentences: [...sentences, transient.length > 0 && sentence] };
}

/** @param {string} name */
async function removal(name) {
  /** @type {Cluster} */
  const { members } = await request("GET", "cluster");
  const voters = members.filter((member) => votes(member) && member.name !== name);
  const up = voters.filter(({ up }) => up).length;
  const isFragile = 2 * (up - 1) <= voters.length;
  const left = `That leaves ${plural(voters.length, "voter")}, with ${up} up.`;
  return { messages: 0, warns: isFragile, sentences: [left, isFragile && NO_MARGIN] };
}

/** @param {Member} member */
function handOver({ name }) {
  ask({
    title: "Hand over the lead?",
    text: [
      [quoted(name), " becomes the leader. To clients this is a restart: all connections close, "],
      "and transient messages and exclusive queues are lost.",
    ],
    loss: restart,
    verb: "Hand over",
    destroys: true,
    async run() {
      await request("POST", "cluster/handover", { to: name });
      return `${name} leads now.`;
    },
  });
}

function add() {
  const member = text("Name", { required: true });
  ask({
    title: "Add a member",
    text: [
      ["Then start the new node with this ", code("--node-name"), " and the cluster's secret. "],
      "It copies the data as a learner, and votes once it has caught up.",
    ],
    fields: [member],
    verb: "Add member",
    async run() {
      await request("PUT", path("cluster", "members", member.value()));
      return "The member is added.";
    },
  });
}

/** @param {Member} member */
function remove({ name }) {
  ask({
    title: "Remove this member?",
    text: [
      [quoted(name), " no longer votes or gets a copy of the data. "],
      "A node that has only lost its disk need not be removed, since it joins again by itself.",
    ],
    loss: () => removal(name),
    verb: "Remove",
    destroys: true,
    async run() {
      await request("DELETE", path("cluster", "members", name));
      return "The member is removed.";
    },
  });
}
