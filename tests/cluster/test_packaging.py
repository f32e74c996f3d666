"""The files under packaging/ that are about clusters, against the real program."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import yaml

from clustering.network import Machine
from clustering.nodes import Cluster, Node, wait_for

PACKAGING = Path(__file__).parents[2] / "packaging"


def test_the_alerts_and_probes_ask_for_what_every_node_has(cluster: Cluster) -> None:
    alerts = (PACKAGING / "monitoring/alerts.yml").read_text()
    metrics = set(re.findall(r"leveret_cluster_\w+", alerts))
    probes = re.findall(
        r"path: (/api/[^,}\s]+)", (PACKAGING / "kubernetes/leveret.yaml").read_text()
    )
    assert metrics and probes
    for node in cluster.members:
        assert metrics <= {it.split("{")[0] for it in node.metrics()}
        assert {node.http("GET", it)[0] for it in probes} == {200}


def test_the_settings_in_the_manifest_are_valid(program: Path, tmp_path: Path) -> None:
    manifest = (PACKAGING / "kubernetes/leveret.yaml").read_text()
    objects = yaml.safe_load_all(manifest.replace("/etc/leveret/secret", str(tmp_path)))
    [pods] = (it["spec"] for it in objects if it["kind"] == "StatefulSet")
    [container] = pods["template"]["spec"]["containers"]
    variables = {it["name"]: it.get("value", "leveret-0") for it in container["env"]}
    for name in ["cluster-secret", "admin-password"]:
        (tmp_path / name).write_text(32 * "x")
    settings = subprocess.check_output([program, "config"], env=variables, text=True)
    for number in range(pods["replicas"]):
        assert f"leveret-{number}.{pods['serviceName']}:25672" in settings


def test_try_cluster_restarts_a_killed_node_and_cleans_up(program: Path, tmp_path: Path) -> None:
    (tmp_path / "temporary").mkdir()
    variables = os.environ | {"LEVERET": str(program), "TMPDIR": str(tmp_path / "temporary")}
    node = Node("a", Machine("127.0.0.1", ""), program, tmp_path)
    node.http_address = "127.0.0.1:15672"

    def members_up() -> int:
        code, text = node.http("GET", "/api/cluster")
        return sum(it["caught_up"] for it in json.loads(text)["members"]) if code == 200 else 0

    pipe = subprocess.PIPE
    with subprocess.Popen(
        [PACKAGING / "try-cluster"], env=variables, stdin=pipe, stdout=pipe, text=True, bufsize=1
    ) as script:
        assert script.stdin and script.stdout
        try:
            lines = [script.stdout.readline() for _ in range(3)]
            pids = [int(it.split("pid ")[1]) for it in lines]
            assert "The cluster is ready" in script.stdout.readline()
            os.kill(pids[-1], signal.SIGKILL)
            wait_for("two members", lambda: members_up() == 2)
            script.stdin.write("\n")
            wait_for("the third again", lambda: members_up() == 3)
        finally:
            script.terminate()
            script.wait()
    assert not any(Path(f"/proc/{it}").exists() for it in pids)
    assert list((tmp_path / "temporary").iterdir()) == []
