"""The calls that both brokers get, in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from .routes import ROUTES, parameters, path
from .target import EVERYTHING, POLICY, USERS, Json


@dataclass(frozen=True)
class Call:
    method: str
    route: str
    # What sets it apart from the plain call of its route.
    case: str = ""
    body: Json = None
    parts: dict[str, str] = field(default_factory=dict)
    query: str = ""
    user: str | None = "guest"

    def path(self) -> str:
        return path(self.route, **self.parts) + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        return f"{self.method} {self.route} [{self.case}]"


QUEUE, EXCHANGE = "queues/:vhost/:queue", "exchanges/:vhost/:exchange"
PUBLISH, GET = f"{EXCHANGE}/publish", f"{QUEUE}/get"
BINDINGS = "bindings/:vhost/e/:source/:dtype/:destination"
MESSAGE = {"routing_key": "k", "properties": {}, "payload": "aGk=", "payload_encoding": "string"}
FILE = {"queues": [{"vhost": "compare", "name": "imported", "durable": True, "arguments": {}}]}

# A valid body for each route that takes one, with all of its fields.
BODIES: dict[tuple[str, str], dict[str, Json]] = {
    ("PUT", "cluster-name"): {"name": "compared"},
    ("PUT", QUEUE): {"durable": True, "auto_delete": False, "arguments": {}},
    ("PUT", EXCHANGE): {
        "type": "direct",
        "durable": True,
        "auto_delete": False,
        "internal": False,
        "arguments": {},
    },
    ("POST", PUBLISH): MESSAGE,
    ("POST", GET): {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto", "truncate": 9},
    ("POST", f"{QUEUE}/actions"): {"action": "sync"},
    ("POST", BINDINGS): {"routing_key": "new", "arguments": {}},
    ("PUT", "vhosts/:vhost"): {
        "description": "d",
        "tags": "a,b",
        "default_queue_type": "quorum",
        "tracing": False,
    },
    ("PUT", "users/:user"): {"password": "p", "tags": "management"},
    ("POST", "users/bulk-delete"): {"users": ["nobody"]},
    ("PUT", "permissions/:vhost/:user"): EVERYTHING,
    ("PUT", "topic-permissions/:vhost/:user"): {"exchange": "x", "write": ".*", "read": ".*"},
    ("PUT", "policies/:vhost/:name"): POLICY | {"pattern": "^none$", "priority": 1},
    ("PUT", "operator-policies/:vhost/:name"): POLICY | {"pattern": "^none$", "priority": 1},
    ("PUT", "parameters/:component/:vhost/:name"): {"value": POLICY | {"pattern": "^none$"}},
    ("PUT", "global-parameters/:name"): {"value": {"a": 1}},
    ("PUT", "vhost-limits/:vhost/:name"): {"value": 1000},
    ("PUT", "user-limits/:user/:name"): {"value": 1000},
    ("POST", "definitions"): FILE,
    ("POST", "definitions/:vhost"): FILE,
    ("POST", "all-configuration"): FILE,
    ("POST", "queues/quorum/:vhost/:queue/replicas/add"): {"node": "rabbit@nowhere"},
    ("DELETE", "queues/quorum/:vhost/:queue/replicas/delete"): {"node": "rabbit@nowhere"},
}

NOT_OBJECTS = {"no body": b"", "cut short": b'{"a":', "a list": b"[1]", "not UTF-8": b'{"\xff":1}'}
WRONG_VALUES: list[Json] = [None, "", "text", -1, True, [], {}]
NUMBERS: list[Json] = [0, 1, -1, 255, 256, 2**31, 2**32, 2**53, 2**63 - 1, 1.0, 1.5, "1"]
LIMITS = ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"]

# Fields that are laid over the valid body, one set at a time.
VARIANTS: dict[tuple[str, str], list[dict[str, Json]]] = {
    ("PUT", QUEUE): [
        {"type": ""},
        {"type": "quorum"},
        {"durable": "true", "auto_delete": "false"},
        {"node": None, "vhost": "compare", "unknown": 1},
        {"exclusive": True},
        *({"arguments": {"x-queue-type": it}} for it in ["quorum", "stream", "", "undefined", "x"]),
        {"arguments": {"x-queue-type": "quorum", "x-delivery-limit": -1}},
        {"arguments": {"x-queue-type": "quorum", "x-delivery-limit": 100_000}},
        {"arguments": {"x-overflow": "never"}},
        {"arguments": {"x-dead-letter-routing-key": "k"}},
        {"arguments": {"a": [1, 2.5, "b", {"c": True}]}},
        {"arguments": {"a": None}},
        *(
            {"arguments": {f"x-{key}": number}}
            for key in [*LIMITS[:4], "max-priority", "consumer-timeout"]
            for number in NUMBERS
            # That queue would be gone before it is read back.
            if (key, number) not in [("expires", 1), ("expires", 255), ("expires", 256)]
        ),
    ],
    ("PUT", EXCHANGE): [
        *({"type": it} for it in ["fanout", "topic", "headers", "x-consistent-hash"]),
        {"type": "x-local-random"},
        {"durable": "false", "internal": "true"},
        {"arguments": {"alternate-exchange": "y"}},
        {"arguments": {"alternate-exchange": 1}},
    ],
    ("POST", PUBLISH): [
        {"routing_key": "nowhere"},
        *(
            {"payload": it, "payload_encoding": "base64"}
            for it in ["aGk=", "aG\nk=\n", "aG\r\nk=", "aGk", "aGl=", "*"]
        ),
        *(
            {"properties": {key: number}}
            for key in ["delivery_mode", "priority", "timestamp", "expiration", "message_id"]
            for number in [1, 2, "1", 256, 2**32, -1, 1.5, None]
        ),
        {"properties": {"headers": []}},
        {"properties": {"headers": {"a": [1, {"b": 2.5}], "CC": ["k"]}}},
        {"properties": {"headers": {"CC": "k"}}},
        {"properties": {"user_id": "spare"}},
        {"properties": {"unknown": 1}},
    ],
    ("POST", GET): [
        {"count": "1", "truncate": "1", "encoding": "base64"},
        *({key: number} for key in ["count", "truncate"] for number in [0, 1.0, 2**32, 2**64]),
        *({"ackmode": it} for it in ["reject_requeue_true", "reject_requeue_false", "peek"]),
        {"ackmode": "ack_requeue_false"},
    ],
    ("POST", BINDINGS): [
        *({"routing_key": it} for it in ["a b", "a+b", "a~b", "#", "a/b%", "é"]),
        *(
            {"routing_key": key, "arguments": arguments}
            for key in ["", "a b"]
            for arguments in [
                {"x-match": "any", "b": 1, "a": "a text of more than twelve bytes"},
                {"a": [True, False, -1, 2**27, -(2**27) - 1, 2**40, -(2**62), 0.0, 2.5, "", []]},
                {"a": {"c": {}, "b": "é"}},
            ]
        ),
    ],
    ("PUT", "vhosts/:vhost"): [
        {"tags": ["a", "b"]},
        {"tracing": True},
        {"default_queue_type": "stream"},
        {"protected_from_deletion": True},
    ],
    ("PUT", "users/:user"): [
        {"tags": ["management", "other"]},
        {"limits": {"max-connections": 5}},
        {"permissions": {"compare": EVERYTHING}},
    ],
    ("PUT", "permissions/:vhost/:user"): [{"read": it} for it in ["(", "^(?!a)", r"^\w{1,255}$"]],
    ("PUT", "policies/:vhost/:name"): [
        *({"apply-to": it} for it in ["all", "exchanges", "quorum_queues", "streams"]),
        *({"priority": number} for number in NUMBERS),
        *({"definition": {key: number}} for key in LIMITS for number in [*NUMBERS, 100_000]),
        *({"definition": {key: 1}} for key in ["mesage-ttl", "x-message-ttl", "overflow"]),
        {"pattern": "("},
    ],
    ("PUT", "operator-policies/:vhost/:name"): [{"definition": {"dead-letter-exchange": "x"}}],
    ("PUT", "vhost-limits/:vhost/:name"): [{"value": number} for number in NUMBERS],
    ("PUT", "user-limits/:user/:name"): [{"value": number} for number in NUMBERS],
}

LISTS = ["queues/:vhost", "exchanges/:vhost", "connections", "channels", "vhosts", "users"]
QUERIES = [
    "columns=name",
    "columns=name&sort=name&sort_reverse=true",
    "columns=name&page=1&page_size=1",
    "columns=name&page=1&name=q&use_regex=false&pagination=true",
    "columns=name&page=1&use_regex=true&name=%5E((%3F!uorum).)*%24",
    "columns=name&page=1&use_regex=true&name=(",
    "columns=name&page=1&page_size=500",
    "columns=name&page=1&page_size=501",
    "columns=name&page_size=1000",
    "columns=name&page=0",
    "columns=name&page=x",
    "columns=name&page=999",
    "columns=name&page=&page_size=",
    "columns=name&lengths_age=60&lengths_incr=5",
]
OTHER_READS = [
    Call("GET", QUEUE, "quorum", parts={"queue": "quorum"}),
    Call("GET", QUEUE, "consumed", parts={"vhost": "%2F", "queue": "consumed"}),
    Call("GET", QUEUE, "samples", query="columns=messages_details&lengths_age=9&lengths_incr=5"),
    Call("GET", "queues/:vhost", "no stats", query="disable_stats=true&enable_queue_totals=true"),
    Call("GET", EXCHANGE, "default", parts={"exchange": "amq.default"}),
    Call("GET", BINDINGS, "to an exchange", parts={"dtype": "e", "destination": "y"}),
    Call("GET", "nodes/:node", "memory", query="memory=true&columns=memory"),
    Call("GET", "queues/quorum/:vhost/:queue/status", "classic", parts={"queue": "q"}),
    Call("GET", "health/checks/port-listener/:port", "closed", parts={"port": "1"}),
    *(
        Call("GET", "health/checks/protocol-listener/:protocols", it, parts={"protocols": it})
        for it in ["amqp0.9.1", "AMQP091,management", "amqps"]
    ),
]
OTHER_CHANGES = [
    Call("DELETE", QUEUE, "not empty", query="if-empty=true"),
    Call("PUT", QUEUE, "again", BODIES["PUT", QUEUE] | {"arguments": {"x-queue-type": "classic"}}),
    Call("PUT", QUEUE, "inequivalent", {"durable": False}),
    Call("PUT", QUEUE, "reserved", {"durable": True}, {"queue": "amq.q"}),
    Call("PUT", QUEUE, "long name", {"durable": True}, {"queue": "n" * 256}),
    Call("PUT", EXCHANGE, "inequivalent", {"type": "fanout", "durable": True}),
    Call("PUT", EXCHANGE, "reserved", {"type": "direct"}, {"exchange": "amq.x"}),
    Call("PUT", EXCHANGE, "default", {"type": "direct"}, {"exchange": "amq.default"}),
    Call("POST", BINDINGS, "default", {}, {"source": "amq.default"}),
    Call("POST", BINDINGS, "to an exchange", {}, {"dtype": "e", "destination": "y"}),
    Call("POST", PUBLISH, "default", MESSAGE | {"routing_key": "q"}, {"exchange": "amq.default"}),
    Call("DELETE", EXCHANGE, "in use", query="if-unused=true"),
    Call("DELETE", EXCHANGE, "built in", parts={"exchange": "amq.direct"}),
    Call("DELETE", f"{QUEUE}/contents", "unknown parameter", query="dry-run=true"),
]
# A call that makes one of these gives it a new name, so that no call depends on another.
MADE = {
    QUEUE: "queue",
    EXCHANGE: "exchange",
    "vhosts/:vhost": "vhost",
    "users/:user": "user",
    "policies/:vhost/:name": "name",
    "operator-policies/:vhost/:name": "name",
    "parameters/:component/:vhost/:name": "name",
    "global-parameters/:name": "name",
}
_numbers = count()


def new_name(method: str, route: str) -> dict[str, str]:
    return {MADE[route]: f"new-{next(_numbers)}"} if method == "PUT" and route in MADE else {}


def with_each_user_and_missing_object(method: str, route: str) -> Iterator[Call]:
    body = BODIES.get((method, route))
    # The other calls go on using the vhost.
    spare = {"vhost": "spare"} if (method, route) == ("DELETE", "vhosts/:vhost") else {}
    for name in parameters(route):
        if method != "PUT" or MADE.get(route) != name:
            yield Call(method, route, f"no such {name}", body, {name: "missing"})
    for user in [None, *USERS, "guest"]:
        case = {None: "no login", "guest": ""}.get(user, f"as {user}")
        yield Call(method, route, case, body, spare | new_name(method, route), user=user)


def with_each_body(method: str, route: str) -> Iterator[Call]:
    valid = BODIES[method, route]
    bodies: dict[str, Json] = dict(NOT_OBJECTS)
    for name in valid:
        bodies[f"without {name}"] = {key: it for key, it in valid.items() if key != name}
    wrong = [{name: value} for name in valid for value in WRONG_VALUES]
    for fields in wrong + VARIANTS.get((method, route), []):
        bodies[" ".join(f"{key}={value!r}" for key, value in fields.items())] = valid | fields
    for case, body in bodies.items():
        yield Call(method, route, case, body, new_name(method, route))


def reads() -> Iterator[Call]:
    for route in ROUTES:
        yield from with_each_user_and_missing_object("GET", route)
    yield from (Call("GET", route, query, query=query) for route in LISTS for query in QUERIES)
    yield from OTHER_READS


def changes() -> Iterator[Call]:
    """Every method goes to every route, so that one which only one broker serves is found."""
    # These come while the queue still has its first message.
    yield from OTHER_CHANGES
    for method, route in BODIES:
        yield from with_each_body(method, route)
    for method in ["PUT", "POST", "DELETE"]:
        for route in ROUTES:
            yield from with_each_user_and_missing_object(method, route)
