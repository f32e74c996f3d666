"""A broker and its test controls."""

import json
import os
import tempfile
from pathlib import Path
from typing import IO, Any, Self

from . import _flags, _http, _logins
from ._process import Process, StartError


class Broker:
    """A broker on free ports, which is ready when the constructor returns.

    `flags` go to the program. `url` logs in to `vhost` as `user`. A user of the `definitions` keeps
    the rights that they give, and gets `password`, which is by default the user's name.
    The log goes to `log`, or to standard error.
    """

    def __init__(
        self,
        *flags: str,
        definitions: str | os.PathLike[str] | None = None,
        user: str | None = None,
        password: str | None = None,
        vhost: str | None = None,
        log: IO[str] | None = None,
    ) -> None:
        path, others = _flags.take("definitions", flags)
        path = os.fspath(definitions) if definitions else path
        logins = _logins.choose(_logins.read(path) if path else {}, flags, user, password, vhost)
        self._process = _start(others, path, logins.definitions, log)
        self._admin = logins.admin
        self.process = self._process.child
        self.ready: dict[str, Any] = self._process.ready
        self.user: str = logins.client.user
        self.password: str = logins.client.password
        self.vhost: str = logins.client.vhost
        self.url: str = logins.client.url(self.ready["amqp_url"])
        self.admin_url: str = logins.admin.url(self.ready["amqp_url"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.stop()

    def advance_clock(self, seconds: float) -> None:
        """Returns once all that fell due on the way has happened."""
        self.api("POST", "test/clock", advance_ms=round(seconds * 1000))

    def reset(self) -> None:
        """Closes all connections and goes back to the definitions."""
        self.api("POST", "test/reset")

    def wait_for_depth(
        self, queue: str, depth: int, *, vhost: str | None = None, timeout: float = 5
    ) -> None:
        """Fails unless the queue has exactly `depth` ready messages within `timeout` seconds."""
        __tracebackhide__ = True
        vhost, timeout_ms = vhost or self.vhost, round(timeout * 1000)
        answer = self.api(
            "POST", "test/wait", vhost=vhost, queue=queue, depth=depth, timeout_ms=timeout_ms
        )
        if not answer["reached"]:
            raise AssertionError(f"{queue} has {answer['depth']} ready messages, not {depth}")

    def inject(self, fault: str, queue: str | None = None) -> None:
        """Commits a fault at the next chance, on this queue or on any."""
        self.api("POST", "test/fault", fault=fault, queue=queue)

    def api(self, method: str, path: str, **body: object) -> Any:
        """Asks for `/api/{path}` as an administrator. A refusal raises `ApiError`."""
        return _http.request(method, f"{self.ready['http_url']}/api/{path}", self._admin, body)


def _start(
    flags: list[str], path: str | None, changed: _logins.Definitions | None, log: IO[str] | None
) -> Process:
    if changed is None:
        return Process([*flags, f"--definitions={path}"] if path else flags, log)
    with tempfile.TemporaryDirectory(prefix="leveret-") as directory:
        copy = Path(directory, "definitions.json")
        copy.write_text(json.dumps(changed))
        try:
            return Process([*flags, f"--definitions={copy}"], log)
        except StartError as error:
            name = f"a copy of {path}" if path else "the logins"
            raise StartError(str(error).replace(str(copy), name)) from None
