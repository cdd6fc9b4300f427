"""Installs, builds, starts the brokers, measures and reports."""

import fcntl
import resource
import shutil
import signal
import sys
import time
from argparse import Namespace
from subprocess import CalledProcessError

from . import brokers, install, report, results, trials
from .options import parse
from .places import OUT, SCRATCH
from .process import Failure
from .results import Run
from .scaling import STREAM_CLIENT
from .schedule import Schedule
from .site import Site
from .trial import Trial


def main() -> int:
    """Fails if a trial did. A missed target is a result, not a failure."""
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    OUT.mkdir(parents=True, exist_ok=True)
    try:
        with (OUT / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return _act(options)
    except BlockingIOError:
        sys.exit("benches/run: another run is under way")
    except (CalledProcessError, Failure, FileNotFoundError) as error:
        sys.exit(f"benches/run: {error}")
    except KeyboardInterrupt:
        return 130


def _act(options: Namespace) -> int:
    if options.stop:
        brokers.stop()
        return 0
    runs = results.load()
    if not options.report:
        _measure(options, runs)
    if not runs:
        sys.exit("benches/run: there is no run to show")
    run = runs[-1]
    report.show(run, options.docs or (options.is_full and not run.failures))
    return 1 if run.failures else 0


def _measure(options: Namespace, runs: list[Run]) -> None:
    chosen = {feed: _trials(options, feed) for feed in options.feeds}
    chosen = {feed: some for feed, some in chosen.items() if some}
    if not chosen:
        sys.exit("benches/run: those scenarios have no such feed or contender")
    contenders = {trial.contender for some in chosen.values() for trial in some}
    tools = {name: it for name, it in trials.TOOLS.items() if name in contenders}
    versions = install.peers() | install.tools(tools)
    ready = {"feedmill": options.binary}
    if set(chosen) != {"local"}:
        ready["bare"] = options.bare
    if "protocol" in options.scenarios and "amqp-stream" in chosen:
        ready["stream_client"] = None
        versions[STREAM_CLIENT] = install.locked_version(STREAM_CLIENT)
    programs = install.programs(ready, build=not options.no_build)
    # A hundred pipelines, and their brokers, need more files than the usual limit.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    SCRATCH.mkdir(exist_ok=True)
    began = time.monotonic()
    servers = list(chosen)
    if "parking" in options.scenarios and "jetstream" in chosen:
        servers.append("postgres")
    try:
        with brokers.running(servers, options.rabbitmq, options.keep) as running:
            about = report.machine() | brokers.versions() | versions
            runs.append(Run(about, is_scaling=options.scaling))
            runs[-1].about["Rounds"] = str(options.rounds)
            sites = {
                feed: Site(feed, running.get(feed), programs, running.get("postgres"))
                for feed in chosen
            }
            schedule = Schedule(
                runs[-1], options.rounds, options.perf, lambda: results.save(runs)
            )
            schedule.perform({sites[feed]: some for feed, some in chosen.items()})
    finally:
        shutil.rmtree(SCRATCH, ignore_errors=True)
    print(f"measured for {time.monotonic() - began:.0f} s", file=sys.stderr)


def _trials(options: Namespace, feed: str) -> list[Trial]:
    by_name = {
        trial.name: trial
        for scenario in options.scenarios
        if feed in trials.SCENARIOS[scenario]
        for trial in trials.of(scenario, feed, options.size, options.rounds)
        if trial.contender in options.contenders
    }
    if options.baseline and "feedmill" in by_name:
        by_name[trials.BASELINE] = trials.baseline(
            by_name["feedmill"], options.baseline
        )
    return list(by_name.values())


if __name__ == "__main__":
    sys.exit(main())
