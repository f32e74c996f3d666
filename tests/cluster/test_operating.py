"""What an operator does with a cluster. `leveret bench --drain` checks every message."""

import json
import subprocess
from pathlib import Path

import pytest
from conftest import MakeCluster
from load import under_load

from amqp import Client, UnexpectedReply
from clustering.nodes import AMQP_PORT, HTTP_PORT, Cluster, Node, wait_for

SMALL_MEMORY = "--memory-limit=32MiB"
# With that limit, so many messages leave files of pages.
PAGED_OUT = 60_000


def fill(node: Node, count: int = 2000) -> None:
    node.bench(f"--fill kept --persistent --size 1024 --messages {count}")


def drain(node: Node, count: int = 2000) -> None:
    node.bench(f"--drain kept --messages {count}")


def flip_a_byte(path: Path) -> None:
    content = bytearray(path.read_bytes())
    content[len(content.rstrip(b"\0")) // 2] ^= 0xFF
    path.write_bytes(content)


def test_a_single_node_with_data_becomes_a_cluster(make_cluster: MakeCluster) -> None:
    cluster = make_cluster()
    single = cluster.members[-1]
    single.start(is_alone=True)
    fill(single)
    single.command("vhosts", "add", "shop")
    single.stop()
    cluster.start()
    single.kill()
    leader = cluster.settle(without=[single])
    assert "shop" in leader.command("vhosts", "list")
    drain(leader)


def test_guest_is_judged_by_the_address_of_the_real_client(make_cluster: MakeCluster) -> None:
    cluster = make_cluster("--failed-login-delay=0s", is_open=False)
    for node in cluster.members:
        node.options += [f"--listen=127.0.0.1:{AMQP_PORT}", f"--http-listen=127.0.0.1:{HTTP_PORT}"]
    leader = cluster.start()
    for node in [leader, cluster.others(leader)[0]]:
        with pytest.raises((UnexpectedReply, ConnectionResetError)):
            Client(node.address, timeout=10)
        assert node.http("GET", "/api/whoami")[0] == 401
        for words in [
            f"bench --messages 1 --url amqp://127.0.0.1:{AMQP_PORT}",
            f"queues list --api http://127.0.0.1:{HTTP_PORT}",
        ]:
            subprocess.run([*node.machine.prefix, node.program, *words.split()], check=True)


@pytest.mark.slow
def test_a_damaged_file_of_pages_is_copied_from_a_peer(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(SMALL_MEMORY)
    leader = cluster.start()
    # So much that the log no longer holds the first file, from which a restart would rewrite it.
    count = 4 * PAGED_OUT
    fill(leader, count)
    victim = cluster.others(cluster.settle())[0]
    victim.stop()
    damaged = min(victim.data.glob("*.pages"))
    flip_a_byte(damaged)
    cluster.start()
    cluster.hand_over(victim)
    drain(victim, count)
    assert f"{damaged.name} was damaged" in victim.log()
    assert victim.metrics()["leveret_cluster_repairs_total"] == 1


@pytest.mark.slow
def test_a_node_with_a_damaged_log_joins_again(cluster: Cluster) -> None:
    victim = cluster.settle()
    fill(victim)
    victim.stop()
    flip_a_byte(max(victim.data.glob("*.raft"), key=lambda it: it.stat().st_size))
    cluster.start()
    assert "the Raft log is damaged" in victim.log()
    cluster.hand_over(victim)
    drain(victim)


@pytest.mark.slow
def test_a_member_is_replaced_under_load(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(spares=1)
    leader = cluster.start()
    old, follower = cluster.others(leader)
    with under_load(cluster) as load:
        new = cluster.spares.pop()
        new.start()
        wait_for("a refusal", lambda: "is not a member" in (new.status().get("unavailable") or ""))
        follower.command("cluster", "add", new.name)
        cluster.members.append(new)
        cluster.settle()

        refusal = follower.run("cluster", "remove", leader.name)
        assert refusal.returncode and "hand over first" in refusal.stderr
        follower.command("cluster", "remove", old.name)
        cluster.members.remove(old)
        cluster.spares.append(old)
        status = json.loads(leader.command("cluster", "status", "--json"))
        assert [it["name"] for it in status["members"]] == [it.name for it in cluster.members]

        # These two are a majority only if the new member votes and the old one does not.
        leader.kill()
        cluster.settle(without=[leader])
        load.wait_for_confirms()
        cluster.start()


@pytest.mark.slow
def test_a_backup_through_a_follower_restores(make_cluster: MakeCluster, tmp_path: Path) -> None:
    cluster = make_cluster(SMALL_MEMORY)
    leader = cluster.start()
    fill(leader, PAGED_OUT)
    with under_load(cluster):
        cluster.others(leader)[0].command("backup", tmp_path / "backup.tar")
    for node in cluster.members:
        node.wipe()
    leader.command("restore", tmp_path / "backup.tar", "--data-dir", leader.data)
    drain(cluster.start(), PAGED_OUT)


@pytest.mark.slow
def test_one_survivor_goes_on_and_founds_a_new_cluster(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(SMALL_MEMORY)
    fill(cluster.start(), PAGED_OUT)
    survivor = cluster.others(cluster.settle())[0]
    wait_for("no lag", lambda: all(it["lag_entries"] == 0 for it in survivor.status()["members"]))
    for node in cluster.others(survivor):
        node.wipe()
    recover = ["cluster", "recover", f"--data-dir={survivor.data}"]
    assert survivor.run(*recover, "--accept-data-loss").returncode, "the directory is in use"
    survivor.kill()
    assert survivor.run(*recover).returncode, "it needs the flag"
    survivor.command(*recover, "--accept-data-loss")
    survivor.start(is_alone=True)
    survivor.stop()
    drain(cluster.start(), PAGED_OUT)


@pytest.mark.slow
def test_a_failover_does_not_import_definitions(make_cluster: MakeCluster, tmp_path: Path) -> None:
    queue = {"vhost": "/", "name": "imported", "durable": True}
    (tmp_path / "definitions.json").write_text(json.dumps({"queues": [queue]}))
    cluster = make_cluster(f"--definitions={tmp_path}/definitions.json")
    leader = cluster.start()
    assert leader.http("DELETE", "/api/queues/%2F/imported")[0] == 204
    leader.kill()
    assert cluster.start().http("GET", "/api/queues/%2F/imported")[0] == 404


@pytest.mark.slow
def test_a_node_with_another_secret_stays_out(cluster: Cluster, tmp_path: Path) -> None:
    stranger = cluster.members[-1]
    stranger.wipe()
    (tmp_path / "secret").write_text("another secret, of 32 characters or more")
    stranger.cluster_options[-1] = f"--cluster-secret-file={tmp_path}/secret"
    stranger.start()
    leader = cluster.settle(without=[stranger])
    wait_for("both sides to log it", lambda: all("secret" in it.log() for it in (stranger, leader)))
    assert stranger.status()["members"] == []
    assert not stranger.is_ready()
