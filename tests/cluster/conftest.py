import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import pytest

from clustering.nodes import Cluster, new_cluster

MakeCluster: TypeAlias = Callable[..., Cluster]


@pytest.fixture
def program() -> Path:
    return Path(os.environ["LEVERET"]).resolve()


@pytest.fixture
def make_cluster(program: Path) -> Iterator[MakeCluster]:
    """Gives clusters whose nodes do not run yet. The test fails if one of them panics."""
    with ExitStack() as stack:

        def check_logs(cluster: Cluster) -> None:
            nodes = cluster.members + cluster.spares
            # Pytest shows this only if the test fails.
            print(*(it.end_of_log() for it in nodes), sep="\n")
            assert [it for it in nodes if "panicked" in it.log()] == []

        def make(*options: str, size: int = 3, spares: int = 0, is_open: bool = True) -> Cluster:
            flags = [*options, *["--allow-remote-guest"] * is_open]
            cluster = stack.enter_context(new_cluster(program, *flags, size=size, spares=spares))
            stack.callback(check_logs, cluster)
            return cluster

        yield make


@pytest.fixture
def cluster(make_cluster: MakeCluster) -> Cluster:
    """Three nodes that have a leader."""
    cluster = make_cluster()
    cluster.start()
    return cluster
