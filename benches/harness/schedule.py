"""Runs the trials in an order that favours none."""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from . import drain
from .places import OUT
from .process import Failure
from .results import Run, number
from .site import Site
from .trial import Stage, Trial

WARM_UP_UNITS = 10_000

Plan = dict[Site, list[Trial]]


@dataclass(frozen=True)
class Schedule:
    run: Run
    rounds: int
    profile: bool
    # Called after each round, so that an interrupted run keeps its figures.
    save: Callable[[], None]

    def perform(self, plan: Plan) -> None:
        # RabbitMQ loads its code, and Node compiles it, on first use.
        for site in plan:
            if site.broker:
                drain.bare(site, WARM_UP_UNITS)

        self._alternate(plan, Stage.BEFORE, rounds=1)
        self._alternate(plan, Stage.MAIN, self.rounds)
        self._alternate(plan, Stage.AFTER, self.rounds)

        for site, trials in plan.items():
            self._once(site, trials, Stage.LAST)
        with ThreadPoolExecutor(len(plan)) as pool:
            resting = [
                pool.submit(self._once, *it, Stage.RESTING) for it in plan.items()
            ]
        for each in resting:
            each.result()
        self.save()

    def _once(self, site: Site, trials: list[Trial], stage: Stage) -> None:
        for trial in trials:
            if trial.stage == stage:
                self._take(site, trial)

    def _alternate(self, plan: Plan, stage: Stage, rounds: int) -> None:
        timed = {
            site: [trial for trial in trials if trial.stage == stage]
            for site, trials in plan.items()
        }
        if not any(timed.values()):
            return
        for turn in range(rounds):
            print(f"round {turn + 1} of {rounds}", file=sys.stderr)
            for site, trials in timed.items():
                for index in range(len(trials)):
                    self._take(site, trials[(index + turn) % len(trials)])
            self.save()

    def _take(self, site: Site, trial: Trial) -> None:
        began, title = time.monotonic(), f"{site.kind}: {trial.name}"
        if self.profile:
            site = replace(site, profile=OUT / (re.sub(r"\W+", "-", title) + ".perf"))
        try:
            figures = trial.measure(site)
        except Failure as failure:
            self.run.failures.append(f"{title}: {str(failure).splitlines()[0]}")
            print(f"  {title}: FAILED: {failure}", file=sys.stderr)
            return
        self.run.add(site.kind, trial.name, figures)
        shown = " ".join(f"{name}={number(value)}" for name, value in figures.items())
        print(f"  {title}: {shown} [{time.monotonic() - began:.0f} s]", file=sys.stderr)
