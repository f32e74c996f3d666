"""The classic messaging patterns, as a pika user writes them."""

import os
import unittest
import uuid
from itertools import islice, takewhile

import pika
from pika.exceptions import ChannelClosedByBroker, UnroutableError

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
TIMEOUT_S = 20
END = b"end"


def deliveries(channel, queue, **options):
    """Yields (method, properties, body), and fails rather than wait for ever."""
    for delivery in channel.consume(queue, inactivity_timeout=TIMEOUT_S, **options):
        assert delivery[0] is not None, f"nothing came from {queue} in {TIMEOUT_S} s"
        yield delivery


class Patterns(unittest.TestCase):
    def setUp(self):
        self.channel = self.connect()

    def connect(self):
        connection = pika.BlockingConnection(pika.URLParameters(URL))
        self.addCleanup(lambda: connection.is_open and connection.close())
        return connection.channel()

    def exchange(self, kind):
        name = f"pika-{uuid.uuid4()}"
        self.channel.exchange_declare(name, kind, auto_delete=True)
        return name

    def durable_queue(self):
        name = f"pika-{uuid.uuid4()}"
        self.channel.queue_declare(name, durable=True)
        self.addCleanup(self.channel.queue_delete, name)
        return name

    def subscribe(self, exchange, *keys):
        """Binds a private queue. Returns a function that lists all that it has been sent."""
        channel = self.connect()
        queue = channel.queue_declare("", exclusive=True).method.queue
        for key in keys:
            channel.queue_bind(queue, exchange, key)

        def received():
            self.channel.basic_publish("", queue, END)
            bodies = (body for _, _, body in deliveries(channel, queue, auto_ack=True))
            return [body.decode() for body in takewhile(END.__ne__, bodies)]

        return received

    def test_work_queue_gives_a_lost_workers_task_to_another(self):
        queue = self.durable_queue()
        persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
        for task in "abcd":
            self.channel.basic_publish("", queue, task, persistent)
        slow, fast = self.connect(), self.connect()
        slow.basic_qos(prefetch_count=1)
        fast.basic_qos(prefetch_count=1)
        self.assertEqual(next(deliveries(slow, queue))[2], b"a")

        def work(count):
            for method, _, body in islice(deliveries(fast, queue), count):
                fast.basic_ack(method.delivery_tag)
                yield body, method.redelivered

        self.assertEqual(list(work(3)), [(b"b", False), (b"c", False), (b"d", False)])
        slow.connection.close()
        self.assertEqual(list(work(1)), [(b"a", True)])
        fast.close()
        self.assertEqual(self.channel.queue_declare(queue, passive=True).method.message_count, 0)

    def test_publish_subscribe_reaches_those_who_listen_at_the_time(self):
        logs = self.exchange("fanout")
        early = self.subscribe(logs, "")
        self.channel.confirm_delivery()
        self.channel.basic_publish(logs, "", "one")
        late = self.subscribe(logs, "")
        self.channel.basic_publish(logs, "ignored", "two")
        self.assertEqual(early(), ["one", "two"])
        self.assertEqual(late(), ["two"])

    def test_routing_selects_by_key(self):
        logs = self.exchange("direct")
        pager = self.subscribe(logs, "error")
        screen = self.subscribe(logs, "info", "error")
        for severity in ["info", "debug", "error"]:
            self.channel.basic_publish(logs, severity, severity)
        self.assertEqual(pager(), ["error"])
        self.assertEqual(screen(), ["info", "error"])

    def test_topics_select_by_pattern_and_deliver_once(self):
        logs = self.exchange("topic")
        everything = self.subscribe(logs, "#")
        urgent = self.subscribe(logs, "disk.#", "*.fatal")
        keys = ["disk", "disk.fatal", "net.fatal", "net.dns.fatal", "net.info"]
        for key in keys:
            self.channel.basic_publish(logs, key, key)
        self.assertEqual(everything(), keys)
        self.assertEqual(urgent(), ["disk", "disk.fatal", "net.fatal"])

    def test_rpc_replies_carry_their_correlation_id(self):
        requests = self.durable_queue()
        replies = self.channel.queue_declare("", exclusive=True).method.queue
        for n in range(5):
            properties = pika.BasicProperties(reply_to=replies, correlation_id=f"call-{n}")
            self.channel.basic_publish("", requests, str(n), properties)

        server = self.connect()
        for method, asked, body in islice(deliveries(server, requests), 5):
            properties = pika.BasicProperties(correlation_id=asked.correlation_id)
            server.basic_publish("", asked.reply_to, str(int(body) ** 2), properties)
            server.basic_ack(method.delivery_tag)

        answers = islice(deliveries(self.channel, replies, auto_ack=True), 5)
        self.assertEqual(
            {properties.correlation_id: int(body) for _, properties, body in answers},
            {f"call-{n}": n**2 for n in range(5)},
        )

    def test_confirms_tell_the_stored_from_the_unroutable(self):
        queue = self.durable_queue()
        publisher = self.connect()
        publisher.confirm_delivery()
        large = bytes(range(256)) * 2000
        publisher.basic_publish("", queue, large, mandatory=True)
        self.assertEqual(self.channel.basic_get(queue, auto_ack=True)[2], large)

        with self.assertRaises(UnroutableError) as returned:
            publisher.basic_publish("", f"{queue}-absent", "lost", mandatory=True)
        (message,) = returned.exception.messages
        self.assertEqual((message.method.reply_text, message.body), ("NO_ROUTE", b"lost"))

        with self.assertRaises(ChannelClosedByBroker) as closed:
            publisher.basic_publish(f"{queue}-absent", "", "lost")
        self.assertEqual(closed.exception.reply_code, 404)
