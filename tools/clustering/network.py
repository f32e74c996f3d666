"""Machines for nodes to run on: addresses of loopback, or network namespaces that can be cut off.

With namespaces, clients and peers have a bridge each. So a node that is cut off from its peers
still hears from clients, and can be asked what it does for them.
"""

import os
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

SANDBOX_MARK = "IN_CLUSTER_SANDBOX"
SUBNETS = {"clients": "10.0.0", "peers": "10.0.1"}


def ip(*commands: str, prefix: list[str] | None = None) -> None:
    script = "\n".join(commands)
    subprocess.run([*(prefix or []), "ip", "-batch", "-"], input=script, text=True, check=True)


def enter_sandbox() -> None:
    """Runs this program again in namespaces of its own, where it makes the bridges.

    It needs no privileges and reaches no other network. When it ends, so do all its processes.
    """
    if SANDBOX_MARK not in os.environ:
        namespaces = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        variables = os.environ | {SANDBOX_MARK: "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        os.execvpe("unshare", ["unshare", *namespaces, sys.executable, *sys.argv], variables)
    # A bridge would otherwise change its hardware address as machines come and go.
    bridges = (f"link add name {it} address 02:00:00:00:00:01 up type bridge" for it in SUBNETS)
    ip("link set lo up", *bridges, f"address add {SUBNETS['clients']}.254/24 dev clients")


@dataclass
class Machine:
    client_host: str
    peer_host: str
    # What goes before a command that is to run there.
    prefix: list[str] = field(default_factory=list)
    peer_cable: str | None = None

    def cut_off(self) -> None:
        """Packets to and from peers vanish. The machine's own link stays up, so it is not told."""
        assert self.peer_cable, "loopback cannot be cut"
        ip(f"link set {self.peer_cable} nomaster")

    def reconnect(self) -> None:
        ip(f"link set {self.peer_cable} master peers")


@contextmanager
def machines(count: int) -> Iterator[list[Machine]]:
    """Namespaces after `enter_sandbox`. Otherwise loopback, at addresses that no other run has."""
    numbers = range(1, count + 1)
    if SANDBOX_MARK in os.environ:
        with ExitStack() as stack:
            yield [stack.enter_context(_namespace(it)) for it in numbers]
    else:
        subnet = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        yield [Machine(f"{subnet}.{it}", f"{subnet}.{it}") for it in numbers]


@contextmanager
def _namespace(number: int) -> Iterator[Machine]:
    # This process keeps the namespace while the node is down, and ends when its input is closed.
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline(), "cannot make a network namespace"
        prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        for bridge, subnet in SUBNETS.items():
            # The same hardware address each time keeps the clients' ARP entries right.
            far_end = f"name {bridge} address 02:00:00:00:01:{number:02x} netns {holder.pid}"
            ip(f"link add name {bridge}{number} up master {bridge} type veth peer {far_end}")
            address = f"address add {subnet}.{number}/24 dev {bridge}"
            ip("link set lo up", address, f"link set {bridge} up", prefix=prefix)
        try:
            client_host, peer_host = (f"{it}.{number}" for it in SUBNETS.values())
            yield Machine(client_host, peer_host, prefix, f"peers{number}")
        finally:
            ip(*(f"link delete {it}{number}" for it in SUBNETS))
