"""Drains a feed into mq-bridge's null output, so that no unit enters Python: KIND URL NAME UNITS."""

import os
import sys
from importlib import import_module

from stopwatch import Stopwatch

# A route ends once its source has been silent for this long, which is not counted.
IDLE_SECONDS = 1
os.environ["MQ_BRIDGE_DRAIN_IDLE_TIMEOUT_MS"] = str(IDLE_SECONDS * 1000)

KIND, URL, NAME = sys.argv[1:4]
SQS = {
    "endpoint_url": URL,
    "queue_url": f"{URL}/000000000000/{NAME}",
    "max_messages": 10,
    "wait_time_seconds": IDLE_SECONDS,
}
# The input, the batch size and the number of routes. On SQS a route has one poll out at a time.
SETTINGS = {
    "amqp-queue": (
        {"amqp": {"url": URL, "queue": NAME, "prefetch_count": 2000}},
        512,
        1,
    ),
    "jetstream": ({"nats": {"url": URL, "stream": NAME, "subject": NAME}}, 1024, 1),
    "sqs": ({"aws": SQS}, 10, 8),
}

# Imported by name, so that this file's types can be checked where no peer is installed.
mq_bridge = import_module("mq_bridge")

stopwatch = Stopwatch()
source, batch, count = SETTINGS[KIND]
config = {"input": source, "batch_size": batch, "exit_on_empty": True}
routes = [
    mq_bridge.Route.from_config({"routes": {name: config}}, name)
    for name in (f"drain{index}" for index in range(count))
]
for route in routes:
    route.start()
for route in routes:
    route.join()
stopwatch.report(handled=None, idle=IDLE_SECONDS)
