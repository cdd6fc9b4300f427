"""The units of a backlog: JSON objects of one size, spread over 10,000 keys."""

from functools import cache
from pathlib import Path

from .places import SCRATCH

SIZE = 256
KEYS = 10_000


@cache
def file(count: int, size: int) -> Path:
    """One unit a line."""
    path = SCRATCH / f"units-{count}-{size}"
    with path.open("w") as lines:
        for number in range(count):
            head = (
                f'{{"number":{number},"key":"customer-{number * 7919 % KEYS}","note":"'
            )
            lines.write(head.ljust(size - 2, "x") + '"}\n')
    return path
