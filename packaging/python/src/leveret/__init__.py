"""Leveret as a child process, for tests."""

from ._broker import Broker
from ._http import ApiError
from ._process import StartError, find_program

__all__ = ["PROGRAM", "ApiError", "Broker", "StartError"]

PROGRAM = find_program()
