"""Drains a feed with FastStream, which decodes each unit's JSON: KIND URL NAME UNITS."""

import asyncio
import sys
from importlib import import_module
from typing import Any

from stopwatch import Stopwatch

WINDOW = 1000
ACK_EVERY = 250

KIND, URL, NAME, UNITS = *sys.argv[1:4], int(sys.argv[4])

# Imported by name, so that this file's types can be checked where no peer is installed.
faststream = import_module("faststream")
uvloop = import_module("uvloop")
client = import_module("faststream." + ("nats" if KIND == "jetstream" else "rabbit"))


class Drain:
    def __init__(self) -> None:
        self.handled = 0
        self.done = asyncio.Event()

    def on_rabbitmq(self) -> Any:
        broker = client.RabbitBroker(URL, logger=None, apply_types=False)

        async def handle(unit: dict[str, object]) -> None:
            self.handled += "key" in unit
            is_last = self.handled == UNITS
            if is_last or self.handled % ACK_EVERY == 0:
                await broker.context.get_local("message").ack(multiple=True)
            if is_last:
                self.done.set()

        broker.subscriber(
            client.RabbitQueue(NAME, durable=True, declare=False),
            channel=client.Channel(prefetch_count=WINDOW),
            consume_args={"x-stream-offset": "first"} if KIND == "amqp-stream" else {},
            ack_policy=faststream.AckPolicy.MANUAL,
            no_reply=True,
        )(handle)
        return broker

    def on_jetstream(self) -> Any:
        broker = client.NatsBroker(URL, logger=None, apply_types=False)

        async def handle(units: list[dict[str, object]]) -> None:
            self.handled += sum("key" in unit for unit in units)
            await broker.context.get_local("message").ack()
            if self.handled >= UNITS:
                self.done.set()

        broker.subscriber(
            NAME,
            stream=client.JStream(NAME, declare=False),
            durable="faststream",
            config=client.ConsumerConfig(max_ack_pending=-1),
            pull_sub=client.PullSub(batch_size=WINDOW, timeout=0.1, batch=True),
            ack_policy=faststream.AckPolicy.MANUAL,
            no_reply=True,
        )(handle)
        return broker


async def main() -> None:
    stopwatch, drain = Stopwatch(), Drain()
    broker = drain.on_jetstream() if KIND == "jetstream" else drain.on_rabbitmq()
    await broker.start()
    await drain.done.wait()
    stopwatch.report(drain.handled)
    await broker.stop()


uvloop.run(main())
