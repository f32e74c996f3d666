"""Backlogs that are spread over many queues or priorities."""

import math
from functools import partial

from amqp import declaration, message

from .numbered import NUMBER_OFFSET, big_endian, drain, fill, numbered, write_column
from .trial import FULL, Flood, Trial

# So that confirms show progress well within a client's patience.
COPIES_IN_FLIGHT = 1_000_000
COPIES_TO_DRAIN = 300_000


def fanout(queues: int, trial: Trial, messages: int, drains_all: bool = False) -> None:
    """Every queue is counted. Unless `drains_all`, only an even sample of them is drained."""
    names = [f"wide-{it}" for it in range(queues)]
    trial.start()
    publisher = trial.publisher()
    publisher.declare_bound(names, "amq.fanout")
    one = message("", exchange="amq.fanout", size=1024, persistent=True)
    with trial.watch():
        fill(publisher, one, messages, batch=COPIES_IN_FLIGHT // queues)
    trial.note_disk(messages * queues)
    trial.restart()
    client = trial.client()
    if drains_all:
        with trial.watch():
            drain(client, names, messages)
    else:
        trial.check(all(client.depth(it) == messages for it in names), "a queue's count is wrong")
        drain(client, names[:: math.ceil(messages * queues / COPIES_TO_DRAIN)], messages)


def round_robin(trial: Trial, messages: int) -> None:
    shape = f"--queues 10000 --messages {messages}"
    trial.start()
    trial.watch_bench(f"--fill wide {shape} --size 200 --persistent")
    trial.note_disk(messages)
    trial.restart()
    trial.bench(f"--drain wide {shape}")


def priorities(trial: Trial, messages: int) -> None:
    """Each round gives every priority of every queue one message."""
    queues, levels = [f"wide-{it:02}" for it in range(100)], range(255, 0, -1)
    count = len(queues) * len(levels)
    rounds = messages // count
    frames = bytearray().join(
        message(queue, size=200, persistent=True, priority=level)
        for level in levels
        for queue in queues
    )
    trial.start()
    publisher = trial.publisher()
    publisher.send_and_wait(declaration(it, arguments={"x-max-priority": 255}) for it in queues)
    with trial.watch():
        for turn in range(rounds):
            places = range(turn, len(levels) * rounds, rounds)
            numbers = b"".join(big_endian([it]) * len(queues) for it in places)
            write_column(frames, len(frames) // count, NUMBER_OFFSET, numbers)
            publisher.publish(frames, count)
    trial.note_disk(messages)
    trial.restart()
    drain(trial.client(), queues, len(levels) * rounds)


def at_once(queues: int, size: int, is_transaction: bool, trial: Trial, messages: int) -> None:
    """Sends all messages to a fanout in one write."""
    names = [f"wide-{it}" for it in range(queues)]
    one = message("", exchange="amq.fanout", size=size, persistent=True)
    frames = numbered(one, range(messages))
    trial.start()
    client = trial.client() if is_transaction else trial.publisher()
    client.declare_bound(names, "amq.fanout")
    with trial.watch():
        if is_transaction:
            client.call(90, 10, b"")
            client.send(frames)
            client.socket.settimeout(trial.seconds_left())  # A commit shows no progress.
            client.call(90, 20, b"")
        else:
            client.socket.settimeout(trial.seconds_left())  # One confirm may cover them all.
            client.publish(frames, messages)
    trial.note_disk(messages * queues)
    trial.restart()
    drain(trial.client(), names, messages)


FLOODS = [
    Flood("fanout of 300", 10_000, "messages", 64, partial(fanout, 300)),
    Flood("fanout of 3,000", 1_000, "messages", 64, partial(fanout, 3_000)),
    Flood("round robin over 10,000 queues", 2_500_000, "messages", 32, round_robin),
    Flood("100 queues of 255 priorities", 1_275_000, "messages", 32, priorities),
    Flood("transaction to 100 queues", 10_000, "messages", 64, partial(at_once, 100, 1024, True)),
    Flood("one write to 10,000 queues", 500, "messages", 64, partial(at_once, 10_000, 16, False)),
    Flood(
        "big fanout",
        20_000,
        "messages",
        64,
        partial(fanout, 3_000, drains_all=True),
        seconds=3600,
        divisors=(FULL,),
    ),
]
