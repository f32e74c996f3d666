"""The differences from RabbitMQ that Leveret means to have.

Each subject is a row of the table under "The HTTP API" in docs/compatibility.md. Its patterns are
matched against whole findings, which read `METHOD route [case]: difference`.
"""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/compatibility.md"
HEADING = "## The HTTP API"


def finding(call: str, case: str, difference: str) -> str:
    return rf"(?:{call}) \[(?:{case})\]: (?:afterwards )?(?:{difference})"


def status(call: str, case: str, theirs: int | str, ours: int | str) -> str:
    return finding(call, case, f"status (?:{theirs}), here (?:{ours})")


def keys(verb: str, routes: str, names: str) -> str:
    """Keys that are missing or added at any depth, with their rates."""
    return finding(
        f"GET (?:{routes})", ANY, rf"{verb} \S*\.(?:{'|'.join(names.split())})(_details)?"
    )


ANY = ".*"
LESSER = "as (management|policymaker|monitoring|outsider)"
QUEUE, EXCHANGE = "queues/:vhost/:queue", "exchanges/:vhost/:exchange"
QUEUES = f"queues|queues/detailed|queues/:vhost|{QUEUE}"
EXCHANGES = f"exchanges|exchanges/:vhost|{EXCHANGE}"
CHANNELS = "channels|channels/:channel|connections/:connection/channels"
CONNECTIONS = "connections|connections/:connection"
VHOSTS = "vhosts|vhosts/:vhost"
BINDINGS = "bindings/:vhost/e/:source/:dtype/:destination"
DEFINITIONS = "definitions|definitions/:vhost|all-configuration"
TRAFFIC = "publish ack deliver deliver_get deliver_no_ack get get_no_ack redeliver"

