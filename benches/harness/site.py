"""One kind of feed on its broker: makes backlogs there, and checks that they were drained."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import config, units
from .brokers import Broker, get_json
from .config import Table
from .install import Programs
from .places import BROKERS, SCRATCH
from .process import Command, Failure, call, expect

LOGS = ("amqp-stream", "jetstream")
# A broker may answer a count before it has applied the last acknowledgements.
COUNT_TRIES = 50
INDEX_RECORD_BYTES = 29


class Publishing(StrEnum):
    """How a RabbitMQ stream is filled, which sets how many units its chunks have."""

    BULK = "in bulk"
    NATIVE = "natively"
    SINGLY = "one at a time"


@dataclass(frozen=True)
class Feed:
    name: str
    units: int
    # This trial's own, for configuration, reports and local state.
    folder: Path


@dataclass(frozen=True)
class Site:
    kind: str
    # None for the local feed.
    broker: Broker | None
    programs: Programs
    # For the trials that have a store there.
    postgres: Broker | None = None
    # Where to write a profile of the program under test.
    profile: Path | None = None
    # With more than one, feedmill makes and fills the feed. A single one is a plain log.
    partitions: int = 0
    published: Publishing = Publishing.BULK
    # Whether feedmill reads over RabbitMQ's stream protocol.
    is_over_protocol: bool = False

    @property
    def url(self) -> str:
        return self.broker.url if self.broker else ""

    def bare(self, *words: str | Path) -> Command:
        return [self.programs.bare, self.kind, self.url, *words]

    def stream_client(self, *words: str | Path) -> Command:
        port = self.broker and self.broker.stream_port
        return [self.programs.stream_client, str(port), *words]

    def table(self, name: str) -> Table:
        """The feed, as feedmill's configuration has it."""
        if self.kind == "local":
            return {"kind": "local"}
        place = "endpoint" if self.kind == "sqs" else "url"
        noun = "stream" if self.kind in LOGS else "queue"
        table: dict[str, object] = {"kind": self.kind, place: self.url, noun: name}
        if self.partitions:
            table |= {"partitions": self.partitions, "create": self.partitions > 1}
        if self.broker and self.is_over_protocol:
            table["stream_port"] = self.broker.stream_port
        return table

    def feedmill(self, folder: Path, document: Table, *words: str | Path) -> Command:
        document = {"state_dir": str(folder / "state"), **document}
        path = config.write(folder / "feedmill.toml", document)
        return [self.programs.feedmill, *words, "-c", path]

    @contextmanager
    def empty(self, count: int = 1) -> Iterator[list[Feed]]:
        """New feeds, which are deleted afterwards."""
        names = [f"bench-{secrets.token_hex(6)}" for _ in range(count)]
        with TemporaryDirectory(dir=SCRATCH) as folder:
            self._create(names)
            try:
                yield [Feed(name, 0, Path(folder)) for name in names]
            finally:
                self._delete(names)

    def _create(self, names: list[str]) -> None:
        if self.broker and self.partitions <= 1:
            call(*self.bare("create", *names))

    def _delete(self, names: list[str]) -> None:
        if self.kind == "amqp-stream" and self.partitions > 1:
            names = [f"{name}-{at}" for name in names for at in range(self.partitions)]
        # A trial that failed may not have made them.
        with suppress(Failure):
            if self.broker:
                call(*self.bare("delete", *names))

    @contextmanager
    def backlog(self, count: int, size: int = units.SIZE) -> Iterator[Feed]:
        """A sealed feed that nobody has read. A log is filled once, and read by new durables."""
        if self.kind not in LOGS or not self.broker:
            with self.empty() as [empty]:
                yield self._filled(Feed(empty.name, count, empty.folder), size)
            return
        shape = f"in{self.partitions}" if self.partitions > 1 else self.published.name
        name = f"bench-{count}-{size}-{shape.lower()}"
        with TemporaryDirectory(dir=SCRATCH) as folder:
            feed = Feed(name, count, Path(folder))
            self.fill_once(name, lambda: self._filled(feed, size))
            call(*self.bare("rewind", name))
            yield feed

    def fill_once(self, name: str, fill: Callable[[], object]) -> None:
        """Makes a log and fills it, unless this broker has it already."""
        filled = BROKERS / f"{self.kind}-{self.broker and self.broker.pid}-{name}"
        if not filled.exists():
            # An interrupted run may have left a part of it.
            self._delete([name])
            self._create([name])
            fill()
            filled.touch()

    def _filled(self, feed: Feed, size: int) -> Feed:
        lines = units.file(feed.units, size)
        document = {"feeds": {"in": self.table(feed.name)}}
        publish = self.feedmill(feed.folder, document, "publish", "in")
        if not self.broker:
            call(*publish, lines)
        elif self.partitions > 1:
            call(*publish, "--format=jsonl", units.keyed(feed.units, size))
        elif self.published == Publishing.NATIVE:
            call(*self.stream_client("fill", feed.name, lines))
        elif self.published == Publishing.SINGLY:
            call(*self.bare("fill", feed.name, lines, "--singly"))
        else:
            call(*self.bare("fill", feed.name, lines))
        call(*self.feedmill(feed.folder, document, "seal", "in"))
        return feed

    def expect_drained(self, feed: Feed) -> None:
        # A RabbitMQ stream keeps no such count.
        if not self.broker or self.kind == "amqp-stream":
            return
        for _ in range(COUNT_TRIES):
            left = json.loads(call(*self.bare("left", feed.name)))
            if not left:
                return
            time.sleep(0.1)
        expect("units that the broker has as unacknowledged", left, 0)

    def chunks(self, feed: Feed) -> int:
        """How many chunks a RabbitMQ stream has, by the size of its index on the broker's disk."""
        indexes = BROKERS.glob(f"*/data/*/stream/*_{feed.name}_[0-9]*/*.index")
        return sum(index.stat().st_size // INDEX_RECORD_BYTES for index in indexes)

    def tally(self, feed: Feed) -> dict[str, Any]:
        """What the SQS emulator has seen of this queue since the last call."""
        return dict(get_json(f"{self.url}/_bench/{feed.name}"))
