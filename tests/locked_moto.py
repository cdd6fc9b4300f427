"""Runs moto's server with each SQS call made atomic.

moto serves requests on threads and takes no lock. Overlapping calls can then hand one
message to two workers or bring a deleted one back, which a test would blame on feedmill.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from moto.server import main
from moto.sqs.models import Message, SQSBackend

# Nothing announces the end of a delay or a visibility timeout, so a poll looks this often.
RECHECK_SECONDS = 0.2

changed = threading.Condition()
receive_at_once = SQSBackend.receive_message


def atomic(call: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*args: Any, **kwargs: Any) -> Any:
        with changed:
            changed.notify_all()
            return call(*args, **kwargs)

    return locked


def receive_message(
    self: SQSBackend, queue: str, count: int, wait: int, *rest: Any
) -> list[Message]:
    deadline = time.monotonic() + wait
    with changed:
        while True:
            messages = receive_at_once(self, queue, count, 0, *rest)
            if messages or time.monotonic() >= deadline:
                return messages
            changed.wait(RECHECK_SECONDS)


if __name__ == "__main__":
    calls = {
        name: atomic(getattr(SQSBackend, name))
        for name in (
            "send_message",
            "delete_message",
            "change_message_visibility",
            "get_queue_attributes",
            "purge_queue",
        )
    }
    for name, call in {**calls, "receive_message": receive_message}.items():
        setattr(SQSBackend, name, call)
    main()
