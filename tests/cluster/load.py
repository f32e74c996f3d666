"""Publishers and consumers on every node, which go to the next node when theirs fails them."""

import itertools
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from ledger import Delivery, Ledger, body_of

import amqp
from amqp import Client, UnexpectedReply
from clustering.nodes import PATIENCE_S, Cluster, Node, wait_for

BATCH, PREFETCH = 10, 100
# This paces the load, so that two cores can carry it beside debug builds of the nodes.
PAUSE_S = 0.02
# It stands for the heartbeats by which a client notices a silent node.
TIMEOUT_S = 2
QOS = amqp.method(60, 10, struct.pack(">IHB", 0, PREFETCH, False))
QOS_OK = struct.pack(">HH", 60, 11)


def publish_frames(exchange: str, body: bytes) -> bytes:
    method = amqp.method(60, 40, b"\0\0" + amqp.short(exchange) + b"\0\0")
    persistent = struct.pack(">HHQHB", 60, 0, len(body), 0x1000, 2)
    return method + amqp.frame(2, 1, persistent) + amqp.frame(3, 1, body)


class Consumer:
    """Acks have no reply, so each is followed by a `basic.qos`, whose reply shows it was taken."""

    def __init__(self, queue: str, ledger: Ledger) -> None:
        self.queue = queue
        self.deliveries = ledger.deliveries[queue] = []
        self.acked: set[int] = set()

    def consume(self, client: Client, connection: int, goes_on: Callable[[], bool]) -> None:
        client.prefetch(PREFETCH)
        client.send(amqp.subscription(self.queue))
        unacked: list[int] = []
        acking: deque[list[int]] = deque()
        while goes_on():
            method = client.read_frame()
            if method[:4] == QOS_OK:
                self.acked.update(acking.popleft())
                continue
            assert method[:4] == amqp.DELIVER, f"the method {method[:4].hex()} is not a delivery"
            tag, is_redelivered = struct.unpack_from(">Q?", method, 5 + method[4])
            client.read_frame()
            body = client.read_frame()
            number = int.from_bytes(body[:8])
            facts = body == body_of(number), is_redelivered, number in self.acked
            self.deliveries.append(Delivery(number, connection, *facts))
            unacked.append(number)
            if len(unacked) == BATCH:
                client.send(amqp.ack_up_to(tag) + QOS)
                acking.append(unacked)
                unacked = []

    def drain(self, node: Node) -> None:
        with closing(Client(node.address, timeout=PATIENCE_S)) as client:
            count = len(self.deliveries) + client.depth(self.queue)
            self.consume(client, 0, lambda: len(self.deliveries) < count)


class Stream:
    """One publisher, whose messages go to two queues.

    One is consumed all along. The other is read only at the end, since a delivery does not wait
    for the commit, and so cannot show that a confirmed message was kept.
    """

    def __init__(self, home: Node, queue_type: str) -> None:
        self.home, self.exchange = home, f"from-{home}"
        self.ledger = Ledger()
        self.live, self.kept = (Consumer(f"{home}-{it}", self.ledger) for it in ("live", "kept"))
        self.last_confirmed = -1
        # With one active consumer, a connection that was given up cannot disturb the order.
        arguments: amqp.Table = {"x-queue-type": queue_type, "x-single-active-consumer": True}
        with closing(Client(home.address, timeout=PATIENCE_S)) as client:
            client.declare_exchange(self.exchange, "fanout")
            for queue in self.ledger.deliveries:
                client.declare(queue, arguments=arguments)
                names = amqp.short(queue) + amqp.short(self.exchange) + amqp.short("")
                client.call(50, 20, b"\0\0" + names + b"\0" + amqp.NO_TABLE)

    def publish(self, client: Client, connection: int, goes_on: Callable[[], bool]) -> None:
        client.select_confirms()
        first = len(self.ledger.published)
        while goes_on():
            numbers = range(len(self.ledger.published), len(self.ledger.published) + BATCH)
            self.ledger.published += [connection] * BATCH
            client.send(b"".join(publish_frames(self.exchange, body_of(it)) for it in numbers))
            while not self.ledger.confirmed.issuperset(numbers):
                tag, is_multiple = struct.unpack(">Q?", client.expect(amqp.ACK))
                end = first + tag
                self.ledger.confirmed.update(range(numbers[0] if is_multiple else end - 1, end))
            self.last_confirmed = numbers[-1]
            time.sleep(PAUSE_S)


class Load:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        types = itertools.cycle(["classic", "quorum"])
        self.streams = [Stream(*it) for it in zip(cluster.members, types, strict=False)]
        self.is_done = threading.Event()
        self.homecomings = 0

    def keep_up(self, home: Node, work: Callable[[Client, int, Callable[[], bool]], None]) -> None:
        """Runs `work` on one connection after another, at home first and then at each next node."""
        connections = itertools.count()
        while not self.is_done.is_set():
            homecomings = self.homecomings

            def goes_on(homecomings: int = homecomings) -> bool:
                return homecomings == self.homecomings and not self.is_done.is_set()

            for node in itertools.cycle([home, *self.cluster.others(home)]):
                with (
                    suppress(OSError, UnexpectedReply),
                    closing(Client(node.address, timeout=TIMEOUT_S)) as client,
                ):
                    work(client, next(connections), goes_on)
                if self.is_done.wait(PAUSE_S) or not goes_on():
                    break

    def wait_for_confirms(self) -> None:
        """Until each publisher has a confirm for a message that it has not sent yet."""
        marks = [(it, len(it.ledger.published)) for it in self.streams]
        wait_for("confirms", lambda: all(it.last_confirmed >= mark for it, mark in marks))

    def spread(self) -> None:
        """Sends the clients home, so that each node has some, and waits until messages flow."""
        self.homecomings += 1
        marks = [(it.live.deliveries, len(it.ledger.published) + BATCH) for it in self.streams]
        self.wait_for_confirms()
        wait_for("deliveries", lambda: all(it and it[-1].number >= mark for it, mark in marks))


@contextmanager
def under_load(cluster: Cluster, *, may_undo_acks: bool = True) -> Iterator[Load]:
    """At the end of the block all members must be back, and the ledgers are judged."""
    load = Load(cluster)
    with ThreadPoolExecutor(2 * len(load.streams)) as pool:
        clients = [
            pool.submit(load.keep_up, stream.home, work)
            for stream in load.streams
            for work in (stream.publish, stream.live.consume)
        ]
        try:
            load.spread()
            yield load
            cluster.settle()
            # The consumers may stop short of what is confirmed from here on.
            confirmed = [it.ledger.confirmed.copy() for it in load.streams]
            load.spread()
        finally:
            load.is_done.set()
            for client in clients:
                client.result()
    for stream, numbers in zip(load.streams, confirmed, strict=True):
        stream.kept.drain(cluster.settle())
        stream.ledger.confirmed = numbers
        violations = list(stream.ledger.violations(may_undo_acks))
        assert not violations, "\n".join(violations[:20])
