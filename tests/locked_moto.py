"""Runs moto's server with each SQS call made atomic, and without its quadratic costs.

moto serves requests on threads and takes no lock. Overlapping calls can then hand one
message to two workers or bring a deleted one back, which a test would blame on feedmill.
It also counts the whole queue several times for each message that it sends or delivers,
which makes calls so slow on a busy machine that leases lapse.
"""

import functools
import secrets
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from moto.core.utils import camelcase_to_underscores
from moto.server import main
from moto.sqs import models
from moto.sqs.models import Message, Queue, SQSBackend

# Nothing announces the end of a delay or a visibility timeout, so a poll looks this often.
RECHECK_SECONDS = 0.2

conditions: dict[str, threading.Condition] = {}
counting = ContextVar("counting", default=True)
receive_at_once = SQSBackend.receive_message


def changed(queue: str) -> threading.Condition:
    return conditions.setdefault(queue, threading.Condition())


def atomic(call: Callable[..., Any]) -> Callable[..., Any]:
    def locked(self: SQSBackend, queue_name: str, *args: Any, **kwargs: Any) -> Any:
        with changed(queue_name):
            changed(queue_name).notify_all()
            return call(self, queue_name, *args, **kwargs)

    return locked


def uncounted(call: Callable[..., Any]) -> Callable[..., Any]:
    """For a call that reads a queue's attributes and has no use for the counts in them."""

    def quick(*args: Any, **kwargs: Any) -> Any:
        token = counting.set(False)
        try:
            return call(*args, **kwargs)
        finally:
            counting.reset(token)

    return quick


def on_demand(name: str) -> property:
    count = getattr(Queue, name).fget
    return property(lambda queue: count(queue) if counting.get() else None)


def receive_message(
    self: SQSBackend, queue: str, count: int, wait: int, *rest: Any
) -> list[Message]:
    deadline = time.monotonic() + wait
    with changed(queue):
        while True:
            messages = receive_at_once(self, queue, count, 0, *rest)
            if messages or time.monotonic() >= deadline:
                return messages
            changed(queue).wait(RECHECK_SECONDS)


def patch(target: object, **replacements: object) -> None:
    for name, replacement in replacements.items():
        setattr(target, name, replacement)


if __name__ == "__main__":
    patch(
        SQSBackend,
        receive_message=uncounted(receive_message),
        send_message=uncounted(atomic(SQSBackend.send_message)),
        delete_message=atomic(SQSBackend.delete_message),
        change_message_visibility=atomic(SQSBackend.change_message_visibility),
        get_queue_attributes=atomic(SQSBackend.get_queue_attributes),
        purge_queue=atomic(SQSBackend.purge_queue),
    )
    for state in ("", "_delayed", "_not_visible"):
        counter = f"approximate_number_of_messages{state}"
        setattr(Queue, counter, on_demand(counter))
    patch(
        models,
        camelcase_to_underscores=functools.cache(camelcase_to_underscores),
        generate_receipt_handle=lambda: secrets.token_hex(90),
        unix_time_millis=lambda: time.time() * 1000,
    )
    main()
