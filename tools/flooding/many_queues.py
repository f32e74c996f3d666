"""Single requests that touch each of a great many queues."""

import select
import shutil
from contextlib import closing

from amqp import EXCLUSIVE, declaration, subscription

from .outcome import Failure
from .trial import Flood, Trial

VHOST = "many"
CONSUMERS_A_CHANNEL = 50_000
CHECKPOINT_SECONDS = 60


def names(count: int) -> list[str]:
    return [f"queue-{it}" for it in range(count)]


def start_with_queues(trial: Trial, count: int) -> None:
    """Declares them once. Every flood gets a copy of that data, and a broker of its own."""
    original = trial.shared / f"{count}-queues"
    if original.exists():
        shutil.copytree(original, trial.data)
    else:
        trial.start()
        rights = dict.fromkeys(("configure", "write", "read"), ".*")
        trial.api.call("PUT", f"vhosts/{VHOST}", {})
        trial.api.call("PUT", f"permissions/{VHOST}/guest", rights)
        with closing(trial.client(VHOST)) as client:
            client.declare_bound(names(count))
        trial.broker.process.terminate()
        trial.broker.process.wait(trial.seconds_left())
        shutil.copytree(trial.data, original)
        trial.outcome.peaks_mib.clear()
    trial.start()


def check_restart(trial: Trial, count: int) -> None:
    trial.restart()
    trial.wait_for_count("queues after a restart", lambda: trial.api.total("queues"), count)


def unread_lists(trial: Trial, count: int) -> None:
    start_with_queues(trial, count)
    with trial.watch():
        requests = [trial.api.begin("GET", "/api/queues") for _ in range(20)]
        for request in requests:
            trial.callback(request.close)
        if not select.select([it.sock for it in requests], [], [], trial.seconds_left())[0]:
            raise Failure("no list was answered")
        trial.wait_for_rest()
        trial.api.total("queues")  # Others must still be answered.


def policy(trial: Trial, count: int) -> None:
    start_with_queues(trial, count)
    body = {"pattern": "^queue-", "apply-to": "queues", "definition": {"max-length": 10}}
    with trial.watch():
        trial.api.call("PUT", f"policies/{VHOST}/all", body)
    check_restart(trial, count)
    last = trial.api.call("GET", f"queues/{VHOST}/queue-{count - 1}")
    trial.check(last["policy"] == "all", "a queue lacks the policy")


def checkpoint(trial: Trial, count: int) -> None:
    """One is due some seconds after a change of topology."""
    start_with_queues(trial, count)
    with trial.watch():
        old = set(trial.data.glob("*.checkpoint"))
        trial.client().declare("one-more")
        if not trial.wait(lambda: set(trial.data.glob("*.checkpoint")) - old, CHECKPOINT_SECONDS):
            raise Failure("no checkpoint was taken")
    check_restart(trial, count + 1)


def delete_vhost(trial: Trial, count: int) -> None:
    start_with_queues(trial, count)
    with trial.watch():
        trial.api.call("DELETE", f"vhosts/{VHOST}")
    check_restart(trial, 0)


def drop_consumer(trial: Trial, count: int) -> None:
    start_with_queues(trial, count)
    client = trial.client(VHOST)
    for channel, first in enumerate(range(0, count, CONSUMERS_A_CHANNEL), 2):
        client.call(20, 10, b"\0", channel)
        queues = names(count)[first : first + CONSUMERS_A_CHANNEL]
        client.send_and_wait(subscription(it, channel=channel) for it in queues)
    trial.wait_for_count("consumers", lambda: trial.api.total("consumers"), count)
    with trial.watch():
        client.close()
    trial.wait_for_count("consumers", lambda: trial.api.total("consumers"), 0)


def drop_owner(trial: Trial, count: int) -> None:
    trial.start()
    client = trial.client()
    client.send_and_wait(declaration(it, EXCLUSIVE) for it in names(count))
    with trial.watch():
        client.close()
    trial.wait_for_count("queues", lambda: trial.api.total("queues"), 0)


FLOODS = [
    Flood(f"many queues: {name}", 100_000, "queues", 256, steps)
    for name, steps in {
        "20 unread lists": unread_lists,
        "one policy": policy,
        "a checkpoint": checkpoint,
        "deleting their vhost": delete_vhost,
        "dropping their consumer": drop_consumer,
        "dropping their exclusive owner": drop_owner,
    }.items()
]
