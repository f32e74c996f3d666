"""What one publisher and the consumers of its queues saw, and the promises that this must keep."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field


def body_of(number: int) -> bytes:
    size = 100_000 if number % 200 == 199 else 100 + number % 900
    return number.to_bytes(8) + hashlib.shake_128(number.to_bytes(8)).digest(size)


@dataclass
class Delivery:
    number: int
    # The consumer's connections are numbered, as are the publisher's.
    connection: int
    is_intact: bool = True
    is_redelivered: bool = False
    # Whether the broker had by then answered a method that was sent after this message's ack.
    was_acked: bool = False


@dataclass
class Ledger:
    """No message is published twice. One without a confirm may be delivered or not."""

    # The connection that carried each message, by its number.
    published: list[int] = field(default_factory=list)
    confirmed: set[int] = field(default_factory=set)
    deliveries: dict[str, list[Delivery]] = field(default_factory=dict)

    def missing(self, queue: str) -> set[int]:
        return self.confirmed - {it.number for it in self.deliveries[queue]}

    def violations(self, may_undo_acks: bool) -> Iterator[str]:
        for queue, deliveries in self.deliveries.items():
            if lost := self.missing(queue):
                yield f"{queue}: {len(lost)} confirmed messages are lost, from {min(lost)} on"
            for number, fault in self._faults(deliveries, may_undo_acks):
                yield f"{queue}: message {number} {fault}"

    def _faults(self, deliveries: list[Delivery], may_undo_acks: bool) -> Iterator[tuple[int, str]]:
        seen: set[int] = set()
        # Order holds among the messages of one publishing connection: on each of the consumer's
        # connections, and across those for first deliveries, which have None here.
        latest: dict[tuple[int, int | None], int] = {}
        for delivery in deliveries:
            number = delivery.number
            if number >= len(self.published) or not delivery.is_intact:
                yield number, "was never published with that body"
                continue
            if number in seen and not delivery.is_redelivered:
                yield number, "came again without the redelivered flag"
            if delivery.was_acked and not may_undo_acks:
                yield number, "came again after its ack"
            keys: list[tuple[int, int | None]] = [(self.published[number], delivery.connection)]
            if number not in seen:
                keys.append((self.published[number], None))
            if (ahead := max(latest.get(it, -1) for it in keys)) >= number:
                yield number, f"came after message {ahead}"
            latest.update(dict.fromkeys(keys, number))
            seen.add(number)
