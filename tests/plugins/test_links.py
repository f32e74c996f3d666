"""Shovels and federation between Leveret and RabbitMQ's plugins, in both directions."""

import pytest
from nodes import PASSWORD, eventually

QUORUM = {"x-queue-type": "quorum"}


def numbers_of(received):
    return [number for _, _, number in received]


def state(site, name="s"):
    return next((it["state"] for it in site.list("shovels") if it["name"] == name), None)


def between(source, target, runner):
    ends = {"src-uri": source, "dest-uri": target}
    return {key: it.local_uri if it is runner else it.uri for key, it in ends.items()}


@pytest.mark.parametrize("pulls", [True, False])
def test_shovel_keeps_order_and_properties(sites, pulls):
    runner, other = sites
    source, target = (other, runner) if pulls else (runner, other)
    source.queue("from")
    source.publish("", "from", range(3000), headers={"a": [1, {"b": "c"}]}, priority=3)
    runner.shovel("s", between(source, target, runner) | {"src-queue": "from", "dest-queue": "to"})
    eventually(lambda: state(runner) == "running")
    received = target.receive("to", range(3000))
    assert numbers_of(received) == list(range(3000))
    assert (received[0][1].headers["a"], received[0][1].priority) == ([1, {"b": "c"}], 3)
    eventually(lambda: source.depth("from") == 0)


def test_both_shovels_write_the_same_headers(ours, theirs):
    found = []
    for runner, other in [(ours, theirs), (theirs, ours)]:
        other.queue("to", bound_to=("amq.topic", "new"))
        runner.queue("from")
        runner.publish("", "from", [1])
        fields = {"src-queue": "from", "dest-exchange": "amq.topic", "dest-exchange-key": "new"}
        fields |= {"dest-add-forward-headers": True, "dest-add-timestamp-header": True}
        fields["dest-publish-properties"] = {"app_id": "app"}
        runner.shovel("s", between(runner, other, runner) | fields)
        [(_, properties, _)] = other.receive("to", [1])
        assert properties.app_id == "app" and PASSWORD not in str(properties.headers)
        found.append((sorted(properties.headers), sorted(properties.headers["x-shovelled"][0])))
    assert found[0] == found[1]


def test_shovel_from_an_exchange_misses_nothing_while_paused_and_cleans_up(ours, theirs):
    fields = {"src-exchange": "amq.topic", "src-exchange-key": "a.*", "dest-queue": "to"}
    ours.shovel("s", between(theirs, ours, ours) | fields)
    eventually(lambda: state(ours) == "running")
    ours.node.api("PUT", f"links/shovel/{ours.vhost}/s/pause")
    theirs.publish("amq.topic", "a.b", range(10))
    ours.node.api("PUT", f"links/shovel/{ours.vhost}/s/resume")
    assert numbers_of(ours.receive("to", range(10))) == list(range(10))
    ours.delete("parameters/shovel", "s")
    eventually(lambda: not theirs.list("queues"))


@pytest.mark.parametrize(("after", "moved"), [("queue-length", 2500), (1200, 1200)])
def test_shovel_deletes_itself(ours, theirs, after, moved):
    theirs.queue("from")
    theirs.publish("", "from", range(2500))
    fields = {"src-queue": "from", "dest-queue": "to", "src-delete-after": after}
    ours.shovel("s", between(theirs, ours, ours) | fields)
    eventually(lambda: not ours.list("parameters/shovel"))
    eventually(lambda: (ours.depth("to"), theirs.depth("from")) == (moved, 2500 - moved))


