"""Publishes with rstream. The arguments are the stream port and two streams.

Both streams get the numbers 0 to 4 as single messages, and the first gets 5 to 24 in sub-entry batches.
"""

import asyncio
import sys
import uuid

from rstream import (
    AMQPMessage,
    CompressionType,
    ConfirmationStatus,
    Producer,
    Properties,
)


def message(number: int) -> AMQPMessage:
    ids: list[object] = [
        "text",
        uuid.UUID(int=0x0123456789ABCDEF << 32),
        b"\xff\x00",
        7,
        "x" * 300,
    ]
    chosen = ids[number % len(ids)]
    return AMQPMessage(
        body=str(number).encode(),
        properties=Properties(
            message_id=chosen, correlation_id=chosen, creation_time=1_700_000_000_999
        ),
        application_properties={
            "text": "é",
            "number": -number,
            "large": 1 << 40,
            "yes": True,
            "bytes": b"raw",
        },
        message_annotations={"x-note": "kept on RabbitMQ 4"},
    )


async def main(port: int, stream: str, singles: str) -> None:
    confirms: asyncio.Queue[bool] = asyncio.Queue()

    async def confirmed(status: ConfirmationStatus) -> None:
        confirms.put_nowait(status.is_confirmed)

    async with Producer(
        "127.0.0.1", port, username="guest", password="guest"
    ) as producer:
        for name in (stream, singles):
            for number in range(5):
                await producer.send_wait(name, message(number), timeout=60)
        for first, codec in [(5, CompressionType.No), (15, CompressionType.Gzip)]:
            batch = [message(n) for n in range(first, first + 10)]
            await producer.send_sub_entry(
                stream, batch, codec, on_publish_confirm=confirmed
            )
            assert await confirms.get()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2], sys.argv[3]))
