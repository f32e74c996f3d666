"""No statement of the specifications is left out."""

import importlib
import re
from pathlib import Path

import pytest
from packets import V3_1_1, V5
from statements import ALL, CLIENTS_ONLY, DIFFERENCES, DO_NOT_ARISE, TESTED

HERE = Path(__file__).parent
TABLES = [TESTED, CLIENTS_ONLY, DO_NOT_ARISE, DIFFERENCES]
pytestmark = pytest.mark.versions(V3_1_1, V5)


@pytest.fixture(autouse=True)
def all_tests_are_loaded():
    for path in HERE.glob("test_*.py"):
        importlib.import_module(path.stem)


def test_each_statement_is_accounted_for_once(version):
    assert sorted(it for table in TABLES for it in table[version]) == sorted(ALL[version])


def test_manual_has_the_counts_and_the_exceptions(version):
    manual = (HERE.parents[1] / "docs/mqtt-conformance.md").read_text()
    counts = " | ".join(str(len(table[version])) for table in [ALL, *TABLES])
    assert f"| {counts} |" in manual
    named = set(re.findall(r"\d+\.\d+\.\d+-\d+", manual))
    assert DO_NOT_ARISE[version] | DIFFERENCES[version] <= named
