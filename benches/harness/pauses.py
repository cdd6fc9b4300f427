"""How long a partition stands still when a worker joins, and when one is killed.

Units flow steadily to every partition, so its pause is the longest that one of them waits.
"""

import json
import random
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from . import worker
from .places import BENCHES, PYTHON
from .process import Failure, Process, expect
from .results import Figures
from .site import Feed, Site

LEASE_SECONDS = 5
# With 16 partitions, each gets a unit about every 30 ms.
UNITS_A_SECOND = 500
# Shares can look even while two workers have yet to swap partitions.
CALM_SECONDS = 1
PATIENCE = 60


class Arrival(NamedTuple):
    number: int
    sent: float
    partition: int
    handled: float
    worker: Path


def longest(site: Site) -> Figures:
    with site.empty() as [feed], ExitStack() as stack:
        fleet = Fleet(site, feed, stack)
        stack.enter_context(_publishing(site, feed))
        fleet.start()
        fleet.start()
        fleet.settle(since=time.monotonic())

        began = time.monotonic()
        fleet.start()
        joining = fleet.settle(since=began)

        began = fleet.kill_one()
        crashing = fleet.settle(since=began)
    return {
        "join_s": _longest_wait(joining),
        "crash_s": _longest_wait(crashing),
        "join_repeats": len(joining) - len({each.number for each in joining}),
    }


def _longest_wait(arrivals: list[Arrival]) -> float:
    first = {each.number: each.handled - each.sent for each in reversed(arrivals)}
    return max(first.values())


class Fleet:
    """The workers of one pipeline, each with a file of the units that it has handled."""

    def __init__(self, site: Site, feed: Feed, stack: ExitStack) -> None:
        self.site, self.feed, self.stack = site, feed, stack
        self.live: dict[Path, Process] = {}
        self.notes: list[Path] = []

    def start(self) -> None:
        folder = self.feed.folder / f"worker-{len(self.notes)}"
        folder.mkdir()
        notes = folder / "arrivals"
        notes.touch()
        settings = {
            **worker.coprocess(PYTHON, "-S", BENCHES / "handlers/arrivals.py", notes),
            "durable": self.feed.name,
            "order_by": "key",
            "batch": {"size": 500, "wait": "10ms"},
            "lease": f"{LEASE_SECONDS}s",
        }
        command = worker.daemon(self.site, [Feed(self.feed.name, 0, folder)], settings)
        self.live[notes] = self.stack.enter_context(Process(command))
        self.notes.append(notes)

    def kill_one(self) -> float:
        """Returns the time of the kill, which may come at any point between two renewals."""
        time.sleep(random.uniform(0, LEASE_SECONDS / 3))
        victim = self.live.pop(random.choice(list(self.live)))
        killed = time.monotonic()
        victim.child.kill()
        return killed

    def settle(self, since: float) -> list[Arrival]:
        """Waits for even shares. Returns the arrivals of all units sent until then, in order of time."""
        deadline, calm = since + PATIENCE, None
        while time.monotonic() < deadline:
            for process in self.live.values():
                process.watch_for(0.25 / len(self.live))
            arrivals = sorted(self._arrivals(), key=lambda each: each.handled)
            recent = [each for each in arrivals if each.sent >= since]
            if not self._is_even(recent):
                calm = None
                continue
            calm = calm or time.monotonic() + CALM_SECONDS
            later = [each.number for each in recent if each.sent > calm]
            seen = {each.number for each in arrivals}
            if later and seen.issuperset(range(min(later))):
                return [each for each in recent if each.number < min(later)]
        logs = "".join(process.logged()[-1500:] for process in self.live.values())
        raise Failure(f"the shares were not even within {PATIENCE} s\n{logs}")

    def _is_even(self, arrivals: list[Arrival]) -> bool:
        owners = {each.partition: each.worker for each in arrivals}
        shares = Counter(owners.values())
        is_whole = len(owners) == self.site.partitions and set(shares) == set(self.live)
        return is_whole and max(shares.values()) - min(shares.values()) <= 1

    def _arrivals(self) -> Iterator[Arrival]:
        for notes in self.notes:
            # A handler may be writing, so only whole lines count.
            for line in notes.read_text().split("\n")[:-1]:
                number, sent, partition, handled = line.split()
                yield Arrival(
                    int(number), float(sent), int(partition), float(handled), notes
                )


@contextmanager
def _publishing(site: Site, feed: Feed) -> Iterator[None]:
    document = {"feeds": {"in": site.table(feed.name)}}
    command = site.feedmill(feed.folder, document, "publish", "in", "--format=jsonl")
    stop = threading.Event()
    with Process(command, stdin=subprocess.PIPE) as publisher:
        pacer = threading.Thread(target=_pace, args=(publisher.child.stdin, stop))
        pacer.start()
        try:
            yield
            expect("the publisher's exit code", publisher.child.poll(), None)
        finally:
            stop.set()
            publisher.child.kill()
            pacer.join()


def _pace(pipe: IO[bytes], stop: threading.Event) -> None:
    began, number = time.monotonic(), 0
    with suppress(BrokenPipeError), pipe:
        while not stop.wait(began + number / UNITS_A_SECOND - time.monotonic()):
            unit = {"key": f"key-{number}", "body": f"{number} {time.monotonic()}"}
            pipe.write(json.dumps(unit).encode() + b"\n")
            pipe.flush()
            number += 1
