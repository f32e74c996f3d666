"""Decides who logs in, and writes those logins into a copy of the definitions.

A reset goes back to the definitions. Logins that were made over the API would be lost by it, and a
client that reconnects at once would be refused before they could be made again.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ._flags import setting

Definitions = dict[str, Any]

GUEST = "guest"
ADMIN = "leveret-test"


@dataclass(frozen=True)
class Login:
    user: str
    password: str
    vhost: str

    def url(self, plain_url: str) -> str:
        user, password = quote(self.user, safe=""), quote(self.password, safe="")
        path = "" if self.vhost == "/" else "/" + quote(self.vhost, safe="")
        return plain_url.replace("://", f"://{user}:{password}@", 1) + path


@dataclass(frozen=True)
class Logins:
    client: Login
    admin: Login
    # None if the broker has both logins without help.
    definitions: Definitions | None = None


def read(path: str) -> Definitions | None:
    """None for a file that makes no sense here. The broker is better at saying why."""
    try:
        definitions: Definitions = json.loads(Path(path).read_bytes())
        _names(definitions, "users")
        _names(definitions, "vhosts")
        is_sound = definitions and isinstance(definitions.get("permissions") or [], list)
    except (OSError, ValueError, AttributeError, KeyError, TypeError):
        return None
    return definitions if is_sound else None


def choose(
    definitions: Definitions | None,
    flags: Sequence[str],
    user: str | None,
    password: str | None,
    vhost: str | None,
) -> Logins:
    guest = Login(GUEST, GUEST, vhost or setting("default-vhost", flags) or "/")
    if definitions is None:
        return Logins(guest, guest)
    users = _names(definitions, "users")
    # Creating what is misspelt would give the test rights that production does not.
    _check("user", user, users)
    _check("vhost", vhost, _names(definitions, "vhosts"))
    if not user and (first_password := setting("default-password", flags)):
        user, password = setting("default-user", flags) or GUEST, password or first_password
    if not (users or user or password or vhost):
        return Logins(guest, guest)

    user = user or (GUEST if not users or (GUEST in users and not vhost) else ADMIN)
    client = replace(guest, user=user, password=password or user)
    admin = client if user == ADMIN else replace(guest, user=ADMIN, password=ADMIN)
    return Logins(client, admin, _with_login(_with_login(definitions, admin), client))


def _names(definitions: Definitions, kind: str) -> list[str]:
    return [it["name"] for it in definitions.get(kind) or []]


def _check(kind: str, name: str | None, names: list[str]) -> None:
    if name and names and name not in names:
        raise ValueError(f"the definitions have no {kind} {name!r}, only {names}")


def _with_login(definitions: Definitions, login: Login) -> Definitions:
    """A user who is there keeps all but the password. A new one may do everything everywhere."""
    users, vhosts, permissions = (
        list(definitions.get(kind) or []) for kind in ("users", "vhosts", "permissions")
    )
    if login.vhost not in _names(definitions, "vhosts"):
        vhosts.append({"name": login.vhost})
    if login.user not in _names(definitions, "users"):
        users.append({"name": login.user, "tags": ["administrator"]})
        rights = {"user": login.user, "configure": ".*", "write": ".*", "read": ".*"}
        permissions += [{**rights, "vhost": it["name"]} for it in vhosts]
    for index, user in enumerate(users):
        if user["name"] == login.user:
            users[index] = {**user, "password": login.password}
            users[index].pop("password_hash", None)
            users[index].pop("hashing_algorithm", None)
    return {**definitions, "users": users, "vhosts": vhosts, "permissions": permissions}
