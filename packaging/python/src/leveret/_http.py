"""Requests to the HTTP API."""

import base64
import io
import json
import urllib.request
from typing import Any
from urllib.error import HTTPError

from ._logins import Login


class ApiError(HTTPError):
    """The broker refused a request. `status` is that of HTTP, and `reason` is the broker's own."""


def request(method: str, url: str, login: Login, body: object) -> Any:
    pair = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
    message = urllib.request.Request(
        url,
        method=method,
        data=None if method == "GET" else json.dumps(body).encode(),
        headers={"Authorization": f"Basic {pair}", "Content-Type": "application/json"},
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(message) as response:
            return json.loads(response.read() or "null")
    except HTTPError as error:
        with error:
            answer = error.read()
        reason = _reason(answer) or error.reason
        raise ApiError(url, error.code, reason, error.headers, io.BytesIO(answer)) from None


def _reason(answer: bytes) -> str:
    try:
        return str(json.loads(answer)["reason"])
    except (ValueError, KeyError, TypeError):
        return answer.decode(errors="replace")
