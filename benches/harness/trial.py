"""One measurement on one feed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

from .results import Figures
from .site import Site


class Stage(Enum):
    # Once, since it makes what later trials use.
    BEFORE = auto()
    MAIN = auto()
    # In rounds of its own, since it uses up what the main ones need.
    AFTER = auto()
    # Once, since it does not depend on the machine's speed.
    LAST = auto()
    # The same, and on all feeds at the same time, since it only waits.
    RESTING = auto()


@dataclass(frozen=True)
class Trial:
    name: str
    measure: Callable[[Site], Figures]
    stage: Stage = Stage.MAIN

    @property
    def contender(self) -> str:
        return self.name.partition(",")[0]

    def at(self, **changes: Any) -> Self:
        """The same trial, with these fields of its site changed."""
        return replace(self, measure=lambda it: self.measure(replace(it, **changes)))


def scaled(count: float, size: float) -> int:
    return max(round(count * size), 100)
