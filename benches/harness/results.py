"""The figures of a run, and the file in which runs accumulate."""

import json
import statistics
import sys
from dataclasses import asdict, dataclass, field

from .places import RESULTS

VERSION = 1

Figures = dict[str, float]


@dataclass
class Run:
    about: dict[str, str]
    # By feed and then by trial: the figures of each round.
    samples: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    # Such a run has targets, and a place in the docs, of its own.
    is_scaling: bool = False

    def add(self, feed: str, trial: str, figures: Figures) -> None:
        self.samples.setdefault(feed, {}).setdefault(trial, []).append(figures)

    def values(self, feed: str, trial: str, figure: str) -> list[float]:
        rounds = self.samples.get(feed, {}).get(trial, [])
        return [figures[figure] for figures in rounds if figure in figures]

    def median(self, feed: str, trial: str, figure: str) -> float:
        """Raises LookupError if it was not measured."""
        if values := self.values(feed, trial, figure):
            return statistics.median(values)
        raise LookupError(feed, trial, figure)


def load() -> list[Run]:
    if not RESULTS.exists():
        return []
    stored = json.loads(RESULTS.read_text())
    if stored["version"] != VERSION:
        sys.exit(f"benches/run: {RESULTS} is of another version; move it away")
    return [Run(**run) for run in stored["runs"]]


def save(runs: list[Run]) -> None:
    draft = RESULTS.with_suffix(".draft")
    draft.write_text(json.dumps({"version": VERSION, "runs": list(map(asdict, runs))}))
    draft.replace(RESULTS)


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"
