"""What each scenario measures on each feed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import (
    distance,
    drain,
    fleet,
    latency,
    parking,
    resting,
    scaling,
    stages,
    tasks,
    worker,
)
from .config import Table
from .places import BENCHES, PYTHON
from .results import Figures
from .site import LOGS, Site
from .trial import Stage, Trial, scaled

# Each takes the bare client five to ten seconds. Shorter runs vary by a tenth.
BACKLOGS = {
    "amqp-stream": 400_000,
    "amqp-queue": 200_000,
    "jetstream": 500_000,
    "sqs": 100_000,
    "local": 1_000_000,
}
FEEDS = list(BACKLOGS)
BROKER_FEEDS = [feed for feed in FEEDS if feed != "local"]

# The share of the backlog that each peer gets, on the feeds that it can read.
PEERS = {
    "mq-bridge": {"amqp-queue": 1, "jetstream": 1, "sqs": 0.2},
    "faststream": {"amqp-stream": 0.05, "amqp-queue": 0.05, "jetstream": 0.1},
    "sqs-consumer": {"sqs": 0.2},
}
# The programs that feedmill is measured against on a file, and their Debian packages.
TOOLS = {"jq": "jq", "xargs": "findutils", "parallel": "parallel"}
CONTENDERS = ["bare", "feedmill", *PEERS, scaling.STREAM_CLIENT, *TOOLS]

# The feeds of each scenario.
SCENARIOS = {
    "drain": BROKER_FEEDS,
    "memory": FEEDS,
    "stuck": FEEDS,
    "coprocess": list(PEERS["faststream"]),
    "local": ["jetstream", "local"],
    "latency": BROKER_FEEDS,
    "order": ["jetstream", "local"],
    "workers": ["amqp-queue", "jetstream", "sqs", "local"],
    "distance": ["amqp-queue"],
    "takeover": ["amqp-stream"],
    "requests": ["sqs"],
    "idle": FEEDS,
    "parking": ["jetstream"],
    "plain": ["jetstream", "local"],
    "filter": ["jetstream", "local"],
    "output": ["jetstream", "local"],
    "dedupe": ["jetstream", "local"],
    "each": ["local"],
    "resume": ["local"],
    "sdk": list(PEERS["faststream"]),
    "deletes": ["sqs"],
    "protocol": ["amqp-stream"],
    "cumulative": ["jetstream"],
    "partitions": list(LOGS),
    "pauses": list(LOGS),
    "idle-scaled": list(LOGS),
}
# A run is of one of these two sets, unless it names its scenarios.
ONLY_SCALING = [
    "deletes",
    "protocol",
    "cumulative",
    "partitions",
    "pauses",
    "idle-scaled",
]
SCALING = ["order", "idle", *ONLY_SCALING]
FULL = [name for name in SCENARIOS if name not in ONLY_SCALING]

# The names of trials beyond the plain drains, which are named after their contenders.
BASELINE = "feedmill, baseline"
TENTH = "feedmill, a tenth of the backlog"
COPROCESS = "feedmill, Python coprocess"
ORDERED = "feedmill, ordered"
ONE_WORKER = "feedmill, 1 worker"
FOUR_WORKERS = "feedmill, 4 workers"
DISTANT = f"feedmill, {distance.ROUND_TRIP_MS} ms away"
DISTANT_WORKERS = f"feedmill, 4 workers {distance.ROUND_TRIP_MS} ms away"
TAKEOVER = "feedmill, takeover"
BARE_LATENCY = "bare, latency"
LATENCY = "feedmill, latency"
STUCK = "feedmill, stuck"
IDLE = "feedmill, idle"
NO_STORE = "feedmill, no store"
KEY_FROM_FEED = "feedmill, from the stream"
FILTERED = "feedmill, filter"
FILTERED_FILE = "feedmill, filter with --input"
NO_OUTPUT = "feedmill, no output"
INTO_FILE = "feedmill, ordered output file"
DEDUPE = "feedmill, dedupe"
EXPIRING = "feedmill, dedupe, paced"
EXPIRING_LONGER = "feedmill, dedupe, paced, four times the units"
EACH = "feedmill, each"
FIRST_TASK = "feedmill, first task"
RESUME = "feedmill, resume"
RESUME_TENTH = "feedmill, resume, a tenth of the lines"
SDK_UNIT = "feedmill, Python SDK, each unit"
SDK_BATCH = "feedmill, Python SDK, batches"
# These take the name of a store.
PARKING = "feedmill, into {}"
ALL_UP = "feedmill, {}, all up"
ONE_DOWN = "feedmill, {}, one down"
KEY_FROM_STORE = "feedmill, from {}"


def baseline(trial: Trial, binary: Path) -> Trial:
    """The same trial, with another build of feedmill."""

    def measure(site: Site) -> Figures:
        programs = replace(site.programs, feedmill=binary)
        return trial.measure(replace(site, programs=programs))

    return Trial(BASELINE, measure)


def of(scenario: str, feed: str, size: float, rounds: int) -> Iterator[Trial]:
    """Scenarios share trials: two of the same name on one feed are the same."""

    def units(count: float) -> int:
        return scaled(count, size)

    def job(name: str, settings: Table, share: float = 1) -> Trial:
        count = units(BACKLOGS[feed] * share)
        return Trial(name, partial(drain.feedmill, count=count, settings=settings))

    def sized(
        name: str, measure: Callable[..., Figures], count: float, **more: object
    ) -> Trial:
        return Trial(name, partial(measure, count=units(count), **more))

    def peer(name: str) -> Trial:
        count = units(BACKLOGS[feed] * PEERS[name][feed])
        return Trial(name, partial(drain.peer, count=count, name=name))

    bare = Trial("bare", partial(drain.bare, count=units(BACKLOGS[feed])))
    standard = job("feedmill", worker.STANDARD)
    idle = Trial(IDLE, resting.idle, Stage.RESTING)
    match scenario:
        case "drain":
            yield from (bare, standard)
            yield from (peer(name) for name in PEERS if feed in PEERS[name])
        case "memory":
            yield from (standard, job(TENTH, worker.STANDARD, 0.1))
        case "stuck":
            yield Trial(STUCK, resting.stuck, Stage.LAST)
        case "coprocess":
            handler = worker.coprocess(PYTHON, BENCHES / "handlers/decode.py")
            yield from (job(COPROCESS, handler), peer("faststream"))
        case "local":
            yield standard if feed == "local" else bare
        case "latency":
            delays = partial(latency.delays, count=units(1500))
            yield Trial(BARE_LATENCY, partial(delays, is_bare=True))
            yield Trial(LATENCY, partial(delays, is_bare=False))
        case "order":
            ordered = {**worker.STANDARD, "order_by": {"json": "/key"}}
            yield from (standard, job(ORDERED, ordered))
        case "workers":
            yield Trial(ONE_WORKER, partial(fleet.rate, count=units(2000), workers=1))
            yield Trial(
                FOUR_WORKERS, partial(fleet.rate, count=units(12_000), workers=4)
            )
        case "distance":
            yield Trial(DISTANT, partial(distance.rate, count=units(50_000)))
            shares = partial(distance.shares, count=units(2000), workers=4)
            yield Trial(DISTANT_WORKERS, shares)
        case "takeover":
            # This lasts the slow handler for minutes, whatever the size of the run.
            yield Trial(TAKEOVER, partial(fleet.takeover, count=20_000))
        case "requests":
            yield from (standard, idle)
        case "idle":
            yield idle
        case "parking":
            yield from _parking(size, rounds)
        case "plain":
            yield standard
        case "filter" if feed == "local":
            yield sized(FILTERED, stages.filtered, 300_000)
            yield sized(FILTERED_FILE, stages.filter_file, 300_000)
            yield sized("jq", stages.jq, 300_000)
        case "filter":
            yield from (standard, sized(FILTERED, stages.filtered, BACKLOGS[feed]))
        case "output":
            yield sized(NO_OUTPUT, drain.feedmill, 250_000, settings=stages.ECHO)
            yield sized(INTO_FILE, stages.into_file, 250_000)
        case "dedupe" if feed == "local":
            yield sized(EXPIRING, stages.deduplicated, 30_000, is_paced=True)
            yield sized(EXPIRING_LONGER, stages.deduplicated, 120_000, is_paced=True)
        case "dedupe":
            yield from (standard, sized(DEDUPE, stages.deduplicated, BACKLOGS[feed]))
        case "each":
            yield sized(EACH, tasks.tiny, 10_000, runner="feedmill")
            yield sized("xargs", tasks.tiny, 10_000, runner="xargs")
            yield sized("parallel", tasks.tiny, 10_000, runner="parallel")
            yield sized(FIRST_TASK, tasks.first_task, 10_000)
        case "resume":
            yield sized(RESUME_TENTH, tasks.resume, 100_000)
            yield sized(RESUME, tasks.resume, 1_000_000)
        case "sdk":
            yield job(SDK_UNIT, worker.on_sdk("unit"), 0.5)
            yield job(SDK_BATCH, worker.on_sdk("batch"), 0.5)
            yield peer("faststream")
        case "deletes":
            yield from (bare, standard)
        case "protocol":
            yield from scaling.protocol(size)
        case "cumulative":
            yield from (bare, standard, *scaling.cumulative(units(BACKLOGS[feed])))
        case "partitions":
            yield from scaling.workers(size)
        case "pauses":
            yield scaling.handovers()
        case "idle-scaled":
            yield from scaling.idle(feed)


def _parking(size: float, rounds: int) -> Iterator[Trial]:
    backlog = max(round(1_000_000 * size), 10 * rounds)
    mixed = max(round(2000 * size), 1) * parking.TENANTS
    outage = parking.Outage(backlog, mixed, portion=backlog // max(10, rounds))
    yield Trial(NO_STORE, partial(outage.all_up, store=None))
    yield Trial(KEY_FROM_FEED, outage.from_feed, Stage.AFTER)
    for store in parking.STORES:
        for name, measure, stage in (
            (PARKING, outage.park, Stage.BEFORE),
            (ALL_UP, outage.all_up, Stage.MAIN),
            (ONE_DOWN, outage.one_down, Stage.MAIN),
            (KEY_FROM_STORE, outage.from_store, Stage.AFTER),
        ):
            yield Trial(name.format(store), partial(measure, store=store), stage)
