"""What `tools/compare-api` takes for a difference, and its list of the deliberate ones."""

import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from api_comparison import deliberate, shape
from api_comparison.target import Reply


def differences(reference: object, other: object, status: int = 200) -> list[str]:
    replies = Reply(200, {}, reference), Reply(status, {}, other)
    return sorted(shape.differences(*replies, ("rabbit@a", "leveret@a")))


class Comparison(unittest.TestCase):
    def test_each_deliberate_difference_has_its_row_and_no_row_lacks_one(self) -> None:
        self.assertEqual(list(deliberate.DELIBERATE), deliberate.subjects_on_page())

    def test_status_keys_types_and_exact_values_are_compared(self) -> None:
        self.assertEqual(differences({}, {}, 404), ["status 200, here 404"])
        self.assertEqual(
            differences(
                [{"a": {"b": 1}, "n": 1, "durable": True}], [{"c": 1, "n": None, "durable": False}]
            ),
            [
                "added [].c",
                "missing [].a",
                "type of [].n integer, here null",
                "value of [].durable true, here false",
            ],
        )

    def test_counts_and_the_name_of_the_node_may_differ(self) -> None:
        self.assertEqual(differences({"rabbit@a": 1, "rate": 0.5}, {"leveret@a": 2, "rate": 0}), [])

    def test_the_list_excuses_no_more_than_it_says(self) -> None:
        for finding in [
            "GET overview []: missing .erlang_version",
            "GET consumers []: type of [].consumer_timeout integer, here null",
            "PUT queues/:vhost/:queue [type='']: status 201, here 400",
            "GET users [as management]: status 401, here 200",
            "GET nodes/:node/memory []: status 200, here 404",
        ]:
            self.assertIsNone(deliberate.subject_of(finding), finding)
