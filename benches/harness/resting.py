"""Daemons that get nowhere: one with a stuck handler, and one with nothing to do."""

import os
from contextlib import suppress
from pathlib import Path

from . import worker
from .process import Process, cpu_seconds
from .results import Figures
from .site import Site

MIB = 1 << 20
HOLD = 64 * MIB
# Three times the hold, so that a worker which took all it could would show.
LARGE_UNITS = 192
PIPELINES = 100
# Past the first two counts of the backlog, which open connections and prove streams empty.
START_SECONDS = 15
# Whatever an idle daemon does again and again, it does at least once in this time.
IDLE_SECONDS = 60


def stuck(site: Site) -> Figures:
    with site.backlog(LARGE_UNITS, MIB) as feed:
        settings = {**worker.STANDARD, **worker.coprocess("sleep", "600")}
        with Process(worker.daemon(site, [feed], settings)) as daemon:
            daemon.watch(lambda: worker.status(daemon)["pipelines"][0]["running"])
            before = 0.0
            while daemon.megabytes > before + 1:
                before = daemon.megabytes
                daemon.watch_for(1.5)
            held = worker.status(daemon)["pipelines"][0]["held_bytes"]
            return {"memory_mb": daemon.megabytes, "held_mb": held / 1e6}


def idle(site: Site) -> Figures:
    with (
        site.empty(PIPELINES) as feeds,
        Process(worker.daemon(site, feeds, worker.TO_STDOUT)) as daemon,
    ):
        while not worker.status(daemon)["ready"]:
            daemon.watch_for(0.5)
        daemon.watch_for(START_SECONDS)
        queues = feeds if site.kind == "sqs" else []
        for queue in queues:
            site.tally(queue)
        before = cpu_seconds(daemon.pid)
        daemon.watch_for(IDLE_SECONDS)
        figures = {
            "core_percent": (cpu_seconds(daemon.pid) - before) * 100 / IDLE_SECONDS,
            "memory_mb": daemon.megabytes,
            "connections": _connections(daemon.pid),
        }
        if tallies := [site.tally(queue) for queue in queues]:
            requests = sum(tally["requests"] for tally in tallies)
            figures["polls"] = max(tally["polls"] for tally in tallies)
            figures["requests_a_minute"] = requests / PIPELINES * 60 / IDLE_SECONDS
        return figures


def _connections(pid: int) -> int:
    """How many established TCP connections the process has."""
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    rows = map(str.split, Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:])
    return sum(row[3] == "01" and f"socket:[{row[9]}]" in held for row in rows)
