"""What the figures of one run should show."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from . import scaling, trials
from .distance import ROUND_TRIP_MS
from .parking import POSTGRES, SQLITE
from .pauses import LEASE_SECONDS
from .resting import HOLD, PIPELINES
from .results import Run, number
from .site import Publishing

# The figure in words, and whether it meets the target. None if the run cannot tell.
Finding = tuple[str, bool | None]

STUCK_MB = HOLD / 1e6 + 50
# A bare client this late is behind a growing queue: the machine cannot keep up with the publisher.
SATURATED_MS = 20


@dataclass(frozen=True)
class Medians:
    """Of one feed. A figure that was not measured raises LookupError."""

    run: Run
    feed: str

    def of(self, figure: str, trial: str = "feedmill") -> float:
        return self.run.median(self.feed, trial, figure)

    def ratio(self, figure: str, trial: str, other: str) -> float:
        return self.of(figure, trial) / self.of(figure, other)


def at_least(bound: float, ratio: float) -> Finding:
    return f"{ratio:.2f}×", ratio >= bound


def at_most(bound: float, value: float, unit: str) -> Finding:
    return f"{number(value)}{unit}", value <= bound


def against_peers(m: Medians, figure: str, more_is_better: bool) -> Finding:
    peers = [name for name, feeds in trials.PEERS.items() if m.feed in feeds]
    if not peers:
        raise LookupError(m.feed)
    ratios = [(m.ratio(figure, "feedmill", name), name) for name in peers]
    ratio, name = min(ratios) if more_is_better else max(ratios)
    return f"{ratio:.2f}× {name}", ratio > 1 if more_is_better else ratio < 1


def growth(m: Medians) -> Finding:
    small, large = m.of("memory_mb", trials.TENTH), m.of("memory_mb")
    return f"{number(small)} MB, then {number(large)} MB", large <= 1.1 * small


def local(m: Medians) -> Finding:
    if m.feed != "local":
        raise LookupError(m.feed)
    return at_least(2, m.of("rate") / m.run.median("jetstream", "bare", "rate"))


def latency(m: Medians) -> Finding:
    ours, bare = (m.of("median_ms", t) for t in (trials.LATENCY, trials.BARE_LATENCY))
    figure = f"{number(ours)} ms against {number(bare)} ms"
    if bare > SATURATED_MS:
        return f"{figure}; the broker fell behind", None
    return figure, ours - bare <= 1


def distant(m: Medians) -> Finding:
    rate = m.of("rate", trials.DISTANT)
    return f"{number(rate)} units/s", rate >= 2000


def slowest(bound: float, figure: str, trial: str) -> Callable[[Medians], Finding]:
    def find(m: Medians) -> Finding:
        rounds = m.run.values(m.feed, trial, figure)
        if not rounds:
            raise LookupError(m.feed)
        return at_most(bound, max(rounds), " s in the slowest round")

    return find


def idle(m: Medians, trial: str = trials.IDLE) -> Finding:
    percent, links = (m.of(f, trial) for f in ("core_percent", "connections"))
    return f"{percent:.2f}%, {links:.0f} connections", percent < 1


def rate_against(bound: float, trial: str, other: str) -> Callable[[Medians], Finding]:
    return lambda m: at_least(bound, m.ratio("rate", trial, other))


def ratio_at_most(
    bound: float, figure: str, trial: str, other: str
) -> Callable[[Medians], Finding]:
    return lambda m: at_most(bound, m.ratio(figure, trial, other), "×")


def unfiltered(m: Medians) -> Finding:
    if m.feed != "jetstream":
        raise LookupError(m.feed)
    return at_least(0.8, m.ratio("rate", trials.FILTERED, "feedmill"))


def of_store(store: str, drain: float) -> dict[str, Callable[[Medians], Finding]]:
    """`drain` is the least share of the stream's rate at which a key leaves this store."""
    parking, up, down, key = (
        name.format(store)
        for name in (
            trials.PARKING,
            trials.ALL_UP,
            trials.ONE_DOWN,
            trials.KEY_FROM_STORE,
        )
    )
    return {
        f"{store}, one tenant down: the others keep 0.8 of their rate": lambda m: (
            at_least(0.8, m.ratio("others_rate", down, up))
        ),
        f"{store}, one tenant down: at most 60 MB": lambda m: at_most(
            60, max(m.of("memory_mb", parking), m.of("memory_mb", down)), " MB"
        ),
        f"{store}: ten times the units park in at most 12 times as long": lambda m: (
            at_most(12, m.of("whole_s", parking) / m.of("tenth_s", parking), "×")
        ),
        f"{store}, nothing failing: at least 0.95 of the rate with no store": lambda m: (
            at_least(0.95, m.ratio("others_rate", up, trials.NO_STORE))
        ),
        f"{store}: a recovered key drains at {drain} of the stream's rate": lambda m: (
            at_least(drain, m.ratio("key_rate", key, trials.KEY_FROM_FEED))
        ),
    }


