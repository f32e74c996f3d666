"""Deep backlogs of bodies of every size, some beside consumers that never read or never ack."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from amqp import Client, declaration

from .trial import FULL, TENTH, Flood, Trial


@dataclass
class Shape:
    size: int
    messages: int
    queues: int = 1
    producers: int = 1
    consumers: str = ""  # "never read" or "never ack"


SHAPES = {
    "tiny": Shape(16, 20_000_000),
    "tiny, 5,000 queues": Shape(16, 20_000_000, queues=5_000),
    "1 KiB": Shape(1024, 1_000_000),
    "1 KiB, 5,000 queues": Shape(1024, 1_000_000, queues=5_000),
    "1 MB, 1,000 queues": Shape(1_000_000, 2_000, queues=1_000, producers=20),
    "100 MB": Shape(100_000_000, 16, queues=4, producers=4),
    "1 KiB, never read": Shape(1024, 1_000_000, queues=500, consumers="never read"),
    "10 MB, never read": Shape(10_000_000, 150, queues=10, consumers="never read"),
    "tiny, never ack": Shape(16, 20_000_000, queues=4, consumers="never ack"),
    "1 KiB, never ack": Shape(1024, 1_000_000, queues=4, consumers="never ack"),
    "10 MB, never ack": Shape(10_000_000, 150, queues=4, consumers="never ack"),
}


def discard(client: Client) -> None:
    client.socket.settimeout(None)
    with suppress(OSError):
        while client.socket.recv(1 << 20):
            pass


def fill_and_drain(shape: Shape, persistent: bool, trial: Trial, messages: int) -> None:
    trial.start()
    consumers = [trial.client() for _ in range(shape.queues if shape.consumers else 0)]
    queues = [f"bench-deep-{it}" for it in range(len(consumers))]
    trial.client().send_and_wait(map(declaration, queues))
    for queue, client in zip(queues, consumers, strict=True):
        client.consume(queue)
        if shape.consumers == "never ack":
            threading.Thread(target=discard, args=[client], daemon=True).start()
    both = f"--messages {messages} --queues {shape.queues}"
    fill = f"--fill deep {both} --size {shape.size} --producers {min(shape.producers, messages)}"
    trial.watch_bench(fill + " --persistent" * persistent)
    for client in consumers:
        with suppress(OSError):  # The broker may have closed it.
            client.socket.shutdown(socket.SHUT_RDWR)
        client.close()
    trial.wait_for_count("consumers", lambda: trial.api.total("consumers"), 0)
    if persistent:
        trial.note_disk(messages)
        trial.restart()
    trial.watch_bench(f"--drain deep {both}")


def flood(name: str, shape: Shape, persistent: bool, limit_mib: int, divisor: int) -> Flood:
    steps = partial(fill_and_drain, shape, persistent)
    return Flood(name, shape.messages, "messages", limit_mib, steps, 600, (divisor,))


FLOODS = [
    *(
        flood(f"deep {mode}: {name}", shape, mode == "persistent", limit_mib=256, divisor=TENTH)
        for name, shape in SHAPES.items()
        for mode in ("transient", "persistent")
    ),
    flood("big backlog", Shape(16, 100_000_000), persistent=True, limit_mib=64, divisor=FULL),
]
