"""Workers far from their broker, with batches of one unit."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from . import fleet, worker
from .brokers import Broker
from .places import BENCHES
from .process import Process
from .results import Figures
from .site import Site

ROUND_TRIP_MS = 20


def rate(site: Site, count: int) -> Figures:
    """A whole job with a handler that takes no time, its start and its end check included."""
    with site.backlog(count) as feed, _distant(site) as far:
        [job] = worker.jobs(far, feed, {**worker.TO_STDOUT, "batch": {"size": 1}})
        with Process(job, stdout=subprocess.DEVNULL) as process:
            usage = process.wait()
        worker.expect_completed(site, feed)
    return {"units": count, "rate": count / usage.seconds, "memory_mb": usage.megabytes}


def shares(site: Site, count: int, workers: int) -> Figures:
    """With slow handlers: what the least busy worker handled, against an even share."""
    with site.backlog(count) as feed, _distant(site) as far:
        notes = fleet.run(far, feed, workers, batch=1)
        worker.expect_completed(site, feed)
    handled = [sum(size for _, size in own) for own in notes]
    return {"units": count, "least_share": min(handled) * workers / count}


@contextmanager
def _distant(site: Site) -> Iterator[Site]:
    """The same broker, behind the round trip."""
    port = str(urlsplit(site.url).port)
    delay = BENCHES / "harness/delay.py"
    with Process(
        [sys.executable, "-I", delay, port, str(ROUND_TRIP_MS / 1000)]
    ) as proxy:
        url = site.url.replace(f":{port}", f":{proxy.first_line()}")
        yield replace(site, broker=Broker(url, proxy.pid))
