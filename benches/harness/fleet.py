"""Workers that share one backlog, each with a handler that sleeps 10 ms a batch."""

import random
import time
from contextlib import ExitStack
from pathlib import Path

from . import worker
from .config import Table
from .places import BENCHES, PYTHON
from .process import Process, expect
from .results import Figures
from .site import Feed, Site

# Small, so that the sleep sets the pace and not the cores that the broker shares.
BATCH = 20

# When a handler started, with a size of zero, and then the time and size of each batch.
Notes = list[tuple[float, ...]]


def rate(site: Site, count: int, workers: int) -> Figures:
    """The rate from when the last worker is up until the last batch is done."""
    with site.backlog(count) as feed:
        notes = run(site, feed, workers, BATCH)
        worker.expect_completed(site, feed)
    return _rate_since(max(own[0][0] for own in notes), notes) | {"units": count}


def ordered_rate(site: Site, count: int, workers: int) -> Figures:
    """The rate from the last worker's first batch, since the pause of a join is measured apart."""
    with site.backlog(count) as feed:
        notes = run(site, feed, workers, BATCH, order_by={"json": "/key"})
        worker.expect_completed(site, feed)
    expect("every worker had a batch", all(len(own) > 1 for own in notes), True)
    return _rate_since(max(own[1][0] for own in notes), notes) | {"units": count}


def _rate_since(all_up: float, notes: list[Notes]) -> Figures:
    batches = [(at, size) for own in notes for at, size in own if at > all_up]
    expect("work was left when all were up", bool(batches), True)
    seconds = max(at for at, _ in batches) - all_up
    return {"rate": sum(size for _, size in batches) / seconds}


def takeover(site: Site, count: int) -> Figures:
    """The time from killing the active worker until its standby has handled a batch."""
    with site.backlog(count) as feed:
        command = worker.daemon(site, [feed], _settings(feed, batch=1))
        with Process(command) as active:
            active.watch(lambda: any(len(own) > 1 for own in _notes(feed).values()))
            [first] = _notes(feed)

            def taken_over() -> list[float]:
                others = [own for path, own in _notes(feed).items() if path != first]
                return [at for own in others for at, size in own if size]

            with Process(command) as standby:
                standby.watch(lambda: '"event":"standby"' in standby.logged())
                # The standby asks once a second, and the kill may come at any point of that.
                standby.watch_for(random.random())
                expect("batches handled by the standby", taken_over(), [])
                killed = time.monotonic()
                active.child.kill()
                standby.watch(taken_over)
                return {"takeover_s": min(taken_over()) - killed}


def run(
    site: Site, feed: Feed, workers: int, batch: int, **more: object
) -> list[Notes]:
    """Runs the workers as one job, and returns the notes of each one's handler."""
    with ExitStack() as stack:
        jobs = worker.jobs(site, feed, {**_settings(feed, batch), **more}, workers)
        for process in [stack.enter_context(Process(job)) for job in jobs]:
            process.wait()
    notes = list(_notes(feed).values())
    expect("handlers started", len(notes), workers)
    return notes


def _settings(feed: Feed, batch: int) -> Table:
    folder = feed.folder / "batches"
    folder.mkdir()
    handler = worker.coprocess(PYTHON, "-S", BENCHES / "handlers/nap.py", folder)
    return {**handler, "batch": {"size": batch}}


def _notes(feed: Feed) -> dict[Path, Notes]:
    """A handler may be writing, so only whole lines count."""
    return {
        path: [
            tuple(map(float, line.split()))
            for line in path.read_text().split("\n")[:-1]
        ]
        for path in (feed.folder / "batches").iterdir()
    }