def over_protocol(
    bound: float, how: Publishing, other: str
) -> Callable[[Medians], Finding]:
    return rate_against(bound, scaling.OVER_PROTOCOL.format(how), other.format(how))


# Both kinds of run have these.
ORDER = {
    "`order_by`: at least 0.8 of the unordered rate": rate_against(
        0.8, trials.ORDERED, "feedmill"
    )
}
IDLE = {f"{PIPELINES} idle pipelines: under 1% of a core": idle}

SCALING: dict[str, Callable[[Medians], Finding]] = {
    "Stream protocol, published in bulk: at least 2.5 times the bare client": (
        over_protocol(2.5, Publishing.BULK, scaling.BARE)
    ),
    "Stream protocol, published natively: at least 8 times the bare client": (
        over_protocol(8, Publishing.NATIVE, scaling.BARE)
    ),
    f"Stream protocol, published natively: above `{scaling.STREAM_CLIENT}`": (
        over_protocol(1, Publishing.NATIVE, scaling.PEER)
    ),
    "Stream protocol, published one at a time: no slower than over 0-9-1": (
        over_protocol(1, Publishing.SINGLY, scaling.OVER_AMQP)
    ),
    "A partition's sole owner: at least 1.3 times the bare client": rate_against(
        1.3, scaling.SOLE_OWNER, "bare"
    ),
    f"Four workers on {scaling.PARTITIONS} partitions: at least 3.6 times one": (
        rate_against(3.6, scaling.FOUR_WORKERS, scaling.ONE_WORKER)
    ),
    "A join pauses a partition for at most 1 s": slowest(1, "join_s", scaling.PAUSES),
    f"A crash pauses it for at most the lease of {LEASE_SECONDS} s plus 1 s": slowest(
        LEASE_SECONDS + 1, "crash_s", scaling.PAUSES
    ),
    "Until the last delete: at least 0.9 of the bare client's rate": lambda m: at_least(
        0.9, m.ratio("deleting_rate", "feedmill", "bare")
    ),
    **ORDER,
    **IDLE,
    f"{PIPELINES} idle pipelines, with {scaling.IDLE_PARTITIONS} partitions each: under 1% of a core": partial(
        idle, trial=scaling.IDLE_PARTITIONED
    ),
    f"{PIPELINES} idle pipelines, over the stream protocol: under 1% of a core": partial(
        idle, trial=scaling.IDLE_PROTOCOL
    ),
}

