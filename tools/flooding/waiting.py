"""Messages that wait: in back-off, as held dead letters, or in a delayed exchange."""

import random
import time

from amqp import Table, binding, message, nack_up_to

from .numbered import big_endian, drain, fill, numbered, take_all, write_column
from .threads import page_reads
from .trial import Flood, Trial

HOUR_MS = 3_600_000
PREFETCH = 10_000
MOST_READS_A_MESSAGE = 0.1
WORK, TARGET, LATER = "work", "target", "later"


def nack_all(trial: Trial, messages: int, arguments: Table, requeue: bool, field: str) -> None:
    """Afterwards the queue's `field` in the API counts every message."""
    publisher, consumer = trial.publisher(), trial.client()
    publisher.declare(WORK, arguments=arguments)
    fill(publisher, message(WORK, persistent=True), messages)
    consumer.prefetch(PREFETCH)
    with trial.watch():
        consumer.consume(WORK)
        for tag in range(PREFETCH, messages + 1, PREFETCH):
            consumer.skip_deliveries(PREFETCH)
            consumer.send(nack_up_to(tag, requeue))
        trial.wait_for_count(field, lambda: trial.api.queue(WORK, field), messages)
    trial.wait_for_disk()
    trial.note_disk(messages)


def back_off(trial: Trial, messages: int) -> None:
    trial.start()
    nack_all(trial, messages, {"x-delayed-retry-min": HOUR_MS}, True, "messages_in_back_off")
    trial.restart("--test-controls")
    client = trial.client()
    trial.check(client.depth(WORK) == 0, "the restart ended a back-off")
    trial.api.advance_clock(2 * HOUR_MS)
    trial.wait_for_count("messages are ready", lambda: client.depth(WORK), messages)
    drain(client, [WORK], messages)


def held_dead_letters(trial: Trial, messages: int) -> None:
    arguments = {"x-dead-letter-exchange": "amq.fanout", "x-dead-letter-strategy": "at-least-once"}
    trial.start()
    nack_all(trial, messages, arguments, False, "messages_dlx")
    trial.restart()
    client = trial.client()
    client.declare_bound([TARGET], "amq.fanout")
    trial.wait_for_count("dead letters arrived", lambda: client.depth(TARGET), messages)
    # Held dead letters are tried in turn, so they have no order.
    numbers = set(take_all(client, TARGET, messages))
    trial.check(len(numbers) == messages, "some dead letters came twice")


def declare_delayed(trial: Trial, queue: str, arguments: Table | None = None) -> None:
    client = trial.client()
    client.declare_exchange(LATER, "x-delayed-message", {"x-delayed-type": "fanout"})
    client.declare(queue, arguments=arguments)
    client.send_and_wait([binding(queue, LATER)])


def scattered_delays(trial: Trial, messages: int) -> None:
    """The delays are of one to two hours. A message's number is the rank of its delay."""
    ranks = list(range(messages))
    random.Random(0).shuffle(ranks)
    one = message("", exchange=LATER, size=100, persistent=True, headers={"x-delay": HOUR_MS})
    frames = numbered(one, ranks)
    delays = big_endian((HOUR_MS + it * HOUR_MS // messages for it in ranks), "Q")
    write_column(frames, len(one), one.index(HOUR_MS.to_bytes(8)), delays)
    trial.start()
    declare_delayed(trial, TARGET)
    with trial.watch():
        start = time.monotonic()
        trial.publisher().publish(frames, messages)
        publishing_ms = 1e3 * (time.monotonic() - start)
    trial.note_disk(messages)

    trial.restart("--test-controls")
    client, pid = trial.client(), trial.broker.process.pid
    with trial.watch():
        before = page_reads(pid)
        for step_ms in [HOUR_MS] + [HOUR_MS // 60] * 61:
            trial.api.advance_clock(step_ms)
        trial.wait_for_count("messages were released", lambda: client.depth(TARGET), messages)
        reads = (page_reads(pid) - before) / messages
    trial.outcome.notes.append(f"{reads:.2g} page reads a message")
    trial.check(reads <= MOST_READS_A_MESSAGE, "page reads")
    numbers = take_all(client, TARGET, messages)
    trial.check(len(set(numbers)) == messages, "some messages came twice")
    # Each delay counts from its own publish, so close ranks may swap.
    slack = 1 + (publishing_ms + 10) * messages / HOUR_MS
    displacement = max(map(abs, map(int.__sub__, numbers, range(messages))))
    trial.check(displacement <= slack, "released out of order")


def large_dead_letters(trial: Trial, megabytes: int) -> None:
    """Each body is delayed, expires and is dead-lettered, and a kill follows at once."""
    one = message(
        "", exchange=LATER, size=megabytes * 10**6, persistent=True, headers={"x-delay": 1}
    )
    trial.start()
    declare_delayed(trial, WORK, {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.fanout"})
    trial.client().declare_bound([TARGET], "amq.fanout")
    rounds = 3
    for number in range(rounds):
        publisher = trial.publisher()
        with trial.watch():
            publisher.publish(numbered(one, [number]), 1)
            trial.wait_for_count("arrived", lambda: trial.client().depth(TARGET), number + 1)
            trial.wait_for_disk()
        trial.restart()
    drain(trial.client(), [TARGET], rounds)


FLOODS = [
    Flood("back-off", 3_000_000, "messages", 32, back_off),
    Flood("held dead letters", 3_000_000, "messages", 32, held_dead_letters),
    Flood("scattered delays", 1_000_000, "messages", 32, scattered_delays),
    Flood("delayed and dead-lettered bodies", 60, "MB", 128, large_dead_letters),
]
