"""What well-known frameworks ask of a broker, as read in their source.

They need .NET or a recent Java, so their requests are made here one by one. Times are shortened.
"""

from harness import Channel, Field, Scenario, Table

_REPLY_TO = "amq.rabbitmq.reply-to"
_QUORUM = {"x-queue-type": "quorum"}


def _endpoint(ch: Channel, name: str, args: Table | None = None, temporary: bool = False) -> None:
    """A queue behind a fanout exchange of the same name, as MassTransit and NServiceBus make."""
    flags = {"durable": not temporary, "auto_delete": temporary}
    ch.exchange(name, "fanout", **flags)
    ch.queue(name, args, **flags)
    ch.bind(name, name)


def masstransit_publishes_to_base_types_once(ch: Channel) -> None:
    _endpoint(ch, "billing", {"x-queue-mode": "default", "x-consumer-timeout": Field("l", 60_000)})
    for kind in ("Shop:Paid", "Shop:IEvent"):
        ch.exchange(kind, "fanout", durable=True)
        ch.bind_exchange("billing", kind)
    ch.bind_exchange("Shop:IEvent", "Shop:Paid")
    ch.call("confirm.select")
    ch.qos(16)
    ch.consume("billing", "", {"x-priority": 0})
    ch.publish("Shop:Paid", delivery_mode=2, headers={"publishId": "1"}, priority=0)
    ch.confirms(1)
    ch.deliveries(1)
    ch.nack(1, requeue=True)
    ch.deliveries(1)


def masstransit_quorum_endpoint(ch: Channel) -> None:
    args = {**_QUORUM, "x-quorum-initial-group-size": 3, "x-single-active-consumer": True}
    _endpoint(ch, "orders", args)
    ch.queue("orders", passive=True)
    ch.purge("orders")
    ch.consume("orders")
    ch.publish("orders", expiration="60000", delivery_mode=2)
    ch.deliveries(1)


def masstransit_temporary_bus_endpoint(ch: Channel) -> None:
    _endpoint(ch, "bus", {"x-expires": Field("l", 60_000)}, temporary=True)
    ch.consume("bus")
    ch.cancel()
    ch.queue_gone("bus")
    ch.exchange_gone("bus")


def masstransit_ttl_from_the_host_address_is_text(ch: Channel) -> None:
    ch.queue("q", {"x-message-ttl": "60000"})


def masstransit_request_with_direct_reply_to(t: Scenario, ch: Channel) -> None:
    server = t.other()
    _endpoint(server, "service")
    ch.call("confirm.select")
    ch.qos(16)
    ch.consume(_REPLY_TO, "", no_ack=True)
    ch.publish("service", reply_to=_REPLY_TO, expiration="30000", mandatory=True)
    ch.confirms(1)
    address = server.messages("service")[0].properties["reply_to"]
    server.publish("", address, "response", delivery_mode=2, expiration="29000")
    ch.deliveries(1)


def nservicebus_delays_through_levels_of_quorum_queues(ch: Channel) -> None:
    """Each bit of the key says whether the message waits at a level or passes it."""
    levels = ["level-2", "level-1", "level-0", "delivery"]
    for level in levels:
        ch.exchange(level, "topic", durable=True)
    for index, level in enumerate(levels[:-1]):
        args = {
            **_QUORUM,
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
            "x-message-ttl": Field("l", 40 >> index),
            "x-dead-letter-exchange": ch.name(levels[index + 1]),
        }
        ch.queue(level, args, durable=True)
        ch.bind(level, level, "*." * index + "1.#")
        ch.bind_exchange(levels[index + 1], level, "*." * index + "0.#")
    _endpoint(ch, "sales", _QUORUM)
    ch.bind_exchange("sales", "delivery", "#.sales")
    ch.call("confirm.select")
    ch.publish("level-2", "1.0.1.sales", mandatory=True, delivery_mode=2)
    ch.confirms(1)
    headers = ch.messages("sales")[0].properties["headers"]
    # For a delayed retry it strips these and leaves the x-last-death ones.
    kept = {k: v for k, v in headers.items() if not k.startswith(("x-death", "x-first-death"))}
    ch.publish("level-2", "1.1.1.sales", mandatory=True, delivery_mode=2, headers=kept)
    ch.confirms(1)
    ch.messages("sales")


def nservicebus_longest_delay_level(ch: Channel) -> None:
    ch.queue("level-27", {**_QUORUM, "x-message-ttl": Field("l", 2**27 * 1000)}, durable=True)