TARGETS: dict[str, Callable[[Medians], Finding]] = {
    "Rate: at least 0.9 of the bare client's": lambda m: at_least(
        0.9, m.ratio("rate", "feedmill", "bare")
    ),
    "Rate: above every peer's": partial(
        against_peers, figure="rate", more_is_better=True
    ),
    "CPU per unit: at most 1.35 of the bare client's": lambda m: at_most(
        1.35, m.ratio("cpu_us", "feedmill", "bare"), "×"
    ),
    "CPU per unit: below every peer's": partial(
        against_peers, figure="cpu_us", more_is_better=False
    ),
    "Peak memory: at most 30 MB": lambda m: at_most(30, m.of("memory_mb"), " MB"),
    "Peak memory: within 10% at ten times the backlog": growth,
    f"1 MiB units, stuck handler: at most `hold` plus 50 MB ({STUCK_MB:.0f} MB)": (
        lambda m: at_most(STUCK_MB, m.of("memory_mb", trials.STUCK), " MB")
    ),
    "Python coprocess: at least 8 times FastStream": lambda m: at_least(
        8, m.ratio("rate", trials.COPROCESS, "faststream")
    ),
    "`local`: at least twice the bare JetStream rate": local,
    "Median latency: within 1 ms of the bare client's": latency,
    **ORDER,
    "Four workers: at least 3.6 times one": lambda m: at_least(
        3.6, m.ratio("rate", trials.FOUR_WORKERS, trials.ONE_WORKER)
    ),
    f"Batches of one, {ROUND_TRIP_MS} ms away: at least 2,000 units/s": distant,
    f"Four slow workers, {ROUND_TRIP_MS} ms away: each at least 0.8 of an even share": (
        lambda m: at_least(0.8, m.of("least_share", trials.DISTANT_WORKERS))
    ),
    "A standby takes over within 5 s of a kill": slowest(
        5, "takeover_s", trials.TAKEOVER
    ),
    "SQS requests: at most 0.22 a unit": lambda m: at_most(0.22, m.of("requests"), ""),
    "SQS when idle: one poll at a time": lambda m: at_most(
        1, m.of("polls", trials.IDLE), " at a time"
    ),
    **IDLE,
    **of_store(SQLITE, drain=0.5),
    **of_store(POSTGRES, drain=0.25),
    "No steps or output: at least 0.95 of the baseline's rate": rate_against(
        0.95, "feedmill", trials.BASELINE
    ),
    "No steps or output: at most 1.05 of the baseline's CPU": ratio_at_most(
        1.05, "cpu_us", "feedmill", trials.BASELINE
    ),
    "`filter` on a file, from `--input` to the verdict: faster than jq": rate_against(
        1, trials.FILTERED_FILE, "jq"
    ),
    "`filter` on that file once it is published: faster than jq": rate_against(
        1, trials.FILTERED, "jq"
    ),
    "`filter`: at least 0.8 of the unfiltered rate": unfiltered,
    "An ordered output file: at least 0.7 of the rate with no output": rate_against(
        0.7, trials.INTO_FILE, trials.NO_OUTPUT
    ),
    "`dedupe` on SQLite: at least half of the plain rate": rate_against(
        0.5, trials.DEDUPE, "feedmill"
    ),
    "`dedupe`: four times the units, at most 1.5 times the store": ratio_at_most(
        1.5, "store_mb", trials.EXPIRING_LONGER, trials.EXPIRING
    ),
    "`each`: at most 1.25 times the time of `xargs -P`": ratio_at_most(
        1.25, "tasks_s", trials.EACH, "xargs"
    ),
    "`each`: at most a third of the time of GNU parallel": ratio_at_most(
        1 / 3, "tasks_s", trials.EACH, "parallel"
    ),
    "`each`: its first task starts within 50 ms": lambda m: at_most(
        50, m.of("first_ms", trials.FIRST_TASK), " ms"
    ),
    "`--resume` over finished lines: at most 10 s": lambda m: at_most(
        10, m.of("resume_s", trials.RESUME), " s"
    ),
    "`--resume`: ten times the lines, at most ten times the time": ratio_at_most(
        10, "resume_s", trials.RESUME, trials.RESUME_TENTH
    ),
    "`--resume`: ten times the lines, at most ten times the memory": ratio_at_most(
        10, "memory_mb", trials.RESUME, trials.RESUME_TENTH
    ),
    "Python SDK, each unit: at least 5 times FastStream": rate_against(
        5, trials.SDK_UNIT, "faststream"
    ),
    "Python SDK, batches: at least 8 times FastStream": rate_against(
        8, trials.SDK_BATCH, "faststream"
    ),
}


def judge(run: Run) -> Iterator[tuple[str, str, Finding]]:
    """Each target, on each feed where the run measured all that it needs."""
    for target, find in (SCALING if run.is_scaling else TARGETS | SCALING).items():
        for feed in trials.FEEDS:
            with suppress(LookupError):
                yield target, feed, find(Medians(run, feed))
