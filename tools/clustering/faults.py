"""What can befall a node. Each fault lasts as long as its `with` block."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from .nodes import Node

Fault = Callable[[Node], AbstractContextManager[None]]

STOP_S = 5


@contextmanager
def killed(node: Node) -> Iterator[None]:
    node.kill()
    yield
    node.start()


@contextmanager
def wiped(node: Node) -> Iterator[None]:
    node.wipe()
    yield
    node.start()


@contextmanager
def frozen(node: Node) -> Iterator[None]:
    node.send(signal.SIGSTOP)
    yield
    node.send(signal.SIGCONT)


@contextmanager
def cut_off(node: Node) -> Iterator[None]:
    node.machine.cut_off()
    yield
    node.machine.reconnect()


@contextmanager
def stopped(node: Node) -> Iterator[None]:
    start = time.monotonic()
    node.stop()
    assert time.monotonic() - start < STOP_S, f"{node} took over {STOP_S} s to stop"
    yield
    node.start()


@contextmanager
def handed_over(node: Node) -> Iterator[None]:
    """A leader gives up the lead, and a follower takes it."""
    successor = None if node.status()["leader"] == node.name else node.name
    code, text = node.http("POST", "/api/cluster/handover", {"to": successor})
    assert code == 204, f"the handover failed with {code} {text}"
    yield
