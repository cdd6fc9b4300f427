"""Workers that share one backlog, each with a handler that sleeps 10 ms a batch."""

from contextlib import ExitStack

from . import worker
from .places import BENCHES, PYTHON
from .process import Process, expect
from .results import Figures
from .site import Site

# Small, so that the sleep sets the pace and not the cores that the broker shares.
BATCH = 20


def rate(site: Site, count: int, workers: int) -> Figures:
    """The rate from when the last worker is up until the last batch is done."""
    with site.backlog(count) as feed, ExitStack() as stack:
        folder = feed.folder / "batches"
        folder.mkdir()
        handler = worker.coprocess(PYTHON, "-S", BENCHES / "handlers/nap.py", folder)
        jobs = worker.jobs(site, feed, {**handler, "batch": {"size": BATCH}}, workers)
        for process in [stack.enter_context(Process(job)) for job in jobs]:
            process.wait()
        worker.expect_completed(site, feed)
        notes = [
            [tuple(map(float, line.split())) for line in path.read_text().splitlines()]
            for path in folder.iterdir()
        ]
    expect("handlers started", len(notes), workers)
    all_up = max(own[0][0] for own in notes)
    batches = [(at, size) for own in notes for at, size in own if at > all_up]
    expect("work was left when all were up", bool(batches), True)
    seconds = max(at for at, _ in batches) - all_up
    return {"units": count, "rate": sum(size for _, size in batches) / seconds}
