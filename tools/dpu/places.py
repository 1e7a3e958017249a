"""Places in which commands run, and the services that are kept running there."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 180
Word = str | Path


class Failure(Exception):
    """Something could not be set up. The text is for a person."""


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.02)


@dataclass(frozen=True)
class Place:
    """A namespace, or a user of a guest. The prefix makes a command run there."""
    prefix: Sequence[Word] = ()

    def within(self, *words: Word) -> "Place":
        return Place([*self.prefix, *words])

    def run(self, *command: Word) -> str:
        done = subprocess.run([*self.prefix, *command], stdin=subprocess.DEVNULL, text=True,
                              errors="replace", capture_output=True, timeout=PATIENCE_SECONDS)
        if done.returncode != 0:
            raise Failure(f"{shlex.join(map(str, command))} ended with status {done.returncode}:\n"
                          f"{done.stdout}{done.stderr}")
        return done.stdout

    def script(self, text: str) -> str:
        return self.run("sh", "-ec", text)

    def stat(self) -> Any:
        return json.loads(self.run("spindrift", "stat", "--json"))


class Service:
    """A process whose output is added to a log. It does not outlive its parent."""

    def __init__(self, place: Place, log: Path, *command: Word) -> None:
        self.path = log
        with log.open("ab") as file:
            self.first_byte = file.tell()
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *place.prefix, *command], stdin=subprocess.DEVNULL,
                stdout=file, stderr=file, start_new_session=True)

    def log(self) -> str:
        return self.path.read_bytes()[self.first_byte:].decode(errors="replace")

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def wait_until(self, condition: Callable[[], object]) -> None:
        def holds() -> object:
            if self.has_ended():
                raise Failure(f"the {self.path.stem} ended with status {self.process.returncode}")
            return condition()

        wait_for(f"the {self.path.stem}", holds)

    def wait_for(self, words: str) -> None:
        self.wait_until(lambda: words in self.log())

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(PATIENCE_SECONDS)


class Namespace:
    """A network namespace, which lasts until it is closed and its processes have ended."""

    def __init__(self, outside: Place, log: Path) -> None:
        self.holder = Service(outside, log, "unshare", "--net", "sleep", "infinity")
        self.pid = self.holder.process.pid
        self.holder.wait_until(
            lambda: not os.path.samefile(f"/proc/{self.pid}/ns/net", "/proc/self/ns/net"))
        self.place = outside.within("nsenter", f"--net=/proc/{self.pid}/ns/net")

    def close(self) -> None:
        self.holder.kill()
