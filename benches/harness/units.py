"""The units of a backlog: JSON objects of one size, spread over 10,000 keys."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from .places import SCRATCH

SIZE = 256
KEYS = 10_000


@cache
def file(count: int, size: int) -> Path:
    keys = (f"customer-{number * 7919 % KEYS}" for number in range(count))
    return write(SCRATCH / f"units-{count}-{size}", keys, size)


@cache
def keyed(count: int, size: int) -> Path:
    """The same as unit objects, whose keys choose their partitions."""
    path = SCRATCH / f"keyed-{count}-{size}"
    with file(count, size).open() as bodies, path.open("w") as lines:
        for body in bodies:
            unit = {"key": json.loads(body)["key"], "body": body.rstrip("\n")}
            print(json.dumps(unit), file=lines)
    return path


def write(path: Path, keys: Iterable[str], size: int) -> Path:
    """One unit a line, for each of the keys."""
    with path.open("w") as lines:
        for number, key in enumerate(keys):
            head = f'{{"number":{number},"key":"{key}","note":"'
            lines.write(head.ljust(size - 2, "x") + '"}\n')
    return path