def test_target_that_refuses_uses_up_no_delivery_limit(ours, theirs):
    theirs.queue("from", QUORUM | {"x-delivery-limit": 0})
    theirs.queue("to", {"x-max-length": 5, "x-overflow": "reject-publish"})
    theirs.publish("", "from", range(50))
    fields = {"src-queue": "from", "dest-exchange": "late", "dest-exchange-key": "k"}
    ours.shovel("s", between(theirs, theirs, ours) | fields)
    link = eventually(lambda: [it for it in ours.list("links") if it["state"] == "down"])[0]
    assert "no exchange 'late'" in link["reason"]
    ours.node.api("PUT", f"links/shovel/{ours.vhost}/s/pause")
    theirs.exchange("late")
    with theirs.channel() as channel:
        channel.queue_bind("to", "late", "k")
    ours.node.api("PUT", f"links/shovel/{ours.vhost}/s/resume")
    eventually(lambda: ours.list("links")[0]["state"] == "blocked")
    assert state(ours) != "running"
    assert sorted(numbers_of(theirs.receive("to", range(50)))) == list(range(50))


def test_stream_is_read_once_across_a_crash(ours, theirs):
    theirs.queue("log", {"x-queue-type": "stream"})
    theirs.publish("", "log", range(100))
    fields = {"src-queue": "log", "src-consumer-args": {"x-stream-offset": "first"}}
    ours.shovel("s", between(theirs, ours, ours) | fields | {"dest-queue": "to"})
    eventually(lambda: ours.list("links")[0]["moved"] == 100)
    ours.node.halt()
    theirs.publish("", "log", range(100, 200))
    ours.node.start()
    assert numbers_of(ours.receive("to", range(200))) == list(range(200))


def test_federated_exchange_follows_its_bindings(sites):
    down, up = sites
    down.exchange("x")
    down.queue("q", bound_to=("x", "a.*"))
    down.federate(up, "^x$", "exchanges")
    eventually(lambda: up.copied_keys("x") == ["a.*"])
    with down.channel() as channel:
        channel.queue_bind("q", "x", "b")
        channel.queue_unbind("q", "x", "a.*")
    eventually(lambda: up.copied_keys("x") == ["b"])
    up.publish("x", "a.b", [1])
    up.publish("x", "b", [2], user_id="link")
    [(method, properties, _)] = down.receive("q", [2])
    [hop] = properties.headers["x-received-from"]
    assert (method.exchange, method.routing_key, properties.user_id) == ("x", "b", None)
    assert sorted(hop) == ["cluster-name", "exchange", "redelivered", "uri", "vhost"]
    assert (hop["uri"], hop["vhost"]) == (f"amqp://127.0.0.1:{up.node.port}/{up.vhost}", up.vhost)
    assert [it["status"] for it in down.list("federation-links")] == ["running"]
    down.delete("policies", "exchanges")
    eventually(lambda: not up.list("queues") and not up.copied_keys("x"))


@pytest.mark.parametrize("max_hops", [1, 2, 5])
def test_ring_gives_each_site_a_message_once(ours, theirs, max_hops):
    ring = [ours, theirs, ours.node.site(f"{ours.vhost}-2"), theirs.node.site(f"{ours.vhost}-3")]
    for site in ring:
        site.exchange("x")
        site.queue("q", bound_to=("x", "#"))
    for up, down in zip(ring, ring[1:] + ring[:1], strict=True):
        down.federate(up, "^x$", "exchanges", {"max-hops": max_hops})
    reach = min(max_hops, len(ring) - 1)
    eventually(lambda: all(len(it.copied_keys("x")) == reach for it in ring))
    for number, site in enumerate(ring):
        site.publish("x", "k", [number])
    eventually(lambda: all(it.depth("q") > reach for it in ring))
    for number, site in enumerate(ring):
        site.publish("x", "k", [10 + number])
    for number, site in enumerate(ring):
        origins = [(number - hops) % len(ring) for hops in range(reach + 1)]
        due = sorted(origins + [10 + it for it in origins])
        assert sorted(numbers_of(site.receive("q", due))) == due
    for site in ring[2:]:
        site.node.api("DELETE", f"vhosts/{site.vhost}")


