"""Imports of many users, policies, queues and bindings."""

import select
from contextlib import closing
from functools import partial

from amqp import EXCLUSIVE, binding
from broker import schedule_seconds

from .numbered import big_endian, write_column
from .trial import Flood, Trial

START_SECONDS = STOP_SECONDS = 3

Definition = dict[str, object]


def queue_definitions(count: int) -> list[Definition]:
    return [{"vhost": "/", "name": f"queue-{it}", "durable": True} for it in range(count)]


def binding_definition(queue: str, key: str) -> Definition:
    ends = {"source": "amq.direct", "destination": queue, "destination_type": "queue"}
    return {"vhost": "/", "routing_key": key, **ends}


def users(syntax: Definition, trial: Trial, count: int) -> None:
    """Each user has three patterns of its own, and logs in once in each life of the broker."""
    names = [f"user{it}" for it in range(count)]
    rights = ("configure", "write", "read")
    definitions = {
        "users": [{"name": it, "password": it, "tags": []} for it in names],
        "permissions": [
            {"user": it, "vhost": "/", **{kind: rf"^{it}\.{kind}\.\w+$" for kind in rights}}
            | syntax
            for it in names
        ],
    }

    def log_in() -> None:
        for name in names:
            with closing(trial.client(user=name)) as client:
                client.declare(f"{name}.configure.queue", EXCLUSIVE)

    trial.start()
    with trial.watch():
        trial.api.call("POST", "definitions", definitions)
        log_in()
    trial.restart()
    log_in()


def changed_policies(trial: Trial, count: int) -> None:
    """Changes every policy over 10,000 queues, restarts, and stops amid a further change."""

    def policies(length: int) -> Definition:
        shared = {"vhost": "/", "apply-to": "queues", "definition": {"max-length": length}}
        own = ({"name": f"policy-{it}", "pattern": f"^queue-{it}.?$"} for it in range(count))
        return {"policies": [shared | it for it in own]}

    def check_applied(length: int) -> None:
        applied = trial.api.call("GET", "queues/%2F/queue-0")["effective_policy_definition"]
        trial.check(applied == {"max-length": length}, f"a queue's policy is {applied}")

    trial.start()
    trial.api.call("POST", "definitions", policies(1) | {"queues": queue_definitions(10_000)})
    with trial.watch():
        trial.api.call("POST", "definitions", policies(2))
    check_applied(2)
    trial.restart()
    trial.outcome.notes.append(f"restart in {trial.broker.start_seconds:.1f} s")
    trial.check(trial.broker.start_seconds < START_SECONDS, "slow restart")
    check_applied(2)

    process = trial.broker.process
    trial.settle()
    busy_seconds = schedule_seconds(process.pid)[0] + 0.01
    with closing(trial.api.begin("POST", "/api/definitions", policies(3))) as request:

        def has_begun() -> bool:
            is_answered = bool(select.select([request.sock], [], [], 0)[0])
            return is_answered or schedule_seconds(process.pid)[0] > busy_seconds

        trial.wait(has_begun, STOP_SECONDS)
        trial.note_peak()
        process.terminate()
        has_stopped = trial.wait(lambda: process.poll() is not None, STOP_SECONDS)
        trial.check(has_stopped, f"still running {STOP_SECONDS} s after SIGTERM")


def new_queues(trial: Trial, count: int) -> None:
    bindings = [binding_definition(f"queue-{it}", f"key-{it}") for it in range(count)]
    definitions = {"queues": queue_definitions(count), "bindings": bindings}
    trial.start()
    with trial.watch():
        trial.api.call("POST", "definitions", definitions)
    trial.restart()
    trial.wait_for_count("queues", lambda: trial.api.total("queues"), count)
    listed = trial.api.call("GET", "exchanges/%2F/amq.direct/bindings/source")
    trial.check(len(listed) == count, f"{len(listed):,} bindings after a restart")


def same_bindings(trial: Trial, count: int) -> None:
    """Imports a file twice, which brings the broker to `count` bindings.

    The full size is the broker's limit, which no setting lowers. One file cannot hold half of it,
    so a client makes all but a thousandth, on a queue that is not stored.
    """
    imported = count // 1000
    bindings = [binding_definition("queue-0", f"key-{it}") for it in range(imported)]
    definitions = {"queues": queue_definitions(1), "bindings": bindings}
    trial.start()
    client = trial.client()
    client.declare("filler", EXCLUSIVE)
    one = binding("filler", "amq.direct", "########")
    frames = bytearray(one) * imported
    for first in range(imported, count, imported):
        keys = big_endian(range(first, first + imported)).hex().encode()
        write_column(frames, len(one), one.index(b"########"), keys)
        client.send(frames)
    client.send_and_wait([])
    trial.api.call("POST", "definitions", definitions)
    with trial.watch():
        trial.api.call("POST", "definitions", definitions)


FLOODS = [
    Flood("users with PCRE patterns", 800, "users", 64, partial(users, {})),
    Flood("users with Rust patterns", 800, "users", 64, partial(users, {"pattern_syntax": "rust"})),
    Flood("import of changed policies", 1_000, "policies", 256, changed_policies),
    Flood("import of new queues", 10_000, "queues", 64, new_queues),
    Flood("import of the same bindings", 10_000_000, "bindings", 4096, same_bindings),
]
