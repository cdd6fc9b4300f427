"""Drains a backlog with one contender, and gives its rate, CPU and memory."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace

from . import units, worker
from .config import Table
from .places import BENCHES, PEERS, PYTHON
from .process import Command, Process, Usage, cpu_seconds, expect
from .results import Figures
from .site import Feed, Site

PEER_COMMANDS: dict[str, Command] = {
    "mq-bridge": [PYTHON, BENCHES / "peers/with_mq_bridge.py"],
    "faststream": [PYTHON, BENCHES / "peers/with_faststream.py"],
    "sqs-consumer": ["node", PEERS / "with_sqs_consumer.mjs"],
}


def bare(site: Site, count: int, first: int | None = None) -> Figures:
    """It may read only the `first` units of a RabbitMQ stream."""
    taken = first or count
    with site.backlog(count) as feed:
        command = site.bare("drain", feed.name, str(taken))
        return _received(site, replace(feed, units=taken), command)


def stream_client(site: Site, count: int) -> Figures:
    with site.backlog(count) as feed:
        command = site.stream_client("drain", feed.name, str(count))
        chunks = site.chunks(feed)
        shape = {"chunk_units": count / chunks} if chunks else {}
        return _received(site, feed, command) | shape


def _received(site: Site, feed: Feed, command: Command) -> Figures:
    usage, seen = _measure(site, feed, command)
    expect("bytes received", int(usage.output), feed.units * units.SIZE)
    site.expect_drained(feed)
    return figures(feed.units, usage) | seen


def feedmill(
    site: Site,
    count: int,
    settings: Table,
    filtered: int = 0,
    inspect: Callable[[Feed], Figures] = lambda _: {},
) -> Figures:
    """`inspect` checks or measures what the job left in its folder."""
    with site.backlog(count) as feed:
        [job] = worker.jobs(site, feed, settings)
        usage, seen = _measure(site, feed, job, subprocess.DEVNULL)
        worker.expect_completed(site, feed, filtered)
        seen |= inspect(feed)
    seconds = usage.seconds - worker.WINDOWS.get(site.kind, 0)
    return figures(count, replace(usage, seconds=seconds)) | seen


def peer(site: Site, count: int, name: str) -> Figures:
    with site.backlog(count) as feed:
        command = [*PEER_COMMANDS[name], site.kind, site.url, feed.name, str(count)]
        usage, seen = _measure(site, feed, command)
        own = json.loads(usage.output)
        # This one would count the peer's imports.
        seen.pop("deleting_rate", None)
        if own["handled"] is not None:
            expect("units handled", own["handled"], count)
        site.expect_drained(feed)
    return figures(count, replace(usage, seconds=own["seconds"], cpu=own["cpu"])) | seen


def _measure(
    site: Site, feed: Feed, command: Command, stdout: int | None = None
) -> tuple[Usage, Figures]:
    """Also returns what the run cost the broker."""
    if site.kind == "sqs":
        site.tally(feed)
    before = cpu_seconds(site.broker.pid) if site.broker else 0
    with Process(command, stdout=stdout, profile=site.profile) as process:
        usage = process.wait()
        ended = time.time()
    seen = {}
    if site.broker:
        seen["broker_us"] = (cpu_seconds(site.broker.pid) - before) * 1e6 / feed.units
    if site.kind == "sqs":
        tally = site.tally(feed)
        seen["requests"] = tally["requests"] / feed.units
        seen["in_flight"] = tally["in_flight"]
        seen["ending_s"] = ended - tally["last_delete"]
        seen["deleting_rate"] = feed.units / (usage.seconds - seen["ending_s"])
    return usage, seen


def figures(count: int, usage: Usage) -> Figures:
    return {
        "units": count,
        "rate": count / usage.seconds,
        "cpu_us": usage.cpu * 1e6 / count,
        "memory_mb": usage.megabytes,
    }