@pytest.mark.parametrize("arguments", [None, QUORUM])
def test_federated_queue_pulls_for_its_consumers(sites, arguments):
    down, up = sites
    up.queue("q", arguments)
    up.publish("", "q", range(2000))
    down.queue("q", arguments)
    down.federate(up, "^q$", "queues")
    eventually(lambda: [it["status"] for it in down.list("federation-links")] == ["running"])
    assert (up.depth("q"), down.depth("q")) == (2000, 0)
    received = down.receive("q", range(2000))
    assert sorted(numbers_of(received)) == list(range(2000))
    headers = received[0][1].headers
    assert (headers["x-original-routing-key"], headers["x-original-exchange"]) == ("q", "")
    assert sorted(headers["x-received-from"][0]) == ["queue", "redelivered", "uri", "visit-count"]


def test_federated_queue_takes_no_more_than_its_consumer_has_room_for(ours, theirs):
    theirs.queue("q")
    theirs.publish("", "q", range(100))
    ours.queue("q")
    ours.federate(theirs, "^q$", "queues")
    with ours.channel() as channel:
        channel.basic_qos(prefetch_count=7)
        deliveries = channel.consume("q", inactivity_timeout=60)
        tags = [next(deliveries)[0].delivery_tag for _ in range(7)]
        eventually(lambda: ours.list("links")[0]["backlog"] == 93)
        channel.basic_ack(tags[1], multiple=True)
        eventually(lambda: ours.list("links")[0]["backlog"] == 91)
        assert (theirs.depth("q"), ours.depth("q")) == (91, 0)


def test_all_kinds_go_on_through_a_restart_of_either_side(ours, theirs):
    """Leveret is killed, and RabbitMQ is stopped, each with backlogs on their way."""
    flows = []
    for name, runner, other in [("a", ours, theirs), ("b", theirs, ours)]:
        for source, target, queue in [
            (other, runner, f"pull-{name}"),
            (runner, other, f"push-{name}"),
        ]:
            source.queue(queue)
            target.queue(queue)
            fields = {"src-queue": queue, "dest-queue": queue}
            runner.shovel(queue, between(source, target, runner) | fields)
            flows.append((source, "", target, queue))
        for site in runner, other:
            site.exchange(f"x-{name}")
            site.queue(f"queue-{name}")
        runner.queue(f"bound-{name}", bound_to=(f"x-{name}", "#"))
        # Without this, RabbitMQ deletes its queue upstream when it stops.
        keep = {"resource-cleanup-mode": "never"}
        runner.federate(other, f"^x-{name}$", "exchanges", keep)
        runner.federate(other, f"^queue-{name}$", "queues", keep)
        eventually(lambda other=other, name=name: other.copied_keys(f"x-{name}") == ["#"])
        flows += [
            (other, f"x-{name}", runner, f"bound-{name}"),
            (other, "", runner, f"queue-{name}"),
        ]
    for start, node in [(0, ours.node), (10_000, theirs.node)]:
        before, during = range(start, start + 3000), range(start + 3000, start + 3100)
        for source, exchange, _, queue in flows:
            source.publish(exchange, queue, before)
        node.halt()
        for source, exchange, _, queue in flows:
            if source.node is not node:
                source.publish(exchange, queue, during)
        node.start()
        for source, exchange, target, queue in flows:
            if source.node is node:
                source.publish(exchange, queue, during)
            received = numbers_of(target.receive(queue, [*before, *during]))
            assert len(received) <= len(before) + len(during) + 2000, queue


def test_upstream_needs_no_federation_plugin(ours, theirs):
    theirs.node.halt()
    theirs.node.start(["management"])
    try:
        ours.exchange("x")
        ours.queue("q", bound_to=("x", "k"))
        ours.federate(theirs, "^x$", "exchanges")
        [link] = eventually(lambda: [it for it in ours.list("links") if it["state"] == "running"])
        theirs.publish("x", "k", [1])
        assert numbers_of(ours.receive("q", [1])) == [1] and link["last_error"] is None
    finally:
        theirs.node.halt()
        theirs.node.start()
