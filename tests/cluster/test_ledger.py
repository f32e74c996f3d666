"""The ledger must find each broken promise in a doctored history."""

import pytest
from ledger import Delivery, Ledger

FIRST, SECOND = Delivery(0, 0), Delivery(1, 0)
AGAIN = Delivery(1, 1, is_redelivered=True, was_acked=True)


def judge(*deliveries: Delivery, may_undo_acks: bool = False) -> list[str]:
    return list(Ledger([0, 0, 0], {0, 1}, {"q": list(deliveries)}).violations(may_undo_acks))


def test_a_crash_may_undo_acks_and_unconfirmed_messages() -> None:
    assert judge(FIRST, SECOND, AGAIN, may_undo_acks=True) == []


@pytest.mark.parametrize(
    ("deliveries", "verdict"),
    [
        ([FIRST], "1 confirmed messages are lost, from 1 on"),
        ([FIRST, SECOND, Delivery(3, 0)], "message 3 was never published with that body"),
        ([FIRST, Delivery(1, 0, is_intact=False)], "message 1 was never published with that body"),
        ([SECOND, FIRST], "message 0 came after message 1"),
        ([SECOND, Delivery(0, 1)], "message 0 came after message 1"),
        ([FIRST, SECOND, Delivery(1, 0, is_redelivered=True)], "message 1 came after message 1"),
        ([FIRST, SECOND, Delivery(1, 1)], "message 1 came again without the redelivered flag"),
        ([FIRST, SECOND, AGAIN], "message 1 came again after its ack"),
    ],
)
def test_a_broken_promise_is_found(deliveries: list[Delivery], verdict: str) -> None:
    assert judge(*deliveries) == [f"q: {verdict}"]
