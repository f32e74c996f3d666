"""The `broker` fixture, with its ini options and its marker."""

from collections.abc import Iterator
from typing import Any

import pytest

from ._broker import Broker

OPTIONS = {
    "definitions": "a definitions file, relative to pytest's root directory",
    "user": "the user of broker.url",
    "password": "the password to give that user",
    "vhost": "the vhost of broker.url",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("leveret_flags", "flags for each broker", type="args")
    for name, meaning in OPTIONS.items():
        parser.addini(f"leveret_{name}", meaning)


def pytest_configure(config: pytest.Config) -> None:
    keywords = ", ".join(f"{name}=None" for name in OPTIONS)
    config.addinivalue_line("markers", f"leveret(*flags, {keywords}): sets up the broker fixture")


@pytest.fixture
def broker(request: pytest.FixtureRequest) -> Iterator[Broker]:
    """A new Leveret broker for this test, in memory unless its flags name a data directory."""
    config = request.config
    flags: list[str] = list(config.getini("leveret_flags"))
    options: dict[str, Any] = {name: config.getini(f"leveret_{name}") or None for name in OPTIONS}
    for marker in reversed(list(request.node.iter_markers("leveret"))):
        flags += marker.args
        options |= marker.kwargs
    if options["definitions"]:
        options["definitions"] = config.rootpath / options["definitions"]
    has_directory = any(flag.partition("=")[0] == "--data-dir" for flag in flags)
    if not has_directory and "--in-memory" not in flags:
        flags.append("--in-memory")
    with Broker(*flags, **options) as started:
        yield started
