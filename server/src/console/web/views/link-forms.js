// The forms that add a shovel and an upstream.

import { path, request, send } from "../api.js";
import { ask } from "../dialog.js";
import { check, choice, group, inline, nearest, pairs, showWhile, text } from "../fields.js";
import { addressOf, isSame, nounOf, SHOVEL, UPSTREAM } from "../links.js";
import { go } from "../location.js";
import { addPolicy } from "./policies.js";

/** @import { Field } from "../fields.js" */
/** @import { LinkKey } from "../links.js" */
/** @import { Page } from "../page.js" */
/** @import { Table } from "../types.js" */

const [HERE, ELSEWHERE] = ["this broker", "another broker"];
const OWN_EXCHANGE = "the exchange of each message";

const COMMON_KEYS = /** @type {const} */ ({ "ack-mode": "text", "reconnect-delay": "number" });

const SHOVEL_KEYS = /** @type {const} */ ({
  ...COMMON_KEYS,
  "src-prefetch-count": "number",
  "src-delete-after": "number",
  "src-consumer-args": "JSON",
  "src-queue-args": "JSON",
  "src-predeclared": "JSON",
  "dest-queue-args": "JSON",
  "dest-predeclared": "JSON",
  "dest-publish-properties": "JSON",
  "dest-add-forward-headers": "JSON",
  "dest-add-timestamp-header": "JSON",
});

const UPSTREAM_KEYS = /** @type {const} */ ({
  ...COMMON_KEYS,
  exchange: "text",
  queue: "text",
  "prefetch-count": "number",
  "max-hops": "number",
  expires: "number",
  "message-ttl": "number",
  "queue-type": "text",
  "consumer-tag": "text",
  "trust-user-id": "JSON",
  "resource-cleanup-mode": "text",
});

/**
 * The settings that have no field of their own.
 * @param {Record<string, "text" | "number" | "JSON">} known
 * @returns {{ node: HTMLElement, addTo: (fields: Table) => Table }}
 */
function moreSettings(known) {
  /** @param {string} key */
  function hint(key) {
    const meant = !Object.hasOwn(known, key) && nearest(key, Object.keys(known));
    return meant && `Did you mean “${meant}”?`;
  }
  const { node, value } = pairs("More settings", known, {}, { hint });
  /** @param {Table} fields */
  function addTo(fields) {
    const twice = Object.keys(value()).find((key) => Object.hasOwn(fields, key));
    if (twice) throw new Error(`“${twice}” is set by a field above. Take it out of More settings.`);
    return { ...fields, ...value() };
  }
  return { node, addTo };
}

/**
 * The fields that name a broker. Their value is its URI, or a list of them for several hosts.
 * @param {string[]} vhosts
 * @param {Field<string>} home the vhost of the link itself
 * @param {string} initial HERE or ELSEWHERE
 */
