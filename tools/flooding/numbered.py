"""Messages whose bodies end in their numbers, made and checked in bulk."""

import sys
from array import array
from collections.abc import Iterable

from amqp import Client, subscription

from .outcome import Failure

BATCH_BYTES = 4 << 20
# Counted from the end of a message's frames: four bytes, and then the end of the frame.
NUMBER_OFFSET = -5


def big_endian(numbers: Iterable[int], code: str = "I") -> bytes:
    values = array(code, numbers)
    if sys.byteorder == "little":
        values.byteswap()
    return values.tobytes()


def write_column(frames: bytearray, size: int, offset: int, values: bytes) -> None:
    """`frames` has parts of `size` bytes. Writes one of `values` at `offset` in each."""
    width = len(values) * size // len(frames)
    for index in range(width):
        frames[offset % size + index :: size] = values[index::width]


def numbered(message: bytes, numbers: range | list[int]) -> bytearray:
    frames = bytearray(message) * len(numbers)
    write_column(frames, len(message), NUMBER_OFFSET, big_endian(numbers))
    return frames


def fill(publisher: Client, message: bytes, count: int, batch: int = 100_000) -> None:
    """Waits for the confirms of each batch."""
    step = max(1, min(batch, BATCH_BYTES // len(message)))
    for first in range(0, count, step):
        numbers = range(count)[first : first + step]
        publisher.publish(numbered(message, numbers), len(numbers))


def take_all(client: Client, queue: str, count: int) -> "array[int]":
    """Returns the numbers, in the order of their delivery."""
    if (depth := client.depth(queue)) != count:
        raise Failure(f"the queue {queue!r} has {depth:,} messages, and not {count:,}")
    client.send(subscription(queue, acks=False))
    numbers = array("I", client.read_deliveries(count))
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers


def drain(client: Client, queues: list[str], count: int) -> None:
    """Each queue must hold the numbers below `count`, in order."""
    expected = array("I", range(count))
    for queue in queues:
        if take_all(client, queue, count) != expected:
            raise Failure(f"the messages of the queue {queue!r} are out of order")