def nservicebus_counts_attempts_by_delivery_count(ch: Channel) -> None:
    _endpoint(ch, "sales", _QUORUM)
    ch.qos(3)
    ch.consume("sales", "sales-host")
    ch.publish("sales", mandatory=True, delivery_mode=2)
    for tag in (1, 2, 3):
        ch.deliveries(1)
        ch.reject(tag, requeue=tag < 3)
    ch.depth("sales", 0)


def spring_probes_for_direct_reply_to_and_its_queues(ch: Channel) -> None:
    """It tells these exceptions apart by code, class and method."""
    ch.queue(_REPLY_TO, passive=True)
    ch.consume(_REPLY_TO, "replies", no_ack=True, no_local=True, exclusive=True)
    ch.cancel("replies")
    ch.queue("missing", passive=True)
    ch.queue("q", {"x-max-length": Field("l", 5)}, durable=True)
    ch.queue("q", {"x-max-length": 6}, durable=True)


def spring_anonymous_queue_with_an_exclusive_consumer(t: Scenario, ch: Channel) -> None:
    args = {"x-queue-leader-locator": "client-local"}
    ch.queue("spring.gen-a", args, exclusive=True, auto_delete=True)
    ch.consume("spring.gen-a", exclusive=True)
    t.channel().consume("spring.gen-a", "second")


def spring_transacted_listener_rolls_back(ch: Channel) -> None:
    ch.queue("q", durable=True)
    ch.queue("replies", durable=True)
    ch.put("q", "m1", "m2")
    ch.call("tx.select")
    ch.qos(250)
    ch.consume("q")
    ch.received(2)
    ch.put("replies", "undone")
    ch.call("tx.rollback")
    ch.nack(2, multiple=True, requeue=True)
    ch.call("tx.commit")
    ch.received(2)
    ch.put("replies", "done")
    ch.ack(4, multiple=True)
    ch.call("tx.commit")
    ch.cancel()
    ch.call("basic.recover", requeue=True)
    ch.holds("q")
    ch.holds("replies")


def spring_matches_returns_to_confirms_by_a_header(ch: Channel) -> None:
    ch.call("confirm.select")
    headers = {"spring_returned_message_correlation": "7", "__TypeId__": "shop.Order"}
    ch.put("missing", "m", mandatory=True, headers=headers, delivery_mode=2, priority=0)
    ch.confirms(1)
    ch.returns(1)
    ch.order("basic.return", "basic.ack")


def spring_retries_through_a_wait_queue(ch: Channel) -> None:
    """Its error handler reads the count in x-death."""
    for queue, target, args in (("q", "wait", {}), ("wait", "q", {"x-message-ttl": 10})):
        route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": ch.name(target)}
        ch.queue(queue, {**route, **args}, durable=True)
    ch.put("q", "m", headers={"retry_count": Field("l", 1)})
    for _ in range(2):
        ch.nack(ch.take("q"), multiple=True)
    ch.messages("q")


def easynetq_schedules_by_ttl_and_the_original_key(ch: Channel) -> None:
    for exchange in ("Shop.Order, Shop", "Shop.Order, Shop_00_00_00_01"):
        ch.exchange(exchange, "topic", durable=True)
    ch.queue("Shop.Order, Shop_billing", {"x-queue-master-locator": "min-masters"}, durable=True)
    ch.bind("Shop.Order, Shop_billing", "Shop.Order, Shop", "#")
    args = {"x-message-ttl": 10, "x-dead-letter-exchange": ch.name("Shop.Order, Shop")}
    ch.queue("future", args, durable=True)
    ch.bind("future", "Shop.Order, Shop_00_00_00_01", "eu.paid")
    ch.publish("Shop.Order, Shop_00_00_00_01", "eu.paid", type="Shop.Order, Shop", priority=0)
    ch.messages("Shop.Order, Shop_billing")


def dotnet_client_tracks_confirms_by_a_header(ch: Channel) -> None:
    ch.queue("q")
    ch.call("confirm.select")
    for number, queue in enumerate(("q", "missing"), start=1):
        ch.put(queue, "m", mandatory=True, headers={"x-dotnet-pub-seq-no": Field("l", number)})
    ch.confirms(2)
    ch.returns(1)
    ch.messages("q")


def dotnet_client_recovers_its_topology(t: Scenario, ch: Channel) -> None:
    """A server-named queue is declared anew, and its consumer keeps the tag that it was given."""
    ch.exchange("events", "fanout")
    old = t.other()
    queue = old.queue("", exclusive=True, auto_delete=True)
    old.bind(queue, "events")
    tag = old.consume(queue, "")
    old.connection.drop()
    ch.exchange("events", "fanout")
    queue = ch.queue("", exclusive=True, auto_delete=True)
    ch.bind(queue, "events")
    ch.consume(queue, tag)
    ch.publish("events")
    ch.deliveries(1)
