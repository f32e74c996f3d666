"""A broker that a test starts, restarts and stops, by the commands that it is given."""

import argparse
import shlex
import subprocess
from typing import IO

from kombu import Connection


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--url", required=True, help="where the broker will listen")
    add("--start", metavar="COMMAND", required=True, help="runs the broker in the foreground")
    add("--stop", metavar="COMMAND", help="for a --start that returns: stops it, keeping its data")


class Broker:
    def __init__(self, options: argparse.Namespace, log: IO[str]) -> None:
        self.options, self.log = options, log

    def start(self) -> None:
        command = shlex.split(self.options.start)
        self.process = subprocess.Popen(command, stdout=self.log, stderr=self.log)
        if self.options.stop and self.process.wait():
            raise RuntimeError(f"the broker did not start: {self.options.start}")
        with Connection(self.options.url) as connection:
            connection.ensure_connection(max_retries=300, interval_start=0.1, interval_step=0)

    def stop(self) -> None:
        if self.options.stop:
            subprocess.run(shlex.split(self.options.stop), check=True)
        else:
            self.process.terminate()
            self.process.wait()
