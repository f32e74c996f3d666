"""Reads the settings that the program will see."""

import os
from collections.abc import Sequence


def take(name: str, flags: Sequence[str]) -> tuple[str | None, list[str]]:
    """The value of `--name` or else of its variable, and the other flags."""
    for index, flag in enumerate(flags):
        if flag == f"--{name}" and index + 1 < len(flags):
            return flags[index + 1], [*flags[:index], *flags[index + 2 :]]
        if flag.startswith(f"--{name}="):
            return flag.partition("=")[2], [*flags[:index], *flags[index + 1 :]]
    return os.environ.get(f"LEVERET_{name.upper().replace('-', '_')}") or None, list(flags)


def setting(name: str, flags: Sequence[str]) -> str | None:
    return take(name, flags)[0]
