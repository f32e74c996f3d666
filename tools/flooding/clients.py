"""Clients that hold much, read slowly, give up, or all arrive at once."""

import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

from amqp import EXCLUSIVE, Client, ack_up_to, message, subscription

from .numbered import drain, fill
from .outcome import SILENCE_SECONDS, Failure
from .trial import PATIENCE_SECONDS, Flood, Trial

QUEUE = "work"
NOTICE_SECONDS = 15
TLS_HANDSHAKE = b"\x16"


def hold_unacked(trial: Trial, messages: int) -> Client:
    trial.start()
    publisher, consumer = trial.publisher(), trial.client()
    publisher.declare(QUEUE)
    fill(publisher, message(QUEUE, persistent=True), messages)
    consumer.consume(QUEUE)
    consumer.skip_deliveries(messages)
    return consumer


def multiple_ack(trial: Trial, messages: int) -> None:
    consumer = hold_unacked(trial, messages)
    with trial.watch():
        consumer.send(ack_up_to(messages))
        trial.wait_for_count("messages", lambda: trial.api.queue(QUEUE, "messages"), 0)
    trial.wait_for_disk()
    trial.restart()
    trial.check(trial.client().depth(QUEUE) == 0, "acked messages came back")


def lost_connection(trial: Trial, messages: int) -> None:
    consumer, other = hold_unacked(trial, messages), trial.client()
    with trial.watch():
        consumer.close()
        trial.wait_for_count("messages were requeued", lambda: other.depth(QUEUE), messages)
    trial.restart()
    drain(trial.client(), [QUEUE], messages)


def read_slowly(client: Client, bytes_a_second: int, stop: threading.Event) -> None:
    with suppress(OSError):  # The broker may close a slow consumer.
        while data := client.socket.recv(1 << 16):
            if stop.wait(len(data) / bytes_a_second):
                return


def slow_consumers(trial: Trial, count: int, size: int, depth: int, bytes_a_second: int) -> None:
    """Each has a queue of its own. Meanwhile another client drains a backlog from the disk."""
    slow, other = f"slow --queues {count} --messages {count * depth}", "other --messages 20000"
    trial.start()
    trial.bench(f"--fill {other} --size 1000 --persistent")
    trial.bench(f"--fill {slow} --size {size} --persistent")
    consumers = [trial.client(narrow=not bytes_a_second) for _ in range(count)]
    stop = threading.Event()
    trial.callback(stop.set)
    with trial.watch():
        for index, client in enumerate(consumers):
            client.send(subscription(f"bench-slow-{index}"))
            if bytes_a_second:
                arguments = client, bytes_a_second, stop
                threading.Thread(target=read_slowly, args=arguments, daemon=True).start()
        trial.wait_for_rest()
        start = time.monotonic()
        trial.bench(f"--drain {other}")
        seconds = time.monotonic() - start
        trial.check(seconds < SILENCE_SECONDS, f"another backlog took {seconds:.0f} s to drain")
    stop.set()
    trial.restart()
    trial.bench(f"--drain {slow}")


def stopped_at_large(trial: Trial, megabytes: int) -> None:
    slow_consumers(trial, count=4, size=megabytes * 10**6, depth=2, bytes_a_second=0)


def slow_at_large(trial: Trial, megabytes: int) -> None:
    slow_consumers(trial, count=6, size=megabytes * 10**6, depth=2, bytes_a_second=2 * 10**6)


def stopped_at_small(trial: Trial, count: int) -> None:
    slow_consumers(trial, count, size=1000, depth=1500, bytes_a_second=0)


def blocked_publishers_close(trial: Trial, count: int) -> None:
    """Each has an exclusive queue and an unacked message, and closes behind 300 kB of data."""
    trial.start()
    publisher = trial.publisher()
    publisher.declare(QUEUE)
    fill(publisher, message(QUEUE, persistent=True), count)
    trial.restart("--disk-free-limit", "1000000GB")
    clients = [trial.client() for _ in range(count)]
    for index, client in enumerate(clients):
        client.declare(f"own-{index}", EXCLUSIVE)
        client.take(QUEUE, acks=True)
    with trial.watch(publishes=False):
        for index, client in enumerate(clients):
            client.send(message(f"own-{index}", size=300_000))
        for client in clients:
            # A close with unread input would send a reset, which the broker sees at once.
            while not client.is_blocked:
                client.read_any_frame()
            client.close()
        start = time.monotonic()

        def remains() -> tuple[int, int, int]:
            unacked = trial.api.queue(QUEUE, "messages_unacknowledged")
            return trial.api.total("connections") - 1, trial.api.total("queues") - 1, unacked

        if not trial.wait(lambda: not any(remains()), NOTICE_SECONDS):
            left = "{} connections, {} exclusive queues and {} unacked messages".format(*remains())
            raise Failure(f"{left} remain after {NOTICE_SECONDS} s")
    trial.outcome.notes.append(f"gone in {time.monotonic() - start:.0f} s")
    drain(trial.client(), [QUEUE], count)


def client_hello(context: ssl.SSLContext) -> bytes:
    output = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), output, server_hostname="localhost").do_handshake()
    return output.read()


def tls_hellos(trial: Trial, count: int) -> None:
    key, certificate = str(trial.shared / "key.pem"), trial.shared / "certificate.pem"
    if not certificate.exists():
        command = "openssl req -x509 -newkey rsa:4096 -nodes -subj /CN=localhost".split()
        command += ["-keyout", key, "-out", str(certificate)]
        subprocess.run(command, check=True, capture_output=True, timeout=trial.seconds_left())
    files = "--tls-cert", str(certificate), "--tls-key", key
    trial.start("--tls-listen", "127.0.0.1:0", "--handshake-timeout", "60s", *files)
    address = "127.0.0.1", trial.broker.ready["amqps_port"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    hellos = {
        trial.enter_context(socket.create_connection(address, PATIENCE_SECONDS)): client_hello(
            context
        )
        for _ in range(count)
    }
    with trial.watch():
        for peer, hello in hellos.items():
            peer.sendall(hello)
        answered = sum(peer.recv(1) == TLS_HANDSHAKE for peer in hellos)
    trial.check(answered == count, f"only {answered} hellos were answered")


FLOODS = [
    Flood("unacked: one multiple ack", 1_000_000, "messages", 1024, multiple_ack),
    Flood("unacked: a lost connection", 1_000_000, "messages", 1024, lost_connection),
    Flood("consumers: 4 stop reading large bodies", 50, "MB", 128, stopped_at_large),
    Flood("consumers: 6 read large bodies slowly", 50, "MB", 128, slow_at_large),
    Flood("consumers: many stop reading 1 kB bodies", 200, "consumers", 32, stopped_at_small),
    Flood("blocked publishers close", 100, "publishers", 64, blocked_publishers_close),
    Flood("TLS hellos", 500, "hellos", 64, tls_hellos),
]
