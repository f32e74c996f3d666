"""Faults under load, judged by what the clients saw."""

import random
from contextlib import ExitStack, closing

import pytest
from conftest import MakeCluster
from load import Load, under_load

from amqp import Client, UnexpectedReply
from clustering import faults
from clustering.nodes import Cluster, Node, wait_for

CRASHES = [faults.killed, faults.frozen, faults.cut_off, faults.wiped]
PLANNED = [faults.stopped, faults.handed_over]


def survive(load: Load, fault: faults.Fault, *victims: Node) -> None:
    """The others must serve while the fault lasts, and the victims must come back."""
    with ExitStack() as stack:
        for victim in victims:
            stack.enter_context(fault(victim))
        load.cluster.settle(without=[] if fault is faults.handed_over else victims)
        load.wait_for_confirms()
    load.cluster.settle()
    load.spread()


def test_no_confirmed_message_is_lost_with_the_leader(cluster: Cluster) -> None:
    with under_load(cluster) as load:
        for fault in [faults.killed, faults.frozen, faults.wiped]:
            survive(load, fault, cluster.settle())


def test_a_planned_change_of_leader_undoes_no_ack(cluster: Cluster) -> None:
    with under_load(cluster, may_undo_acks=False) as load:
        for fault in PLANNED:
            leader = cluster.settle()
            survive(load, fault, leader)
            assert cluster.settle() is not leader


def test_a_leader_that_is_cut_off_serves_nobody_and_says_why(cluster: Cluster) -> None:
    leader = cluster.settle()
    with under_load(cluster) as load, closing(Client(leader.address, timeout=1)) as old_client:
        with faults.cut_off(leader):
            cluster.settle(without=[leader])
            with pytest.raises((OSError, UnexpectedReply)):
                old_client.prefetch(1)
            with pytest.raises((OSError, UnexpectedReply)):
                Client(leader.address, timeout=1)
            wait_for("a reason", lambda: "no majority" in (leader.status()["unavailable"] or ""))
            assert leader.status()["leader"] is None
            assert leader.metrics()["leveret_cluster_has_leader"] == 0
            assert not leader.is_ready()
            wait_for("a line in the log", lambda: "no majority" in leader.log())
            load.wait_for_confirms()


@pytest.mark.slow
@pytest.mark.parametrize("fault", CRASHES + PLANNED)
def test_each_node_as_leader_and_as_follower(cluster: Cluster, fault: faults.Fault) -> None:
    with under_load(cluster, may_undo_acks=fault in CRASHES) as load:
        for node in cluster.members:
            for leader in [node, cluster.others(node)[0]]:
                cluster.hand_over(leader)
                load.spread()
                survive(load, fault, node)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [*CRASHES, faults.stopped])
def test_the_loss_of_a_follower_causes_no_election(cluster: Cluster, fault: faults.Fault) -> None:
    leader = cluster.settle()
    term = leader.status()["term"]
    with under_load(cluster, may_undo_acks=False) as load:
        survive(load, fault, cluster.others(leader)[0])
    assert leader.status()["term"] == term


@pytest.mark.slow
def test_five_nodes_lose_two_at_a_time_while_queues_page_out(make_cluster: MakeCluster) -> None:
    cluster, dice = make_cluster("--memory-limit=32MiB", size=5), random.Random(1)
    backlog = "--messages 50000"
    cluster.start().bench(f"--fill backlog --persistent --size 1024 {backlog}")
    with under_load(cluster) as load:
        for fault in 2 * [*CRASHES, faults.stopped]:
            leader = cluster.settle()
            survive(load, fault, leader, dice.choice(cluster.others(leader)))
    cluster.settle().bench(f"--drain backlog {backlog}")


@pytest.mark.slow
def test_all_nodes_are_killed_at_once(cluster: Cluster) -> None:
    with under_load(cluster) as load:
        for _ in range(3):
            for node in cluster.members:
                node.kill()
            cluster.start()
            load.spread()


@pytest.mark.slow
def test_the_last_node_refuses_requests_until_a_majority_is_back(cluster: Cluster) -> None:
    leader = cluster.settle()
    first, second = cluster.others(leader)
    with under_load(cluster) as load, faults.killed(first):
        with faults.killed(second):
            wait_for("a reason", lambda: "no majority" in (leader.status()["unavailable"] or ""))
            code, text = leader.http("PUT", "/api/vhosts/new", {})
            assert code == 503 and "no majority" in text, text
        cluster.settle(without=[first])
        load.wait_for_confirms()
        assert leader.http("GET", "/api/vhosts/new")[0] == 404
