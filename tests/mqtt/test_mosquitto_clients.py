"""Debian's mosquitto_pub, mosquitto_sub and mosquitto_rr."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import unique
from packets import V5
from statements import every_version


@pytest.fixture
def run(mqtt):
    def run(program, *arguments, input=None, password="guest", status=0):
        version = {3: "31", 4: "311", 5: "5"}[mqtt.version]
        command = [f"mosquitto_{program}", "-h", "127.0.0.1", "-p", mqtt.broker.port, "-V", version]
        command += ["-u", "guest", "-P", password, *arguments]
        result = subprocess.run(
            map(str, command), input=input, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == status, result.stderr
        return result.stdout

    return run


@every_version
def test_persistent_subscriber_gets_what_was_published_meanwhile(mqtt, run):
    session = "-c", "-i", unique(), "-q", 2, "-t", f"{mqtt.topic}/+"
    run("sub", *session, "-E")
    for qos in [1, 2]:
        run("pub", "-t", f"{mqtt.topic}/a.b", "-q", qos, "-s", input=f"at {qos}")
    lines = run("sub", *session, "-C", 2, "-F", "%t %q %p").splitlines()
    assert lines == [f"{mqtt.topic}/a.b {qos} at {qos}" for qos in [1, 2]]


@every_version
def test_retained_message_is_set_read_and_removed(mqtt, run):
    run("pub", "-t", f"{mqtt.topic}/a", "-r", "-q", 1, "-m", "kept")
    assert run("sub", "-t", f"{mqtt.topic}/#", "-C", 1, "-F", "%r %p") == "1 kept\n"
    run("pub", "-t", f"{mqtt.topic}/a", "-r", "-q", 1, "-n")
    assert mqtt.subscriber().messages() == []


@every_version
def test_publisher_of_qos_0_that_leaves_at_once_is_heard(mqtt, run):
    subscriber = mqtt.subscriber()
    run("pub", "-t", mqtt.topic, "-m", "x", "--repeat", 3)
    assert [subscriber.message().payload for _ in range(3)] == [b"x"] * 3


@every_version
def test_wrong_password_is_reported(mqtt, run):
    status = 0x87 if mqtt.version == V5 else 5
    run("pub", "-t", mqtt.topic, "-m", "x", password="wrong", status=status)


def test_request_gets_its_response(mqtt, run):
    worker = mqtt.connect().subscribe(mqtt.topic)
    arguments = "-t", mqtt.topic, "-e", f"{mqtt.topic}/reply", "-m", "ping", "-F", "%p %P"
    with ThreadPoolExecutor() as pool:
        output = pool.submit(run, "rr", *arguments)
        reply_topic = worker.message().properties["response_topic"]
        worker.publish(reply_topic, "pong", user=[("n", "v")])
    assert output.result() == "pong n:v\n"
