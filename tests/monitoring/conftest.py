"""A Prometheus with the shipped settings and rules, which scrapes a broker that has traffic."""

import base64
import json
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pika
import pytest

SHIPPED = Path(__file__).resolve().parents[2] / "packaging/monitoring"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus:
    def __init__(self, address, target, channel):
        self.address = address
        self.target = target
        self.channel = channel

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with OPENER.open(url, timeout=10) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            if error.code == 503:
                raise
            pytest.fail(f"{parameters}: {error.read().decode()}")

    def values(self, expression):
        """Leaves out NaN, which a graph does not draw."""
        series = self.get("query", query=expression)["result"]
        return [float(it["value"][1]) for it in series if it["value"][1] != "NaN"]

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def settled(self, problems, seconds=10):
        """Keeps up the traffic until `problems` returns none, and returns the last that it did."""
        deadline = time.monotonic() + seconds
        while True:
            make_traffic(self.channel)
            if not (found := problems()) or time.monotonic() > deadline:
                return found
            time.sleep(0.05)

    def why_not_scraping(self):
        try:
            if self.values("up") == [1]:
                return None
            return f"the targets are {self.get('targets')['activeTargets']}"
        except OSError as error:
            return str(error)


def declare_queues(channel):
    channel.confirm_delivery()
    channel.queue_declare("read", durable=True)
    channel.queue_declare("full", durable=True, arguments={"x-max-length": 1})
    nowhere = {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.direct"}
    channel.queue_declare("losing", durable=True, arguments=nowhere)
    channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    channel.queue_declare("unread", durable=True, arguments={"x-queue-type": "stream"})
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("log", lambda *_: None)
    channel.queue_declare("paused", durable=True)
    url = f"{os.environ['HTTP_URL']}/api/queues/%2F/paused/pause"
    login = {"Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}
    OPENER.open(urllib.request.Request(url, headers=login, method="PUT"), timeout=10).close()


def make_traffic(channel):
    for key in ["read", "full", "losing", "unroutable", "log", "unread"]:
        channel.basic_publish("", key, b"body", pika.BasicProperties(delivery_mode=2))
    channel.basic_ack(channel.basic_get("read")[0].delivery_tag)


@pytest.fixture(scope="session")
def dashboard():
    return json.loads((SHIPPED / "dashboard.json").read_text())


@pytest.fixture(scope="session")
def prometheus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prometheus")
    address = f"127.0.0.1:{os.environ['PROMETHEUS_PORT']}"
    target = f"127.0.0.1:{os.environ['METRICS_PORT']}"
    settings = (SHIPPED / "prometheus.yml").read_text()
    settings = settings.replace("127.0.0.1:15692", target).replace("15s", "500ms")
    (directory / "prometheus.yml").write_text(settings)
    shutil.copy(SHIPPED / "alerts.yml", directory)
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
        "--scrape.discovery-reload-interval=100ms",
        "--log.level=warn",
    ]
    with (
        pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection,
        subprocess.Popen(command, cwd=directory) as process,
    ):
        try:
            server = Prometheus(address, target, connection.channel())
            declare_queues(server.channel)
            assert not server.settled(server.why_not_scraping, seconds=40)
            yield server
        finally:
            process.kill()
