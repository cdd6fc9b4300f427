"""The trials of partitions and of RabbitMQ's stream protocol."""

from collections.abc import Iterator
from functools import partial

from . import drain, fleet, pauses, resting, worker
from .site import Publishing
from .trial import Stage, Trial, scaled

PARTITIONS = 16
IDLE_PARTITIONS = 4
STREAM_CLIENT = "rabbitmq-stream-client"

# The size of each stream, and how much of it a reader over AMQP 0-9-1 needs for a steady rate.
STREAMS = {
    Publishing.BULK: (800_000, 300_000),
    Publishing.NATIVE: (2_000_000, 300_000),
    Publishing.SINGLY: (60_000, 60_000),
}

# These take the way in which the stream was published.
BARE = "bare, published {}"
OVER_AMQP = "feedmill, 0-9-1, published {}"
OVER_PROTOCOL = "feedmill, stream protocol, published {}"
PEER = STREAM_CLIENT + ", published {}"

SOLE_OWNER = "feedmill, 1 partition"
OWNER_OF_ALL = f"feedmill, {PARTITIONS} partitions"
ONE_WORKER = f"feedmill, {PARTITIONS} partitions, 1 worker"
FOUR_WORKERS = f"feedmill, {PARTITIONS} partitions, 4 workers"
PAUSES = f"feedmill, {PARTITIONS} partitions, 3 workers"
IDLE_PARTITIONED = f"feedmill, idle, {IDLE_PARTITIONS} partitions each"
IDLE_PROTOCOL = "feedmill, idle, stream protocol"


def protocol(size: float) -> Iterator[Trial]:
    for how, counts in STREAMS.items():
        count, first = (scaled(each, size) for each in counts)
        job = partial(drain.feedmill, count=count, settings=worker.STANDARD)
        trials = [Trial(OVER_PROTOCOL.format(how), job).at(is_over_protocol=True)]
        if how == Publishing.SINGLY:
            trials.append(Trial(OVER_AMQP.format(how), job))
        else:
            bare = partial(drain.bare, count=count, first=first)
            trials.append(Trial(BARE.format(how), bare))
        trials.append(
            Trial(PEER.format(how), partial(drain.stream_client, count=count))
        )
        yield from (trial.at(published=how) for trial in trials)


def cumulative(count: int) -> Iterator[Trial]:
    job = partial(drain.feedmill, count=count, settings=worker.STANDARD)
    yield Trial(SOLE_OWNER, job).at(partitions=1)
    yield Trial(OWNER_OF_ALL, job).at(partitions=PARTITIONS)


def workers(size: float) -> Iterator[Trial]:
    for name, count, many in ((ONE_WORKER, 5000, 1), (FOUR_WORKERS, 40_000, 4)):
        rate = partial(fleet.ordered_rate, count=scaled(count, size), workers=many)
        yield Trial(name, rate).at(partitions=PARTITIONS)


def handovers() -> Trial:
    return Trial(PAUSES, pauses.longest).at(partitions=PARTITIONS)


def idle(feed: str) -> Iterator[Trial]:
    partitioned = Trial(IDLE_PARTITIONED, resting.idle, Stage.RESTING)
    yield partitioned.at(partitions=IDLE_PARTITIONS)
    if feed == "amqp-stream":
        trial = Trial(IDLE_PROTOCOL, resting.idle, Stage.RESTING)
        yield trial.at(is_over_protocol=True)