function brokerFields(vhosts, home, initial) {
  const where = choice("Broker", [HERE, ELSEWHERE], initial);
  const localVhost = choice("In the vhost", vhosts, home.value());
  const hosts = text("Host", { required: true, placeholder: "host:port, or several with commas" });
  const vhost = text("Vhost there", { required: true, value: "/" });
  const user = text("User", { required: true });
  const password = text("Password", {
    required: true,
    type: "password",
    autocomplete: "new-password",
  });
  const tls = check("TLS: encrypts, and checks the host's certificate");
  const remote = group("", [hosts, inline([user, password]), tls]);
  showWhile(where, (chosen) => chosen === HERE, [localVhost]);
  showWhile(where, (chosen) => chosen === ELSEWHERE, [vhost, remote]);
  // An end on this broker is in the link's own vhost, until the user chooses another.
  const select = /** @type {HTMLSelectElement} */ (localVhost.node.querySelector("select"));
  const follow = () => (select.value = home.value());
  home.node.addEventListener("change", follow);
  select.addEventListener("change", () => home.node.removeEventListener("change", follow));

  function value() {
    if (where.value() === HERE) return `amqp:///${encodeURIComponent(localVhost.value())}`;
    const names = hosts
      .value()
      .split(/[\s,]+/)
      .filter(Boolean);
    // What was typed may hold a password, so the error does not repeat it.
    if (!names.length || names.some((name) => /[/@?#]/.test(name))) {
      throw new Error(
        "A host is a name or an address, with a port if need be, such as east.example.com:5672. The vhost, the user and the password have fields of their own.",
      );
    }
    const login = [user, password].map((field) => encodeURIComponent(field.value())).join(":");
    const scheme = tls.value() ? "amqps" : "amqp";
    const uris = names.map(
      (name) => `${scheme}://${login}@${name}/${encodeURIComponent(vhost.value())}`,
    );
    return uris.length > 1 ? uris : uris[0];
  }
  return { fields: [inline([where, localVhost, vhost]), remote], value };
}

/**
 * One end of a shovel.
 * @param {"src" | "dest"} side
 * @param {ReturnType<typeof brokerFields>} broker
 * @returns {Field<Table>}
 */
function shovelEnd(side, broker) {
  const isSource = side === "src";
  const kinds = ["a queue", "an exchange", ...(isSource ? [] : [OWN_EXCHANGE])];
  const kind = choice(isSource ? "Take from" : "Send to", kinds);
  const queue = text("Queue", { required: true });
  const exchange = text("Exchange", { required: true });
  const key = isSource
    ? text("Binding key", { placeholder: "such as # for all of a topic" })
    : text("Routing key", { placeholder: "that of each message" });
  showWhile(kind, (chosen) => chosen === "a queue", [queue]);
  showWhile(kind, (chosen) => chosen === "an exchange", [exchange, key]);
  function value() {
    const uri = { [`${side}-uri`]: broker.value() };
    if (kind.value() === OWN_EXCHANGE) return uri;
    if (kind.value() === "a queue") return { ...uri, [`${side}-queue`]: queue.value() };
    const hasKey = isSource || key.value() !== "";
    return {
      ...uri,
      [`${side}-exchange`]: exchange.value(),
      ...(hasKey && { [`${side}-exchange-key`]: key.value() }),
    };
  }
  const { node } = group(isSource ? "From" : "To", [
    ...broker.fields,
    inline([kind, queue, exchange]),
    key,
  ]);
  return { node, value };
}

/**
 * @param {LinkKey} key
 * @param {Table} value
 */
async function putNew(key, value) {
  const { component, vhost, name } = key;
  /** @type {LinkKey[]} */
  const others = await request("GET", path("parameters", component, vhost));
  if (others.some((other) => isSame(other, key))) {
    throw new Error(
      `The ${nounOf(key)} “${name}” exists already in “${vhost}”. Nothing was changed.`,
    );
  }
  await send(
    "PUT",
    path("parameters", component, vhost, name),
    { value },
    { "If-None-Match": "*" },
  );
}

/**
 * @param {Page} page
 * @param {string[]} vhosts
 */
export function addShovel(page, vhosts) {
  const name = text("Name", { required: true });
  const vhost = choice("Vhost", vhosts, page.vhost);
  const source = shovelEnd("src", brokerFields(vhosts, vhost, HERE));
  const destination = shovelEnd("dest", brokerFields(vhosts, vhost, HERE));
  const once = check("Once: moves what waits now, and then deletes itself");
  const more = moreSettings(SHOVEL_KEYS);
  ask({
    title: "Add a shovel",
    text: "It starts taking messages at once, and declares a queue that is missing. A password is never shown again.",
    fields: [inline([name, vhost]), source, destination, once, more],
    verb: "Add shovel",
    async run() {
      const key = { component: SHOVEL, vhost: vhost.value(), name: name.value() };
      const end = once.value() && { "src-delete-after": "queue-length" };
      const value = more.addTo({ ...source.value(), ...destination.value(), ...end });
      await putNew(key, value);
      // One that deletes itself may be gone before its page is drawn.
      if ((value["src-delete-after"] ?? "never") !== "never")
        return "The shovel is added. It leaves the list when it is done.";
      go(addressOf(key));
      return "The shovel is added.";
    },
  });
}

/**
 * @param {Page} page
 * @param {string[]} vhosts
 */
export function addUpstream(page, vhosts) {
  const name = text("Name", { required: true });
  const vhost = choice("Vhost", vhosts, page.vhost);
  const broker = brokerFields(vhosts, vhost, ELSEWHERE);
  const more = moreSettings(UPSTREAM_KEYS);
  const withPolicy = check("Next, add the policy that says which exchanges or queues use it", true);
  ask({
    title: "Add an upstream",
    text: "An upstream is a broker from which exchanges or queues here fetch the messages of those with the same name. A password is never shown again.",
    fields: [inline([name, vhost]), group("From", broker.fields), more, withPolicy],
    verb: "Add upstream",
    async run() {
      const key = { component: UPSTREAM, vhost: vhost.value(), name: name.value() };
      await putNew(key, more.addTo({ uri: broker.value() }));
      // A change of page closes the dialogs that are open, so the next one waits for it.
      if (withPolicy.value())
        addEventListener("hashchange", () => federate(page, key), { once: true });
      go(addressOf(key));
      return "The upstream is added.";
    },
  });
}

/**
 * Opens the form for a policy, filled in to use an upstream.
 * @param {Page} page
 * @param {LinkKey} upstream
 */
export function federate(page, { component, vhost, name }) {
  addPolicy(page, {
    vhost,
    name: `federate-${name}`,
    "apply-to": "exchanges",
    definition: { [component]: name },
    about:
      "The pattern says what fetches from the upstream. An exchange gets copies of messages, and a queue takes them away.",
  });
}
