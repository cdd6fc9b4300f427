"""A run as Markdown."""

from collections.abc import Iterable, Sequence

from . import targets
from .results import Run, number
from .trials import FEEDS

# Each table of figures, and its columns. A trial is in those whose first figure it has.
DETAILS = {
    "Rates": {
        "rate": "Units/s",
        "cpu_us": "CPU, µs a unit",
        "memory_mb": "Peak MB",
        "broker_us": "Broker's CPU, µs a unit",
        "units": "Backlog",
    },
    "Latency": {"median_ms": "Median, ms", "p99_ms": "99th percentile, ms"},
    "Takeover": {"takeover_s": "Kill to first batch, s"},
    "The streams' chunks": {"chunk_units": "Units a chunk"},
    "Pauses of a partition": {
        "join_s": "On a join, s",
        "join_repeats": "Units that the join repeats",
        "crash_s": "After a kill, s",
    },
    "SQS requests": {
        "requests": "Requests a unit",
        "in_flight": "Most in flight",
        "deleting_rate": "Units/s until the last delete",
        "ending_s": "Last delete to exit, s",
    },
    "A stuck handler": {"held_mb": "Held, MB", "memory_mb": "Peak MB"},
    "Idle": {
        "core_percent": "% of a core",
        "memory_mb": "Peak MB",
        "connections": "Connections",
        "requests_a_minute": "Requests a minute, each queue",
    },
    "Parking a backlog": {
        "tenth_s": "A tenth, s",
        "whole_s": "All, s",
        "memory_mb": "Peak MB",
        "parked": "Parked",
    },
    "A hundred tenants": {
        "others_rate": "The other 99, units/s",
        "memory_mb": "Peak MB",
        "parked": "Parked",
    },
    "Draining one key": {
        "key_rate": "Units/s",
        "memory_mb": "Peak MB",
        "units": "Units",
    },
    "The store of `dedupe`": {"store_mb": "Size, MB", "units": "Units"},
    "Tiny tasks": {"tasks_s": "Seconds", "cpu_us": "CPU, µs a task", "units": "Tasks"},
    "Starting `each`": {"first_ms": "To the first task, ms", "units": "Tasks"},
    "Resuming": {"resume_s": "Seconds", "memory_mb": "Peak MB", "units": "Lines"},
}


def markdown(run: Run) -> str:
    parts = [*_section("Targets", ["Target", "Feed", "Figure", ""], _verdicts(run))]
    parts += _section("Failed trials", ["Trial"], [[each] for each in run.failures])
    for title, columns in DETAILS.items():
        rows = [
            [f"`{feed}`", trial, *(_cell(run, feed, trial, name) for name in columns)]
            for feed in FEEDS
            for trial in sorted(run.samples.get(feed, {}), key=_ours_first)
            if run.values(feed, trial, next(iter(columns)))
        ]
        parts += _section(title, ["Feed", "Contender", *columns.values()], rows)
    parts += _section("Hardware and versions", ["", ""], run.about.items())
    return "\n\n".join(parts)


def _ours_first(trial: str) -> tuple[bool, str]:
    return not trial.startswith(("bare", "feedmill")), trial


def _verdicts(run: Run) -> Iterable[Sequence[str]]:
    last = ""
    for target, feed, (figure, is_met) in targets.judge(run):
        verdict = {True: "met", False: "**missed**", None: "not judged"}[is_met]
        yield ["" if target == last else target, f"`{feed}`", figure, verdict]
        last = target


def _cell(run: Run, feed: str, trial: str, figure: str) -> str:
    values = run.values(feed, trial, figure)
    if not values:
        return ""
    median = number(run.median(feed, trial, figure))
    low, high = number(min(values)), number(max(values))
    return median if low == high else f"{median} ({low}–{high})"


def _section(title: str, head: list[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    return [f"### {title}", "\n".join(lines)] if len(lines) > 2 else []
