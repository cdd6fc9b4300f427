"""Times a peer from after its imports, so that a small backlog does not count against it."""

import json
import time


class Stopwatch:
    def __init__(self) -> None:
        self.began = time.monotonic(), time.process_time()

    def report(self, handled: int | None, idle: float = 0) -> None:
        """`handled` is None for a peer that keeps no count."""
        seconds = time.monotonic() - self.began[0] - idle
        cpu = time.process_time() - self.began[1]
        print(json.dumps({"handled": handled, "seconds": seconds, "cpu": cpu}))