DELIBERATE: dict[str, list[str]] = {
    "Routes for what is absent": [
        status(r"\w+ (config/effective|login|auth/attempts/\S+)", ANY, ANY, 404),
        status(r"\w+ queues/quorum/\S*replicas/\S+", ANY, ANY, 404),
        status(rf"\w+ ({QUEUE}/actions|connections/:connection/sessions)", ANY, ANY, 404),
    ],
    "`x-local-random`": [
        status(f"PUT {EXCHANGE}", "type='x-local-random'", 201, 400),
    ],
    "Requests that crash a handler": [status(ANY, ANY, 500, "20[014]|40[014]")],
    "`reason`": [finding(ANY, ANY, r"type of \.reason list, here string")],
    "Figures that are not counted": [
        keys("missing", ANY, "idle_since get_empty"),
        keys("missing", f"nodes.*|{EXCHANGES}|{CONNECTIONS}|{CHANNELS}", "samples avg avg_rate"),
        keys("missing", "overview", "disk_reads disk_writes"),
        keys("missing", "nodes|nodes/:node", r"io_(read|write|seek|reopen)_\w+"),
        keys("missing", f"overview|{VHOSTS}", "confirm return_unroutable drop_unroutable"),
        keys("missing", VHOSTS, "recv_oct send_oct"),
        keys("missing", CONNECTIONS, "recv_cnt send_cnt ssl_hash ssl_key_exchange"),
        keys("missing", CONNECTIONS, "peer_cert_validity"),
        keys("missing", CHANNELS, "ack deliver deliver_no_ack get get_no_ack redeliver"),
        keys("missing", CHANNELS, "confirm return_unroutable drop_unroutable"),
        keys("missing", EXCHANGES, "publish_out"),
        keys("missing", QUEUES, "message_bytes(_dlx|_paged_out|_persistent|_ram|_unacknowledged)?"),
        keys("missing", QUEUES, r"messages_\w*(ram|paged_out|persistent|high|normal|returned)"),
        keys(
            "missing", QUEUES, "consumer_(capacity|utilisation) head_message_timestamp publishers"
        ),
    ],
    "Erlang's tables and socket options": [
        finding(r"GET nodes/:node/memory/ets\S*", ANY, "missing .*"),
        keys("missing", "overview", r"socket_opts\.\w+"),
    ],
    "The head of an export": [
        keys("missing", DEFINITIONS, r"product_(name|version) explanation original_\w+_name"),
        finding("GET definitions/:vhost", ANY, r"missing \.(metadata|description|limits)"),
    ],
    "Fields of Leveret's own": [
        keys("added", "overview", "leveret"),
        keys("added", DEFINITIONS, "leveret_version leveret_format default_queue_type"),
        keys("added", VHOSTS, "lavinmq_rules"),
        keys("added", f"{QUEUES}|{EXCHANGES}", "messages_dropped messages_dead_lettered"),
        keys("added", CHANNELS, "global_prefetch_count"),
        keys("added", f"consumers.*|{QUEUE}|channels/:channel", "messages_unacknowledged"),
        keys("added", EXCHANGES, "effective_policy_definition messages_delayed"),
        finding(f"POST ({QUEUE}/get|{EXCHANGE}/publish)", ANY, r"added \S*\.(id|state|death)"),
        keys("added", QUEUES, "messages_in_back_off messages_dlx messages_awaiting_ack"),
        keys("added", QUEUES, "terms full user user_provided_name global_prefetch_count"),
        keys("added", f"consumers.*|{CHANNELS}", "user_provided_name global_prefetch_count"),
        keys("added", QUEUES, "first_offset next_offset stored_offsets"),
    ],
    "A field with nothing to show": [
        keys("added", ANY, f"message_stats publish_in {TRAFFIC}"),
        keys("added", "overview", r"node consumers messages\w* listeners contexts"),
        keys("added", f"{QUEUES}|{EXCHANGES}", r"\w*policy delivery_limit \w+_consumer_tag"),
        keys("added", CONNECTIONS, "user_provided_name"),
        finding(f"GET {QUEUE}", "samples", r"added \S+\.avg(_rate)?"),
        finding(f"GET ({QUEUES})", ANY, r"type of \S+(policy|delivery_limit) \w+, here \S*null\S*"),
        finding(f"GET ({QUEUES})", ANY, r"value of \S+delivery_limit none such, here null"),
        finding(
            "GET connections/:connection", ANY, r"type of \.(ssl|peer_cert)_\w+ string, here null"
        ),
    ],
    "Short forms of lists": [
        finding("GET vhosts", "columns=.*", "missing .*"),
        finding("GET queues/:vhost", "no stats", "(added|type of|value of) .*"),
        finding("GET connections/username/:username", ANY, "added .*"),
    ],
    "`x-queue-type` in `arguments`": [keys("missing", QUEUES, r"x-queue-type")],
    "An empty object": [
        finding("PUT global-parameters/:name", "value={}", r"type of \.value list, here object")
    ],
    "Loose forms of fields": [
        status(r"(PUT|POST) \S+", r".*(None|'1')}?", 400, "20[014]"),
        status(f"POST {EXCHANGE}/publish", "without (properties|payload_encoding)", 400, 200),
        status(r"PUT \w+-limits/\S+", r"value=1\.0", 400, 204),
        finding(r"PUT policies/\S+", r"priority=1\.0", r"value of \.priority 1\.0, here 1"),
        status(f"POST {QUEUE}/get", "without (count|encoding)|ackmode='peek'", 400, 200),
    ],
    "Values of the wrong type or range": [
        status("PUT cluster-name", r"name=\[\]", 204, 400),
        status("PUT vhosts/:vhost", "description=.*", 201, 400),
        status(r"PUT topic-permissions/\S+", r"\w+=(None|True|\[\])", "20[14]", 400),
        status(f"PUT {QUEUE}", r"arguments={'x-consumer-timeout': (-1|1\.[05]|'1')}", 201, 400),
        status(r"PUT \S*policies/\S+", r"priority=1\.5", 201, 400),
        status(f"POST {BINDINGS}", "routing_key=True", 201, 400),
        finding(f"POST {BINDINGS}", "routing_key=None", ".*null.*"),
        status(f"POST {EXCHANGE}/publish", r"properties={'\w+': (-1|256|4294967296)}", 200, 400),
        status(f"POST {QUEUE}/get", "count=-1", 200, 400),
    ],
    "`exclusive` and `protected_from_deletion` in a PUT": [
        finding(f"PUT {QUEUE}", "exclusive=True", r"value of \.durable false, here true"),
        finding("PUT vhosts/:vhost", "protected_from_deletion=True", "value of .*false, here true"),
    ],
    "An unknown parameter or limit, an empty import": [
        status(r"DELETE \S+", "unknown parameter", 204, 400),
        status(r"DELETE \w+-limits/\S+", "no such name", 204, 400),
        status(f"POST ({DEFINITIONS})", r"no body|without queues|queues=\[\]", 204, 400),
    ],
    "A missing vhost": [
        status(rf"GET (\S+/bindings\S*|{BINDINGS})", "no such vhost", 200, 404),
        status("GET definitions/:vhost", "no such vhost", 400, 404),
    ],
    "Who may read": [
        status(r"GET (\S*policies/:vhost/:name|vhosts/:vhost)", LESSER, 401, 200),
        status(r"GET (parameters(/:component)?|connections/username/:username)", LESSER, 401, 200),
        finding("GET bindings", "as monitoring", r'value of \S+ none such, here "consumed"'),
    ],
    "Who may not": [
        status(r"\w+ (global-parameters|user-limits)\S*", LESSER, "20[014]", 401),
        status("GET consumers/:vhost", "as outsider", 200, 401),
        status("GET queues/quorum/:vhost/:queue/status", "as outsider", 200, 401),
        status(r"(PUT|DELETE) parameters/\S+", "as policymaker", "20[14]", 401),
    ],
    "Another user's connection": [
        status(r"(GET|DELETE) (connections/:connection\S*|channels/:channel)", LESSER, 401, 404),
    ],
    "`GET` of a vhost's deletion protection": [
        status("GET vhosts/:vhost/deletion/protection", ANY, "401|404|500", 405),
    ],
    "Topic permissions": [
        status(r"PUT topic-permissions/\S+", "exchange='(text)?'", 204, 201),
        status(r"DELETE topic-permissions/\S+", "no such exchange", 204, 404),
    ],
    "The keys of a policy": [
        status(r"PUT \S*policies/\S+", "definition={}", 400, 201),
        status(r"PUT operator-policies/\S+", "definition={'dead-letter-exchange': 'x'}", 400, 201),
    ],
    "Components of parameters": [
        status(r"PUT parameters/\S+", "no such component", 400, 201),
    ],
    # The comparison runs RabbitMQ without the plugins for links, so it finds none of these.
    "Passwords in the URIs of [links](links.md)": [],
    "Imported shovels and upstreams": [],
    "A shovel's own route": [],
    "The states of links": [],
}


def subject_of(finding: str) -> str | None:
    for subject, patterns in DELIBERATE.items():
        if any(re.fullmatch(pattern, finding) for pattern in patterns):
            return subject
    return None


def subjects_on_page() -> list[str]:
    section = PAGE.read_text().split(f"{HEADING}\n")[1].split("\n#")[0]
    rows = [line for line in section.splitlines() if line.startswith("| ")]
    return [row.split("|")[1].strip() for row in rows[2:]]
