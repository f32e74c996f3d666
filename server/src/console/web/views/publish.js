// The form that publishes a message.

import { exchangeId, path, request } from "../api.js";
import { ask } from "../dialog.js";
import { check, choice, lines, pairs, text } from "../fields.js";
import { exchangeLabel, quoted } from "../widgets.js";

export const HEADERS = /** @type {const} */ ({
  "x-delay": "number",
  "x-deduplication-header": "text",
  "x-cache-ttl": "number",
  "x-stream-filter-value": "text",
});

const PROPERTIES = /** @type {const} */ ({
  content_type: "text",
  content_encoding: "text",
  priority: "number",
  correlation_id: "text",
  reply_to: "text",
  expiration: "text",
  message_id: "text",
  timestamp: "number",
  type: "text",
  app_id: "text",
});

/**
 * @param {string} vhost
 * @param {string} exchange
 * @param {string} [queue] to reach through the default exchange
 */
export function publish(vhost, exchange, queue) {
  const key = text("Routing key");
  const payload = lines("Body");
  const encoding = choice("Written as", ["text", "base64"]);
  const persistent = check("Persistent: survives a restart in a durable queue", true);
  const headers = pairs("Headers", HEADERS);
  const properties = pairs("Properties", PROPERTIES);
  ask({
    title: "Publish a message",
    text: queue
      ? ["To the queue ", quoted(queue), "."]
      : ["To the exchange ", quoted(exchangeLabel(exchange)), "."],
    fields: [!queue && key, payload, encoding, persistent, headers, properties],
    verb: "Publish",
    async run() {
      const isText = encoding.value() === "text";
      const target = path("exchanges", vhost, exchangeId(exchange), "publish");
      const { routed } = await request("POST", target, {
        routing_key: queue ?? key.value(),
        payload: isText ? payload.value() : payload.value().replace(/\s/g, ""),
        payload_encoding: isText ? "string" : "base64",
        properties: {
          delivery_mode: persistent.value() ? 2 : 1,
          ...(Object.keys(headers.value()).length > 0 && { headers: headers.value() }),
          ...properties.value(),
        },
      });
      if (!routed) throw new Error("No queue got the message: no binding matches it.");
      return "The message is published.";
    },
  });
}
