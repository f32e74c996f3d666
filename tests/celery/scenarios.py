"""What a Celery application relies on, each shown with a real worker process."""

import fcntl
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from kombu import Queue
from tasks import DIRECTORY, QUEUE, QUORUM, app, divide, flaky, stubborn, work

TIMEOUT_S = 60


class Ledger:
    """What the workers say that they did. Results over rpc:// would not survive a restart."""

    def __init__(self):
        os.mkfifo(DIRECTORY / "ledger")
        self.pipe = open(os.open(DIRECTORY / "ledger", os.O_RDWR))
        self.entries = queue.SimpleQueue()
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        for line in self.pipe:
            self.entries.put(json.loads(line))

    def wait(self, event, names):
        """Returns the first entry of this event for each name, in order. Others are dropped."""
        found = {}
        while missing := set(names) - set(found):
            try:
                entry = self.entries.get(timeout=TIMEOUT_S)
            except queue.Empty:
                raise AssertionError(f"no {event!r} from {sorted(missing)}") from None
            if entry["event"] == event and entry["name"] in missing:
                found[entry["name"]] = entry
        return found


class Scenarios(unittest.TestCase):
    broker = shovel = None  # Set by `run`.

    @classmethod
    def setUpClass(cls):
        cls.ledger = Ledger()

    def setUp(self):
        with app.connection() as connection:
            bound = QUEUE(connection)
            bound.delete()
            bound.declare()
        self.gate = self.enterContext(open(DIRECTORY / "gate", "w"))
        fcntl.flock(self.gate, fcntl.LOCK_EX)

    def open_gate(self):
        fcntl.flock(self.gate, fcntl.LOCK_UN)

    def start_worker(self, concurrency=2):
        """Returns a function that kills the worker and its pool, with no chance to clean up."""
        command = [sys.executable, "-m", "celery", "--app=tasks", "worker", "--loglevel=INFO"]
        command += [f"--concurrency={concurrency}", "--hostname=worker@test"]
        with open(DIRECTORY / "workers.log", "a") as log:
            worker = subprocess.Popen(
                command, cwd=Path(__file__).parent, stdout=log, stderr=log, process_group=0
            )

        def kill():
            if worker.returncode is None:
                os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()

        self.addCleanup(kill)
        self.ledger.wait("ready", ["worker"])
        return kill

    def test_a_worker_answers_ping(self):
        self.start_worker()
        inspect = app.control.inspect(["worker@test"], timeout=TIMEOUT_S)
        self.assertEqual(inspect.ping(), {"worker@test": {"ok": "pong"}})

    def test_results_and_errors_come_back(self):
        self.start_worker()
        results = [divide.delay(n, 2) for n in range(20)]
        self.assertEqual([it.get(TIMEOUT_S) for it in results], [n / 2 for n in range(20)])
        with self.assertRaises(ZeroDivisionError):
            divide.delay(1, 0).get(TIMEOUT_S)

    def test_a_task_retries_until_it_succeeds_or_runs_out(self):
        self.start_worker()
        recovers, hopeless = flaky.delay(2), flaky.delay(3)
        self.assertEqual(recovers.get(TIMEOUT_S), 2)
        with self.assertRaises(ConnectionError):
            hopeless.get(TIMEOUT_S)

    def test_a_retry_that_waits_in_two_queues_runs_every_attempt(self):
        """Three seconds are two binary digits, and each retry is published with its `x-death`."""
        self.start_worker()
        stubborn.delay()
        self.ledger.wait("attempt", range(4))

    def test_delayed_tasks_beyond_the_prefetch_hold_up_nothing(self):
        self.start_worker()
        for n in range(10):
            work.apply_async([f"distant-{n}"], countdown=3600)
        due = time.time() + 3
        for n in range(5):
            work.apply_async([f"countdown-{n}"], countdown=3)
            work.apply_async([f"eta-{n}"], eta=datetime.fromtimestamp(due, UTC))
        delayed = [f"{kind}-{n}" for kind in ["countdown", "eta"] for n in range(5)]
        for entry in self.ledger.wait("done", delayed).values():
            self.assertGreaterEqual(entry["at"], due)
            # A delay that the broker kept leaves its binary digits in the routing key.
            self.assertEqual(entry["key"] != QUEUE.routing_key, QUORUM, entry)

    def test_delayed_tasks_run_after_a_shovel(self):
        if not self.shovel:
            self.skipTest("it needs --shovel")
        self.start_worker()()  # A worker declares the queues that keep delays.
        names = [f"moved-{n}" for n in range(5)]
        for name in names:
            work.apply_async([name], countdown=8)
        waiting = "celery_delayed_3" if QUORUM else QUEUE.name
        with app.connection() as connection:
            Queue("elsewhere")(connection).declare()
        url = os.environ["TEST_URL"]
        for source, target in [(waiting, "elsewhere"), ("elsewhere", waiting)]:
            command = [self.shovel, "shovel", f"--from={url}", f"--to={url}", "--json"]
            report = subprocess.check_output([*command, "--queue", source, "--to-queue", target])
            self.assertEqual(json.loads(report)["queues"][0]["moved"], len(names))
        self.start_worker()
        self.ledger.wait("done", names)

    def test_urgent_tasks_overtake(self):
        low, high = ([f"{kind}-{n}" for n in range(6)] for kind in ["low", "high"])
        for name in low + high:
            work.apply_async([name, True], priority=9 if name in high else 1)
        self.start_worker(concurrency=1)
        self.open_gate()
        order = list(self.ledger.wait("done", low + high))
        if QUORUM:  # It lets some of the others through as well, so that they don't starve.
            self.assertEqual(sorted(order, key=low.__contains__), high + low)
            self.assertLess(order.index(high[-1]), order.index(low[-1]))
        else:
            self.assertEqual(order, high + low)

    def test_a_killed_workers_task_goes_to_the_next(self):
        kill = self.start_worker()
        work.delay("orphan", gated=True)
        self.ledger.wait("waiting", ["orphan"])
        kill()
        self.start_worker()
        self.open_gate()
        self.assertTrue(self.ledger.wait("done", ["orphan"])["orphan"]["redelivered"])

    def test_a_broker_restart_loses_no_task(self):
        """At the restart some tasks are done, running, queued, delayed and being published."""
        early, queued, delayed, late = (
            [f"{kind}-{n}" for n in range(50)] for kind in ["early", "queued", "delayed", "late"]
        )
        self.start_worker()
        for name in early:
            work.delay(name)
        self.ledger.wait("done", early)
        work.delay(queued[0], gated=True)
        self.ledger.wait("waiting", queued[:1])
        for name in delayed:
            work.apply_async([name, True], countdown=8)
        for name in queued[1:]:
            work.delay(name, gated=True)

        self.broker.stop()
        with ThreadPoolExecutor() as pool:
            publishing = pool.submit(lambda: [work.delay(name) for name in late])
            self.broker.start()
            self.open_gate()
            publishing.result()
        self.ledger.wait("done", queued + delayed + late)
