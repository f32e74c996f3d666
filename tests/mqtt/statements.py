"""The numbered statements of MQTT 3.1.1 and 5.0, and what accounts for each.

A number is written without `MQTT-`, and `3.1.2-4..6` stands for three.
"""

import pytest
from packets import V3_1, V3_1_1, V5


def numbers(text):
    found = set()
    for word in text.split():
        section, _, span = word.partition("-")
        first, _, last = span.partition("..")
        found |= {f"{section}-{it}" for it in range(int(first), int(last or first) + 1)}
    return found


# As in appendix B of each.
ALL = {
    V3_1_1: numbers("""
        1.5.3-1..3  2.2.2-1..2  2.3.1-1..7  3.1.0-1..2  3.1.2-1..24  3.1.3-1..11  3.1.4-1..5
        3.2.0-1  3.2.2-1..6  3.3.1-1..12  3.3.2-1..3  3.3.4-1  3.3.5-1..2  3.6.1-1  3.8.1-1
        3.8.3-1..4  3.8.4-1..6  3.9.3-1..2  3.10.1-1  3.10.3-1..2  3.10.4-1..6  3.12.4-1  3.14.1-1
        3.14.4-1..3  4.1.0-1..2  4.3.1-1  4.3.2-1..2  4.3.3-1..2  4.4.0-1  4.5.0-1..2  4.6.0-1..6
        4.7.1-1..3  4.7.2-1  4.7.3-1..4  4.8.0-1..2  6.0.0-1..4  7.0.0-1..2  7.1.1-1  7.1.2-1
    """),
    V5: numbers("""
        1.5.4-1..3  1.5.5-1  1.5.7-1  2.1.3-1  2.2.1-2..6  2.2.2-1  3.1.0-1..2  3.1.2-1..30
        3.1.3-1..12  3.1.4-1..6  3.2.0-1..2  3.2.2-1..22  3.3.1-1..13  3.3.2-1..20  3.3.4-1..10
        3.4.2-1..3  3.5.2-1..3  3.6.1-1  3.6.2-1..3  3.7.2-1..3  3.8.1-1  3.8.3-1..5  3.8.4-1..8
        3.9.2-1..2  3.9.3-1..2  3.10.1-1  3.10.3-1..2  3.10.4-1..6  3.11.2-1..2  3.11.3-1..2
        3.12.4-1  3.14.0-1  3.14.1-1  3.14.2-1..4  3.14.4-1..3  3.15.1-1  3.15.2-1..3  4.1.0-1..2
        4.2.0-1  4.3.1-1  4.3.2-1..5  4.3.3-1..13  4.4.0-1..2  4.5.0-1..2  4.6.0-1..6  4.7.0-1
        4.7.1-1..2  4.7.2-1  4.7.3-1..4  4.8.2-1..6  4.9.0-1..3  4.12.0-1..7  4.12.1-1..2  4.13.1-1
        4.13.2-1  6.0.0-1..4
    """),
}

# Of those that bind only clients, the ones that a server can enforce are tested too, and not here.
CLIENTS_ONLY = {
    V3_1_1: numbers("""
        2.3.1-2..3  3.1.2-23  3.14.4-1  4.5.0-2  4.6.0-1..4  6.0.0-3  7.1.2-1
    """),
    V5: numbers("""
        3.1.2-20..21  3.1.2-30  3.2.2-4..5  3.2.2-11  3.2.2-14  3.2.2-18  3.2.2-21  3.3.2-10
        3.3.4-7..8  4.5.0-2  4.6.0-1..4  4.12.0-3  4.12.1-1  6.0.0-3
    """),
}

# They bind a server only in a case that does not arise. docs/mqtt-conformance.md says why.
DO_NOT_ARISE = {
    V3_1_1: numbers("7.0.0-1"),
    V5: numbers("3.3.4-5  3.15.2-1..3  4.12.0-2  4.12.0-4..5  4.12.1-2"),
}

# Leveret does otherwise. docs/mqtt-conformance.md says what.
DIFFERENCES = {V3_1_1: set(), V5: numbers("4.3.3-7")}

TESTED = {V3_1_1: set(), V5: set()}


def note_tested(v3, v5):
    """Returns the versions for which statements, or the empty text, are given."""
    TESTED[V3_1_1] |= numbers(v3 or "")
    TESTED[V5] |= numbers(v5 or "")
    return [version for version, text in [(V3_1_1, v3), (V5, v5)] if text is not None]


def covers(v3=None, v5=None, *, v3_1=True):
    """Marks a test with its statements of 3.1.1 and of 5, and runs it with those versions.

    Version 3.1 has no numbers, and is held to those of 3.1.1 unless `v3_1` is false.
    """
    return pytest.mark.versions(*[V3_1] * (v3_1 and v3 is not None), *note_tested(v3, v5))


every_version = covers("", "")
only_leveret = pytest.mark.only_on("leveret")
