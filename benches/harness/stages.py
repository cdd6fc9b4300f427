"""What comes before and after a handler: `filter`, `dedupe` and an output file."""

import filecmp
import sqlite3
from contextlib import closing
from pathlib import Path

from . import drain, units, worker
from .config import Table
from .places import BENCHES, PYTHON
from .process import Command, Process, expect
from .results import Figures
from .site import Feed, Site

# One unit in two passes, beginning with the first.
CONDITION = ".number % 2 == 0"
ECHO: Table = {
    **worker.STANDARD,
    **worker.coprocess(PYTHON, BENCHES / "handlers/echo.py"),
}
PACED_RATE = 20_000


def filtered(site: Site, count: int) -> Figures:
    settings = {**worker.STANDARD, "filter": CONDITION}
    return drain.feedmill(site, count, settings, filtered=count // 2)


def filter_file(site: Site, count: int) -> Figures:
    """A whole `run --input`, which also checks the file and publishes it to a local feed."""
    with site.empty() as [feed]:
        pipeline = {"feed": "in", **worker.STANDARD, "filter": CONDITION}
        document = {
            "feeds": {"in": site.table(feed.name)},
            "pipelines": {"p": pipeline},
        }
        lines = units.file(count, units.SIZE)
        return _select(
            site.feedmill(feed.folder, document, "run", "--input", lines), count
        )


def jq(_site: Site, count: int) -> Figures:
    return _select(
        ["jq", "-c", f"select({CONDITION})", units.file(count, units.SIZE)], count
    )


def _select(command: Command, count: int) -> Figures:
    with Process(command) as process:
        usage = process.wait()
    wanted = units.file(count, units.SIZE).read_text().splitlines()[::2]
    expect("the lines are the even ones", usage.output.splitlines() == wanted, True)
    return drain.figures(count, usage)


def into_file(site: Site, count: int) -> Figures:
    def inspect(feed: Feed) -> Figures:
        same = filecmp.cmp(feed.folder / "out", units.file(count, units.SIZE), False)
        expect("the output has the bytes of the input", same, True)
        return {}

    settings = {**ECHO, "output": {"file": "out", "order": "input"}}
    return drain.feedmill(site, count, settings, inspect=inspect)


def deduplicated(site: Site, count: int, is_paced: bool = False) -> Figures:
    """No value repeats, so each is looked up and recorded. When paced, they soon expire."""
    dedupe = {"by": {"json": "/number"}, "window": "500ms" if is_paced else "24h"}
    pace = {"rate": PACED_RATE} if is_paced else {}
    return drain.feedmill(
        site,
        count,
        {**worker.STANDARD, "dedupe": dedupe, **pace},
        inspect=lambda feed: {"store_mb": _size(feed.folder / "state/store.sqlite")},
    )


def _size(database: Path) -> float:
    """In MB, with its free pages, so this is the most that it ever held."""
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as db:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return float(db.execute(query).fetchone()[0] / 1e6)
