"""The Celery application under test, shared by `run` and the workers that it starts."""

import fcntl
import json
import os
import time
from pathlib import Path

from celery import Celery, signals
from kombu import Exchange, Queue

DIRECTORY = Path(os.environ["TEST_DIRECTORY"])
QUORUM = os.environ["TEST_QUEUE_TYPE"] == "quorum"

# Celery turns to native delayed delivery when it sees a quorum queue on a topic exchange.
QUEUE = Queue(
    DIRECTORY.name,
    Exchange(DIRECTORY.name, "topic" if QUORUM else "direct"),
    routing_key=DIRECTORY.name,
    queue_arguments={"x-queue-type": "quorum"} if QUORUM else {"x-max-priority": 9},
)

app = Celery("tasks", broker=os.environ["TEST_URL"], backend="rpc://")
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_acks_late=True,
    task_default_exchange=QUEUE.exchange.name,
    task_default_exchange_type=QUEUE.exchange.type,
    task_default_queue=QUEUE.name,
    task_default_routing_key=QUEUE.routing_key,
    task_publish_retry_policy={"max_retries": 120, "interval_start": 0.5, "interval_max": 0.5},
    task_queues=[QUEUE],
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_prefetch_multiplier=1,
)


def record(event, **details):
    """Writes a line to the ledger, a pipe that does not go through the broker."""
    with open(DIRECTORY / "ledger", "w") as ledger:
        ledger.write(json.dumps({"event": event, "at": time.time(), **details}) + "\n")


@signals.worker_ready.connect
def announce(**_):
    record("ready", name="worker")


@app.task
def divide(a, b):
    return a / b


@app.task(bind=True, ignore_result=True)
def work(self, name, gated=False):
    """A gated task does not finish while the test holds the lock on the gate."""
    if gated:
        record("waiting", name=name)
        with open(DIRECTORY / "gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_SH)
    delivery = self.request.delivery_info
    record("done", name=name, redelivered=delivery["redelivered"], key=delivery["routing_key"])


@app.task(bind=True, max_retries=2)
def flaky(self, failures):
    if self.request.retries < failures:
        raise self.retry(exc=ConnectionError("not yet"), countdown=1)
    return self.request.retries


@app.task(bind=True, ignore_result=True, max_retries=3)
def stubborn(self):
    record("attempt", name=self.request.retries)
    if self.request.retries < self.max_retries:
        raise self.retry(countdown=3)
