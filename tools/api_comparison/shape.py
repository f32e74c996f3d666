"""How two replies differ in status, keys and types, and in the values that must be equal."""

import json
from collections import defaultdict
from collections.abc import Iterator

from .target import Json, Reply

# Programs act on these, and they do not depend on the broker or on the moment.
EXACT = frozenset(
    """
    ack_required active apply-to auto_delete consumer_count definition delivery_limit destination
    destination_type durable exchange exclusive filtered_count internal item_count page page_count
    page_size pattern payload payload_bytes payload_encoding priority properties_key
    protected_from_deletion routed routing_key source status tags tracing
    """.split()
)


def type_name(value: Json) -> str:
    names = {bool: "boolean", int: "integer", float: "float", str: "string", list: "list"}
    return "null" if value is None else names.get(type(value), "object")


class Shape:
    """What is found at each path, such as `[].queue.name`. A list's items are taken together."""

    def __init__(self, body: Json, node: str) -> None:
        self.types: dict[str, set[str]] = defaultdict(set)
        self.values: dict[str, set[str]] = defaultdict(set)
        self.node = node
        self.add("", body)

    def add(self, path: str, value: Json) -> None:
        self.types[path].add(type_name(value))
        if isinstance(value, list):
            for item in value:
                self.add(f"{path}[]", item)
        elif isinstance(value, dict):
            for key, item in value.items():
                below = f"{path}.{'NODE' if key == self.node else key}"
                self.add(below, item)
                if key in EXACT:
                    self.values[below].add(json.dumps(item, sort_keys=True))

    def lacks(self, path: str) -> bool:
        """Only the outermost missing key counts, and an empty list says nothing of its items."""
        is_key = not path.endswith("[]")
        return is_key and path not in self.types and "object" in self.types.get(parent(path), ())


def parent(path: str) -> str:
    return path.rpartition(".")[0]


def differences(reference: Reply, other: Reply, nodes: tuple[str, str]) -> Iterator[str]:
    if reference.status != other.status:
        yield f"status {reference.status}, here {other.status}"
        return
    for header in ["www-authenticate", "location"]:
        # A challenge may have further parameters.
        want, got = (it.headers.get(header, "").split(",")[0] for it in (reference, other))
        if want and want != got:
            yield f"header {header} {want!r}, here {got!r}"
    if reference.body is None and reference.status >= 400:
        return
    theirs, ours = Shape(reference.body, nodes[0]), Shape(other.body, nodes[1])
    yield from (f"missing {path}" for path in theirs.types if ours.lacks(path))
    yield from (f"added {path}" for path in ours.types if theirs.lacks(path))
    for path in theirs.types.keys() & ours.types.keys():
        # A reader of floats takes an integer, and not the reverse.
        allowed = theirs.types[path] | ({"integer"} if "float" in theirs.types[path] else set())
        if not ours.types[path] <= allowed:
            want, got = ("/".join(sorted(it.types[path])) for it in (theirs, ours))
            yield f"type of {path or '.'} {want}, here {got}"
        elif theirs.values[path] != ours.values[path]:
            only = theirs.values[path] - ours.values[path], ours.values[path] - theirs.values[path]
            want, got = (" ".join(sorted(it)) or "none such" for it in only)
            yield f"value of {path} {want}, here {got}"
