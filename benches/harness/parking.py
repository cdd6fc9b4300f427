"""A hundred tenants, one of which is down: parking its units, serving the rest, and its recovery.

All trials read one stream. It begins with that tenant's backlog, and goes on with all in turn.
"""

import json
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import units, worker
from .config import Table
from .places import BENCHES, PYTHON, SCRATCH
from .process import Command, Failure, Process, call, expect
from .results import Figures
from .site import Site

SQLITE, POSTGRES = STORES = ("SQLite", "PostgreSQL")
TENANTS = 100
DOWN = "tenant-00"
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Pipeline:
    """One durable and its part of a store, which outlast its workers."""

    site: Site
    stream: str
    store: str | None
    # The first offset to read, and the most units to park.
    start: int
    room: int
    name: str = field(default_factory=lambda: f"bench_{secrets.token_hex(4)}")

    @property
    def folder(self) -> Path:
        return SCRATCH / self.name

    def command(self, *words: str, wanted: int = 0, allowance: int = 0) -> Command:
        """The two numbers are the handler's."""
        handler = [BENCHES / "handlers/tenants.py", self.folder / "seconds"]
        tenant = {"json": "/key"}
        settings: dict[str, object] = {
            "feed": "in",
            "start": self.start,
            "dead_letters": "discard",
            # The default wait for the last batch would be a few percent of a trial.
            "batch": {"size": 500, "wait": "10ms"},
            "order_by": tenant,
            "breaker": {"by": tenant},
            **worker.coprocess(
                PYTHON, "-S", *handler, str(wanted), DOWN, str(allowance)
            ),
        }
        document = {
            "admin": {"listen": "127.0.0.1:0"},
            "feeds": {"in": self.site.table(self.stream)},
            "pipelines": {self.name: settings},
        }
        self.folder.mkdir(exist_ok=True)
        if not self.store:
            return self.site.feedmill(self.folder, document, *words)
        settings["park"] = {"units": self.room}
        with_store = {**document, "store": self._store()}
        return self.site.feedmill(self.folder, with_store, *words)

    def _store(self) -> Table:
        if self.store == SQLITE:
            return {"kind": "local"}
        if not self.site.postgres:
            raise Failure("PostgreSQL is not running")
        return {"kind": "postgres", "url": self.site.postgres.url, "schema": self.name}

    def status(self) -> Any:
        """As the broker and the store have it."""
        return json.loads(call(*self.command("status", "--json")))["pipelines"][0]

    def handle(self, wanted: int, allowance: int, drains: bool) -> tuple[float, float]:
        """Runs a worker until `wanted` units are done. Returns their seconds, and its peak MB."""
        result = self.folder / "seconds"
        result.unlink(missing_ok=True)
        with Process(self.command("run", wanted=wanted, allowance=allowance)) as daemon:
            daemon.watch(lambda: result.exists() and "\n" in result.read_text())
            while drains and any(map(self.status().get, ("waiting", "in_flight"))):
                daemon.watch_for(POLL_SECONDS)
            while (handled := _counts(daemon)["handled"]) < wanted:
                daemon.watch_for(POLL_SECONDS)
            expect("units handled", handled, wanted)
            return float(result.read_text()), daemon.megabytes


@dataclass(frozen=True)
class Outage:
    # The units of the tenant that is down, and then those of all tenants.
    backlog: int
    mixed: int
    # How much of the backlog each round of the recovery drains.
    portion: int
    # By store, the pipelines that have parked the backlog.
    parked: dict[str, Pipeline] = field(default_factory=dict)

    def park(self, site: Site, store: str) -> Figures:
        """The time from the first unit until a tenth of the backlog is parked, and until all is."""
        pipeline, times = self._new(site, store, start=1), []
        with Process(pipeline.command("run")) as daemon:
            for name, count in (
                ("received", 1),
                ("parked", self.backlog // 10),
                ("parked", self.backlog),
            ):
                while (_counts(daemon)[name] or 0) < count:
                    daemon.watch_for(POLL_SECONDS)
                times.append(time.monotonic())
        self.parked[store] = pipeline
        return {
            "parked": self.backlog,
            "tenth_s": times[1] - times[0],
            "whole_s": times[2] - times[0],
            "memory_mb": daemon.megabytes,
        }

    def all_up(self, site: Site, store: str | None) -> Figures:
        pipeline = self._new(site, store, start=self.backlog + 1)
        return self._serve(pipeline, allowance=self.mixed // TENANTS, parked=0)

    def one_down(self, _site: Site, store: str) -> Figures:
        pipeline = self._with_backlog(store)
        # This also removes what the last round parked from that offset on.
        call(*pipeline.command("seek", pipeline.name, str(self.backlog + 1)))
        parked = self.backlog + self.mixed // TENANTS
        return self._serve(pipeline, allowance=0, parked=parked)

    def _serve(self, pipeline: Pipeline, allowance: int, parked: int) -> Figures:
        """The rate counts the other tenants' units alone, whether or not this one is up."""
        others = self.mixed - self.mixed // TENANTS
        seconds, megabytes = pipeline.handle(others + allowance, allowance, drains=True)
        expect("units parked", pipeline.status()["parked"], parked)
        return {
            "others_rate": others / seconds,
            "memory_mb": megabytes,
            "parked": parked,
        }

    def from_feed(self, site: Site) -> Figures:
        return self._drain_key(self._new(site, None, start=1))

    def from_store(self, _site: Site, store: str) -> Figures:
        pipeline = self._with_backlog(store)
        before = pipeline.status()["parked"]
        call(*pipeline.command("parked", pipeline.name, "--retry"))
        figures = self._drain_key(pipeline)
        expect("units parked", pipeline.status()["parked"], before - self.portion)
        return figures

    def _drain_key(self, pipeline: Pipeline) -> Figures:
        seconds, megabytes = pipeline.handle(self.portion, self.portion, drains=False)
        return {
            "key_rate": self.portion / seconds,
            "memory_mb": megabytes,
            "units": self.portion,
        }

    def _with_backlog(self, store: str) -> Pipeline:
        if store not in self.parked:
            raise Failure(f"the backlog was not parked in {store}")
        return self.parked[store]

    def _new(self, site: Site, store: str | None, start: int) -> Pipeline:
        stream = f"bench-tenants-{self.backlog}-{self.mixed}"
        site.fill_once(stream, lambda: call(*site.bare("fill", stream, self._lines())))
        return Pipeline(site, stream, store, start, room=self.backlog + self.mixed)

    def _lines(self) -> Path:
        keys = [DOWN] * self.backlog
        keys += [f"tenant-{number % TENANTS:02}" for number in range(self.mixed)]
        return units.write(SCRATCH / "units-of-tenants", keys, units.SIZE)


def _counts(daemon: Process) -> Any:
    """All zero until the pipeline has started."""
    pipelines = worker.status(daemon)["pipelines"]
    return pipelines[0] if pipelines else {"received": 0, "handled": 0, "parked": 0}
