"""Runs a program, and measures its time, CPU and memory from outside."""

import os
import re
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

Command = Sequence[str | Path]

SAMPLE_EVERY = 0.02
PATIENCE = 300.0

# No real AWS account, proxy or log level of the caller's may reach a contender.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not re.match(r"(?i)AWS_|FEEDMILL_|RUST_LOG|.*_proxy$", name)
} | {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Failure(Exception):
    """A trial gave no figure that can be trusted."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: {found}, not {wanted}")


def cpu_seconds(pid: int) -> float:
    """Reads a live process's CPU clock, as clock_getcpuclockid(3) names it."""
    return time.clock_gettime(~pid << 3 | 2)


@dataclass(frozen=True)
class Usage:
    seconds: float
    # With the children that it waited for.
    cpu: float
    megabytes: float
    output: str


class Process:
    """A child that is ended when its `with` block is left."""

    def __init__(
        self,
        command: Command,
        stdin: IO[bytes] | int | None = subprocess.DEVNULL,
        stdout: int | None = None,
        profile: Path | None = None,
    ) -> None:
        self.name = Path(command[0]).name
        self.output, self.log = _scratch_file(), _scratch_file()
        self.megabytes = 0.0
        self.profiler: subprocess.Popen[bytes] | None = None
        self.began = time.monotonic()
        if profile:
            # perf misses the threads that start while it attaches, so the program waits for it.
            command = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *command]
            self.began += 1
        self.child = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=self.output if stdout is None else stdout,
            stderr=self.log,
            env=ENVIRONMENT,
        )
        self.pid = self.child.pid
        self.pidfd = os.pidfd_open(self.pid)
        if profile:
            perf = ["perf", "record", "-q", "-F", "2999", "-p", str(self.pid)]
            self.profiler = subprocess.Popen([*perf, "-o", profile])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(10)
        self.child.kill()
        self.child.wait()
        if self.profiler:
            self.profiler.wait()
        os.close(self.pidfd)
        for file in filter(None, (self.output, self.log, self.child.stdout)):
            file.close()

    def logged(self) -> str:
        return _read(self.log)

    def first_line(self) -> str:
        self.watch(lambda: "\n" in _read(self.output))
        return _read(self.output).splitlines()[0]

    def wait(self) -> Usage:
        """Waits for the program to succeed."""
        while self._runs_on():
            pass
        seconds = time.monotonic() - self.began
        _, status, usage = os.wait4(self.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        if self.child.returncode != 0:
            raise self._failure(f"exited with {self.child.returncode}")
        cpu = usage.ru_utime + usage.ru_stime
        return Usage(seconds, cpu, self.megabytes, _read(self.output))

    def watch(self, until: Callable[[], object]) -> None:
        """Keeps measuring a program that must stay up, until the condition holds."""
        while not until():
            if not self._runs_on():
                raise self._failure("ended early")

    def watch_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.watch(lambda: time.monotonic() >= end)

    def _runs_on(self) -> bool:
        # A child's ru_maxrss starts from its parent's size, while VmHWM starts afresh at exec.
        status = Path(f"/proc/{self.pid}/status").read_text()
        if peak := re.search(r"VmHWM:\s*(\d+)", status):
            self.megabytes = max(self.megabytes, int(peak[1]) * 1024 / 1e6)
        if time.monotonic() > self.began + PATIENCE:
            raise self._failure(f"took more than {PATIENCE:.0f} s")
        return not select.select([self.pidfd], [], [], SAMPLE_EVERY)[0]

    def _failure(self, what: str) -> Failure:
        return Failure(f"{self.name} {what}\n{self.logged()[-1500:]}".strip())


def call(*command: str | Path) -> str:
    with Process(command) as process:
        return process.wait().output


def _scratch_file() -> IO[bytes]:
    return tempfile.TemporaryFile()


def _read(file: IO[bytes]) -> str:
    # The child shares the file's position, so this must not move it.
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")
