from collections.abc import Iterator

import pytest

from leveret import Broker


@pytest.fixture
def broker() -> Iterator[Broker]:
    """A new broker for each test: that takes milliseconds."""
    with Broker("--in-memory") as started:
        yield started
