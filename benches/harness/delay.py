"""A TCP proxy that adds a round trip: `delay.py PORT SECONDS`. It prints its own port."""

import asyncio
import sys
from contextlib import suppress

HOST = "127.0.0.1"


async def _copy(
    source: asyncio.StreamReader, target: asyncio.StreamWriter, seconds: float
) -> None:
    """Keeps reading while earlier bytes wait, so that it limits only the latency."""
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await source.read(1 << 16):
            loop.call_later(seconds, target.write, data)
    loop.call_later(seconds, target.close)


async def _serve(port: int, round_trip: float) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(HOST, port)
        await asyncio.gather(
            _copy(reader, to_server, round_trip / 2),
            _copy(from_server, writer, round_trip / 2),
        )

    server = await asyncio.start_server(relay, HOST, 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), float(sys.argv[2])))
