"""Whether full load, with very large messages among it, causes an election."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison.tables import Row, figure, verdict

from .nodes import new_cluster

COLUMNS = ["minutes", "1 KiB messages/s", "100 MB messages", "elections", "target", ""]
SMALL = "--size 1024 --confirm 1000 --prefetch 1000"
LARGE = "--size 100000000 --confirm 1 --prefetch 1"


def measure(program: Path, minutes: float) -> Iterator[Row]:
    with new_cluster(program) as cluster, ThreadPoolExecutor() as pool:
        leader = cluster.start()
        first, second = cluster.others(leader)
        term = leader.status()["term"]
        common = f"--persistent --duration {60 * minutes}"
        loads = [(leader, SMALL), (first, SMALL), (second, LARGE)]
        runs = [pool.submit(node.bench, f"{common} {workload}") for node, workload in loads]
        failures = [str(error) for it in runs if (error := it.exception())]
        # An election closes every connection, and so ends the load.
        elections = cluster.settle().status()["term"] - term
        assert not failures, "\n".join([f"the load ended after {elections} elections", *failures])
        *small, large = (it.result() for it in runs)
        rate = figure(sum(it["messages_per_second"] for it in small))
        figures = [f"{minutes:g}", rate, f"{large['messages']:.0f}", str(elections)]
        yield [*figures, "0", verdict(elections == 0)]
