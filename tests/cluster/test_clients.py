"""Clients that are given all three addresses ride through a failover with their usual settings."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from clustering import faults
from clustering.nodes import Cluster, wait_for

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
JARS = ":".join(f"/usr/share/java/{it}.jar" for it in ["amqp-client", "slf4j-api", "slf4j-nop"])
TASKS = 1000
FAULTS: list[faults.Fault] = [faults.killed, faults.cut_off, faults.stopped, faults.handed_over]


def test_the_java_client_recovers_by_itself(cluster: Cluster) -> None:
    addresses = ",".join(it.address for it in cluster.members)
    command = ["timeout", "180", "java", "-cp", JARS, str(HERE / "Failover.java"), addresses]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as java:
        assert java.stdin and java.stdout
        java.stdin.write("first\n")
        assert java.stdout.readline() == "first\n"
        for fault in FAULTS:
            leader, batch = cluster.settle(), f"{fault.__name__}\n"
            java.stdin.write(batch)
            with fault(leader):
                java.stdin.write("after " + batch)
                assert [java.stdout.readline() for _ in range(2)] == [batch, "after " + batch]
    assert java.returncode == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_celery_runs_every_task(cluster: Cluster, fault: faults.Fault, tmp_path: Path) -> None:
    leader, ledger = cluster.settle(), tmp_path / "ledger"
    ledger.touch()
    urls = ";".join(f"amqp://{it.address}" for it in [leader, *cluster.others(leader)])
    variables = os.environ | {"CELERY_BROKER_URL": urls, "TEST_LEDGER": str(ledger)}

    def done() -> set[int]:
        return {int(it) for it in ledger.read_text().split()}

    def python(command: str) -> subprocess.Popen[bytes]:
        words = [sys.executable, *command.split()]
        return subprocess.Popen(words, cwd=HERE, env=variables, process_group=0)

    worker = python("-m celery --app=celery_app worker --concurrency=2")
    sender = python(f"celery_app.py {TASKS}")
    try:
        wait_for("some tasks", lambda: len(done()) > 20)
        assert sender.poll() is None, "the fault would come too late"
        with fault(leader):
            assert sender.wait(60) == 0
            wait_for("every task", lambda: done() == set(range(TASKS)), seconds=60)
    finally:
        for process in [worker, sender]:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
