"""`Broker` with definitions from production, and what it says when something is wrong."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import pika
import pytest

from leveret import ApiError, Broker, StartError

PRODUCTION = Path(__file__).parents[3] / "examples/pytest/definitions.json"


def publish(url: str, queue: str, declare: bool = False) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        if declare:
            channel.queue_declare(queue)
        channel.basic_publish("", queue, b"7", mandatory=True)


def users(broker: Broker) -> set[str]:
    return {it["name"] for it in broker.api("GET", "users")}


def write(directory: Path, definitions: object, encoding: str = "utf-8") -> Path:
    path = directory / "mine.json"
    path.write_text(json.dumps(definitions), encoding)
    return path


def test_guest_is_alone_without_definitions(broker: Broker) -> None:
    assert broker.url == f"amqp://guest:guest@127.0.0.1:{broker.ready['amqp_port']}"
    assert users(broker) == {"guest"}


def test_guest_stays_if_the_definitions_have_no_users(tmp_path: Path) -> None:
    path = write(tmp_path, {"queues": [{"name": "q", "vhost": "/"}]})
    with Broker("--in-memory", "--definitions", str(path)) as broker:
        publish(broker.ready["amqp_url"], "q")
        assert users(broker) == {"guest"}


def test_guest_of_the_definitions_is_the_default(tmp_path: Path) -> None:
    path = write(tmp_path, {"users": [{"name": "guest", "password": "guest", "tags": []}]})
    with Broker("--in-memory", definitions=path) as broker:
        assert (broker.user, broker.password) == ("guest", "guest")
        broker.reset()


@pytest.mark.parametrize("password", [None, "p@ss:/ wörd%"])
def test_production_user_logs_in_before_and_after_a_reset(password: str | None) -> None:
    login: dict[str, Any] = {"user": "checkout", "password": password, "vhost": "shop"}
    with Broker("--in-memory", definitions=PRODUCTION, **login) as broker:
        assert broker.password == (password or "checkout")
        for _ in range(2):
            publish(broker.url, "orders")
            broker.wait_for_depth("orders", 1)
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"):
                publish(broker.url, "refunds", declare=True)
            publish(broker.admin_url, "refunds", declare=True)
            assert users(broker) == {"ops", "checkout", "leveret-test"}
            broker.advance_clock(1)
            broker.reset()


@pytest.mark.parametrize(
    "flags", [["--definitions", str(PRODUCTION)], [f"--definitions={PRODUCTION}"], []]
)
def test_administrator_has_rights_in_every_vhost(
    flags: list[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LEVERET_DEFINITIONS", "overruled.json" if flags else str(PRODUCTION))
    with Broker("--in-memory", *flags) as broker:
        broker.reset()
        for vhost, queue in [("shop", "orders"), ("billing", "invoices")]:
            publish(f"{broker.url}/{vhost}", queue)
            broker.wait_for_depth(queue, 1, vhost=vhost)


def test_definitions_may_be_in_utf16(tmp_path: Path) -> None:
    path = write(tmp_path, json.loads(PRODUCTION.read_text()), "utf-16")
    with Broker("--in-memory", definitions=path, user="checkout", vhost="shop") as broker:
        publish(broker.url, "orders")


def test_data_directory_opens_again_with_another_password(tmp_path: Path) -> None:
    for password in ["first", "second"]:
        login: dict[str, Any] = {"user": "checkout", "password": password, "vhost": "shop"}
        with Broker(f"--data-dir={tmp_path}", definitions=PRODUCTION, **login) as broker:
            publish(broker.url, "orders")
            broker.advance_clock(1)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {"user": "ann", "password": "secret", "vhost": "a/b"}),
        (["--default-user=ann", "--default-password", "secret", "--default-vhost=a/b"], {}),
    ],
)
def test_login_is_created_without_definitions(flags: list[str], options: dict[str, Any]) -> None:
    with Broker("--in-memory", *flags, **options) as broker:
        assert broker.url == f"amqp://ann:secret@127.0.0.1:{broker.ready['amqp_port']}/a%2Fb"
        broker.reset()
        publish(broker.url, "q", declare=True)
        broker.wait_for_depth("q", 1)


@pytest.mark.parametrize("kind", ["user", "vhost"])
def test_misspelt_name_is_refused(kind: str) -> None:
    options: dict[str, Any] = {kind: "shpo"}
    with pytest.raises(ValueError, match=f"no {kind} 'shpo', only"):
        Broker("--in-memory", definitions=PRODUCTION, **options)


def test_wait_gives_up_and_tells_the_depth(broker: Broker) -> None:
    publish(broker.url, "q", declare=True)
    with pytest.raises(AssertionError, match="q has 1 ready messages, not 2"):
        broker.wait_for_depth("q", 2, timeout=0)


def test_404_has_the_reason(broker: Broker) -> None:
    with pytest.raises(ApiError, match="404: no queue 'q' in vhost '/'") as raised:
        broker.wait_for_depth("q", 0, timeout=0)
    assert isinstance(raised.value, HTTPError)
    assert (raised.value.status, raised.value.reason) == (404, "no queue 'q' in vhost '/'")


def test_401_has_the_reason(broker: Broker) -> None:
    broker.api("PUT", "users/guest", password="guest", tags="")
    with pytest.raises(ApiError) as raised:
        broker.reset()
    assert (raised.value.status, raised.value.reason) == (401, "Not management user")


def test_failed_start_has_the_brokers_words_and_so_has_the_log(tmp_path: Path) -> None:
    with (tmp_path / "log").open("w") as log, pytest.raises(StartError, match=r"2: .*'--nope'"):
        Broker("--nope", log=log)
    assert "'--nope'" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    "text", [None, "{", "{}", "[1]", '{"users": [1]}', '{"users": [{"name": "a", "tags": 1}]}']
)
def test_bad_definitions_are_named(tmp_path: Path, text: str | None) -> None:
    path = tmp_path / "mine.json"
    if text:
        path.write_text(text)
    with pytest.raises(StartError, match=f"cannot load definitions from .*{re.escape(str(path))}"):
        Broker("--in-memory", definitions=path, vhost="shop")


def test_error_comes_without_the_log_before_it(tmp_path: Path) -> None:
    path = write(tmp_path, {"queues": [{"name": "q", "vhost": "nowhere"}]})
    with pytest.raises(StartError, match="status 1: error: cannot import"):
        Broker("--in-memory", definitions=path)


def test_variable_names_another_program(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LEVERET", "false")
    with pytest.raises(StartError, match="status 1"):
        Broker()
