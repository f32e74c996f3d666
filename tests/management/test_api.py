"""The management API as amqpstorm's users see it. These tests pass against RabbitMQ too."""

import os
import time
import unittest
import uuid
from urllib.parse import quote, urlsplit

import amqpstorm
from amqpstorm.management import ApiError, ManagementApi

HTTP_URL = os.environ.get("HTTP_URL", "http://127.0.0.1:15672")
AMQP = urlsplit(os.environ.get("AMQP_URL", "amqp://127.0.0.1:5672"))
TIMEOUT_S = 30


def eventually(fetch):
    """Polls, for rates come from samples, and so do RabbitMQ's counts."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := fetch()):
        assert time.monotonic() < deadline, f"nothing in {TIMEOUT_S} s"
        time.sleep(0.05)
    return value


def names(items):
    return [item["name"] for item in items]


class Management(unittest.TestCase):
    def setUp(self):
        self.api = ManagementApi(HTTP_URL, "guest", "guest")
        self.http = self.api.http_client
        self.vhost = self.user = f"test-{uuid.uuid4()}"
        self.api.virtual_host.create(self.vhost)
        self.addCleanup(self.api.virtual_host.delete, self.vhost)
        self.here = {"virtual_host": self.vhost}

    def connect(self, user="guest", password="guest"):
        connection = amqpstorm.Connection(AMQP.hostname, user, password, AMQP.port, **self.here)
        self.addCleanup(connection.close)
        return connection

    def assert_refused(self, status, call, *args, **options):
        with self.assertRaises(ApiError) as refusal:
            call(*args, **options)
        self.assertEqual(refusal.exception.error_code, status)

    def test_the_broker_describes_itself(self):
        overview, (node,) = self.api.overview(), self.api.nodes()
        self.assertEqual(self.api.node(overview["node"])["name"], node["name"])
        self.assertEqual(self.api.cluster_name(), {"name": overview["cluster_name"]})
        self.assertIn(
            ("amqp", AMQP.port), [(x["protocol"], x["port"]) for x in overview["listeners"]]
        )
        self.assertLess(node["mem_used"], node["mem_limit"])
        self.assertEqual((node["mem_alarm"], node["disk_free_alarm"]), (False, False))
        self.assertEqual(self.api.whoami()["tags"], ["administrator"])
        self.assertIn("quorum_queue", names(self.http.get("feature-flags")))

    def test_health_checks(self):
        self.assertEqual(self.api.aliveness_test(self.vhost), {"status": "ok"})
        self.assertEqual(self.api.healthchecks.get(), {"status": "ok"})
        for check in ["alarms", f"port-listener/{AMQP.port}", "protocol-listener/amqp"]:
            self.assertEqual(self.http.get(f"health/checks/{check}")["status"], "ok")
        for check in ["port-listener/1", "protocol-listener/mqtt"]:
            self.assert_refused(503, self.http.get, f"health/checks/{check}")

    def test_queues_are_declared_listed_in_pages_and_deleted(self):
        queue = self.api.queue
        for name in ["c", "a1", "b", "a2", "a3"]:
            queue.declare(name, durable=True, arguments={"x-max-length": 5}, **self.here)
        self.assertEqual(queue.get("b", **self.here)["arguments"]["x-max-length"], 5)
        self.assertEqual(names(queue.list(page_size=2, **self.here)), ["a1", "a2", "a3", "b", "c"])
        found = queue.list(name="^a[13]", use_regex=True, **self.here)
        self.assertEqual(names(found), ["a1", "a3"])
        self.assert_refused(400, queue.declare, "b", durable=True, **self.here)
        queue.delete("b", **self.here)
        self.assert_refused(404, queue.get, "b", **self.here)
        self.assert_refused(404, queue.delete, "b", **self.here)

    def test_a_message_goes_through_bindings_and_is_fetched(self):
        api, here = self.api, self.here
        api.exchange.declare("outer", "topic", **here)
        api.exchange.declare("inner", "fanout", **here)
        api.queue.declare("q", durable=True, **here)
        api.exchange.bind("inner", "outer", "eu.*", **here)
        api.queue.bind("q", "inner", "any", **here)
        (binding,) = api.exchange.bindings("outer", **here)
        self.assertEqual(binding["properties_key"], "eu.%2A")
        self.assertEqual([it["source"] for it in api.queue.bindings("q", **here)], ["", "inner"])

        properties = {"delivery_mode": 2, "headers": {"n": [1, {"ok": True}]}}
        for key, routed in [("eu.new", True), ("us.new", False)]:
            answer = api.basic.publish("héllo", key, "outer", properties=properties, **here)
            self.assertEqual(answer, {"routed": routed})
        for redelivered in [False, True]:
            (got,) = api.basic.get("q", requeue=True, to_dict=True, count=5, **here)
            self.assertEqual(
                (got["payload"], got["payload_bytes"], got["properties"], got["redelivered"]),
                ("héllo", 6, properties, redelivered),
            )
        api.queue.purge("q", **here)
        self.assertEqual(api.basic.get("q", **here), [])

        api.exchange.unbind("inner", "outer", properties_key=quote("eu.%2A"), **here)
        api.queue.unbind("q", "inner", "any", **here)
        api.exchange.delete("outer", **here)
        self.assertEqual(len(api.queue.bindings("q", **here)), 1)
        self.assertNotIn("outer", names(api.exchange.list(**here)))

    def test_a_user_is_made_permitted_and_deleted(self):
        users = self.api.user
        users.create(self.user, "secret", tags="management")
        self.assertEqual(users.get(self.user)["tags"], ["management"])
        own = ManagementApi(HTTP_URL, self.user, "secret")
        self.assertEqual(own.virtual_host.list(), [])
        self.assert_refused(401, own.user.list)
        self.assert_refused(401, own.queue.list, **self.here)

        users.set_permission(self.user, self.vhost, configure_regex="^mine")
        permission = users.get_permission(self.user, self.vhost)
        self.assertEqual(users.get_permissions(self.user), [permission])
        self.assertIn(permission, self.api.virtual_host.get_permissions(self.vhost))
        self.connect(self.user, "secret").channel().queue.declare("mine", durable=True)
        self.assert_refused(401, own.queue.declare, "theirs", durable=True, **self.here)

        users.delete_permission(self.user, self.vhost)
        self.assert_refused(404, users.get_permission, self.user, self.vhost)
        users.delete([self.user])
        self.assert_refused(401, own.whoami)

    def test_a_connection_is_shown_with_its_channel_and_consumer_and_closed(self):
        connection = self.connect()
        channel = connection.channel()
        channel.queue.declare("q", durable=True)
        channel.basic.qos(7)
        channel.basic.consume(print, "q", consumer_tag="worker")

        (consumer,) = eventually(lambda: self.http.get(f"consumers/{self.vhost}"))
        self.assertEqual((consumer["consumer_tag"], consumer["prefetch_count"]), ("worker", 7))
        (shown,) = eventually(lambda: self.http.get(f"vhosts/{self.vhost}/channels"))
        self.assertEqual(self.api.channel.get(shown["name"])["consumer_count"], 1)
        name = shown["connection_details"]["name"]
        self.assertTrue(name.endswith(f" -> {AMQP.hostname}:{AMQP.port}"), name)
        self.assertEqual(self.api.connection.get(name)["client_properties"]["product"], "AMQPStorm")

        self.api.connection.close(name, reason="for the test")
        with self.assertRaisesRegex(amqpstorm.AMQPConnectionError, "for the test"):
            eventually(connection.check_for_errors)

    def test_an_autoscaler_reads_depth_and_rate(self):
        channel = self.connect().channel()
        channel.queue.declare("q", durable=True)
        channel.confirm_deliveries()
        published = 0

        def rate_under_traffic():
            nonlocal published
            published += channel.basic.publish("job", "q")
            stats = self.api.queue.get("q", **self.here).get("message_stats", {})
            return stats.get("publish_details", {}).get("rate")

        self.assertGreater(eventually(rate_under_traffic), 0)
        eventually(lambda: self.api.queue.get("q", **self.here)["messages_ready"] == published)
