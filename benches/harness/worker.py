"""The real feedmill binary, as a job and as a daemon."""

import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .brokers import get_json
from .config import Table
from .places import BENCHES, PYTHON, ROOT
from .process import Command, Failure, Process, expect
from .site import Feed, Site

TO_STDOUT: Table = {"handler": {"kind": "file", "path": "-"}}
STANDARD: Table = {**TO_STDOUT, "batch": {"size": 500}}

# A job on these feeds watches their approximate counts for this many seconds.
WINDOWS = {"amqp-queue": 0.3, "sqs": 0.3}


def coprocess(*command: str | Path) -> Table:
    return {"handler": {"kind": "coprocess", "command": list(map(str, command))}}


def on_sdk(form: str) -> Table:
    handler = {
        "kind": "coprocess",
        "command": [str(PYTHON), str(BENCHES / "handlers/with_sdk.py"), form],
        "body": "json",
        "env": {"PYTHONPATH": str(ROOT / "sdk/python")},
    }
    return {**STANDARD, "handler": handler}


def jobs(site: Site, feed: Feed, settings: Table, count: int = 1) -> list[Command]:
    """Workers that share the feed until it is drained."""
    end = {"when": "sealed"}
    if window := WINDOWS.get(site.kind):
        end |= {"window": f"{window * 1000:.0f}ms", "interval": "100ms"}
    document = _document(site, [feed], {**settings, "end": end})
    return [
        site.feedmill(feed.folder, document, "run", "--report", report)
        for report in (feed.folder / f"report-{index}" for index in range(count))
    ]


def expect_completed(site: Site, feed: Feed, filtered: int = 0) -> None:
    reports = [json.loads(path.read_text()) for path in feed.folder.glob("report-*")]
    expect("outcomes", {report["outcome"] for report in reports}, {"completed"})
    handled = sum(report["pipelines"][0]["handled"] for report in reports)
    expect("units handled", handled, feed.units - filtered)
    site.expect_drained(feed)


def daemon(site: Site, feeds: Sequence[Feed], settings: Table) -> Command:
    """A pipeline for each feed."""
    document = {
        "admin": {"listen": "127.0.0.1:0"},
        "shutdown": {"grace": "100ms"},
        **_document(site, feeds, settings),
    }
    return site.feedmill(feeds[0].folder, document, "run")


def status(daemon: Process) -> Any:
    def address() -> str:
        found = re.search(r'"address":"(.*?)"', daemon.logged())
        return found[1] if found else ""

    daemon.watch(address)
    try:
        return get_json(f"http://{address()}/status")
    except OSError as error:
        log = daemon.logged()[-1500:]
        raise Failure(f"feedmill gave no status: {error}\n{log}") from error


def _document(site: Site, feeds: Sequence[Feed], settings: Table) -> Table:
    tables: dict[str, Table] = {}
    pipelines = {}
    for index, feed in enumerate(feeds):
        name, dead = f"in{index or ''}", f"dead{index}"
        # The counts of a local feed are exact, so dead letters add no window of their own.
        tables |= {name: site.table(feed.name), dead: {"kind": "local"}}
        pipelines[f"bench-{secrets.token_hex(4)}"] = {
            "feed": name,
            "dead_letters": dead,
            **settings,
        }
    # A broker's feed implies no store.
    store = {"store": {"kind": "local"}} if "dedupe" in settings else {}
    return {"feeds": tables, "pipelines": pipelines, **store}
