// A small shop's topology and traffic, with something to see on every page.

import { odd, path, send } from "./harness.js";

/** The pages that exist in a new broker. */
export const LISTS = [
  ...["", "routes", "incidents", "queues", "exchanges", "bindings", "connections", "channels"],
  ...["consumers", "vhosts", "policies", "users", "permissions", "permissions/topic"],
  ...["definitions", "audit", "vhosts/%2F", "users/guest", "exchanges/%2F/amq.default"],
  ...["tracing", "links"],
];

const HISTORY = { "x-queue-type": "stream", "x-max-age": "7D", "x-message-deduplication": true };

const order = (id) => JSON.stringify({ id, items: [{ sku: "tea-250", count: 2 }], total: 18.5 });

/** Returns the addresses of the pages that it adds, and a function that sends a burst of orders. */
export async function buildShop(broker, { withOddNames }) {
  const shop = await broker.channel({ name: "storefront" });
  await shop.assertExchange("orders", "topic", { alternateExchange: "unrouted" });
  await shop.assertExchange("unrouted", "fanout");
  await shop.assertExchange("failed", "fanout");
  await shop.assertExchange("reminders", "x-delayed-message", {
    arguments: { "x-delayed-type": "direct" },
  });
  for (const [queue, exchange, key, options] of [
    ["shipping", "orders", "*.paid"],
    ["analytics", "orders", "eu.#"],
    ["invoices", "orders", "eu.paid", { deadLetterExchange: "failed" }],
    ["refunds", "orders", "*.refunded", { arguments: { "x-queue-type": "quorum" } }],
    ["invoices.dead", "failed", ""],
    ["orders.unrouted", "unrouted", ""],
    ["emails", "reminders", "email"],
    ["history", "orders", "#.paid", { arguments: HISTORY }],
  ]) {
    await shop.assertQueue(queue, options);
    await shop.bindQueue(queue, exchange, key);
  }
  const policy = {
    pattern: "^analytics",
    "apply-to": "queues",
    definition: { "max-length": 100_000 },
  };
  await broker.api("PUT", "policies/%2F/bounded", policy);
  await broker.api("PUT", "users/billing", { password: "secret", tags: "management" });
  await broker.grant("billing", "/", { configure: "", read: "^invoices" });
  const topics = { exchange: "orders", write: "^eu\\.", read: ".*" };
  await broker.api("PUT", "topic-permissions/%2F/billing", topics);

  let id = 1000;
  const options = { persistent: true, contentType: "application/json", headers: { region: "eu" } };
  const burst = (length, key = "eu.paid") =>
    send(
      shop,
      "orders",
      key,
      Array.from({ length }, () => order(id++)),
      options,
    );
  await broker.api("PUT", "vhosts/%2F", { tracing: true });
  const ids = { messageId: "order-999", correlationId: "basket-17" };
  await send(shop, "orders", "eu.paid", [order(999)], { ...options, ...ids });
  await burst(29);
  for (let i = 0; i < 2; i++) shop.reject(await shop.get("invoices"), false);
  await send(shop, "", "invoices.dead", [
    Buffer.from("89504e470d0a1a0a0000000d4948445200000100", "hex"),
  ]);
  await send(shop, "reminders", "email", ["Your basket misses you."], {
    headers: { "x-delay": 3_600_000 },
  });
  await send(shop, "amq.direct", "sms", ["lost", "lost"]);

  const warehouse = await broker.channel({ name: "warehouse" });
  await warehouse.prefetch(50);
  await warehouse.consume("shipping", (message) => warehouse.ack(message), {
    consumerTag: "packer",
  });
  const billing = await broker.channel({ name: "billing" });
  await billing.prefetch(10);
  await billing.consume("invoices", () => {}, { consumerTag: "invoicer" });
  await billing.consume("history", () => {}, {
    consumerTag: "auditor",
    arguments: { "x-stream-offset": "first" },
  });
  await broker.api("PUT", "queues/%2F/emails/pause");
  await (await broker.channel({ name: "reports" })).checkQueue("reports").catch(() => {});

  const { name } = (await broker.get("connections")).find(
    ({ client_properties }) => client_properties.connection_name === "billing",
  );
  const pages = [
    ...["queues/%2F/invoices", "queues/%2F/invoices.dead/messages", "queues/%2F/refunds/messages"],
    ...["queues/%2F/history", "queues/%2F/history/messages?from=-2", "queues/%2F/emails"],
    ...["queues/%2F/invoices/messages?q=tea&header=region%3Deu", "tracing?id=order-999"],
    ...["exchanges/%2F/orders", "exchanges/%2F/reminders/delayed", "policies/%2F/bounded"],
    ...["routes?exchange=orders&key=eu.paid", "routes?exchange=orders&key=us.new"],
    ...[path("connections", name), path("channels", `${name} (1)`), "users/billing"],
  ];
  if (withOddNames) {
    const vhost = await broker.addVhost(odd("vhost"));
    const [queue, exchange] = ["q".repeat(150), odd("exchange")];
    const channel = await broker.channel({ vhost, name: odd("client") });
    await channel.assertExchange(exchange, "direct");
    await channel.assertQueue(queue, { messageTtl: 3_600_000, deadLetterExchange: exchange });
    await channel.bindQueue(queue, exchange, odd("key"));
    await send(channel, exchange, odd("key"), ["x".repeat(2000)]);
    pages.push(path("queues", vhost, queue), path("queues", vhost, queue, "messages"));
    pages.push(path("exchanges", vhost, exchange), `routes?vhost=${path(vhost)}`);
  }
  return { pages, burst };
}

/** Links the shop to a peer, in every state. Returns the addresses of the pages that show that. */
export async function linkShop(broker, peer) {
  const far = await peer.channel();
  await far.assertExchange("orders", "topic");
  await far.assertQueue("returns");
  await send(far, "", "returns", [1, 2, 3].map(order));
  await send(await broker.channel(), "unrouted", "", [4, 5].map(order));
  const put = (component, name, value) =>
    broker.api("PUT", path("parameters", component, "/", name), { value });
  const shovel = (queue, uri) => ({
    ...{ "src-uri": "amqp://", "src-queue": queue },
    ...{ "dest-uri": uri, "dest-queue": queue },
  });
  await put("shovel", "to-reports", shovel("analytics", peer.uri));
  await put("shovel", odd("stray"), shovel("orders.unrouted", `amqp://nobody:wrong@${peer.host}`));
  await put("federation-upstream", "east", { uri: peer.uri });
  await put("federation-upstream", "west", { uri: [peer.uri, peer.uri], "max-hops": 2 });
  const definition = { "federation-upstream": "east" };
  await broker.api("PUT", "policies/%2F/east", { pattern: "^(orders|shipping)$", definition });
  const value = { ...shovel("refunds", "amqp://"), "src-uri": peer.uri, "src-queue": "returns" };
  await broker.api("POST", "definitions", {
    parameters: [{ component: "shovel", vhost: "/", name: "returns", value }],
  });
  return [
    ...["", "links", "routes", "queues/%2F/orders.unrouted", "exchanges/%2F/orders"],
    ...["to-reports", odd("stray"), "returns"].map((name) => path("links", "/", name, "shovel")),
    ...["links/%2F/east/upstream", "links/%2F/west/upstream"],
  ];
}
