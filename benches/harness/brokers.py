"""Starts and stops the brokers."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.request import ProxyHandler, build_opener

from .places import BROKERS, BROKERS_SCRIPT, PEERS
from .process import Process


@dataclass(frozen=True)
class Broker:
    url: str
    pid: int
    # RabbitMQ's port for its stream protocol.
    stream_port: int | None = None


@contextmanager
def running(
    kinds: Iterable[str], rabbitmq: int, keep: bool
) -> Iterator[dict[str, Broker]]:
    """Gives the broker of each kind of feed or store. Those that an earlier run kept are used again."""
    amqp = "amqp4" if rabbitmq == 4 else "amqp"
    servers = {"amqp-stream": amqp, "amqp-queue": amqp, "jetstream": "nats"}
    servers["postgres"] = "postgres"
    with ExitStack() as stack:
        if not keep:
            stack.callback(stop)
        brokers = {}
        for kind in kinds:
            if kind in servers:
                brokers[kind] = _start(servers[kind])
            elif kind == "sqs":
                node = stack.enter_context(Process(["node", PEERS / "fauxqs.mjs"]))
                brokers[kind] = Broker(node.first_line(), node.pid)
        yield brokers


def _start(server: str) -> Broker:
    subprocess.run([BROKERS_SCRIPT, "install", server], check=True)
    start = [str(BROKERS_SCRIPT), "start", str(BROKERS), server]
    printed = subprocess.check_output(start, text=True)
    (url,) = re.findall(r"_URL=(\S+)", printed)
    port = re.search(r"_STREAM_PORT=(\d+)", printed)
    pid = int((BROKERS / server / "server.pid").read_text().split()[0])
    return Broker(url, pid, int(port[1]) if port else None)


def stop() -> None:
    subprocess.run([BROKERS_SCRIPT, "stop", BROKERS], check=True)
    shutil.rmtree(BROKERS, ignore_errors=True)


def versions() -> dict[str, str]:
    """As the running servers logged them."""
    logs = "".join(log.read_text() for log in BROKERS.glob("*/server.log"))
    patterns = {
        "RabbitMQ": r"Starting RabbitMQ (\S+)",
        "NATS": r"Version: +(\S+)",
        "PostgreSQL": r"starting PostgreSQL (\S+)",
    }
    found = {name: re.findall(pattern, logs) for name, pattern in patterns.items()}
    return {name: " and ".join(each) for name, each in found.items() if each}


def get_json(url: str) -> Any:
    with build_opener(ProxyHandler({})).open(url, timeout=30) as answer:
        return json.load(answer)
