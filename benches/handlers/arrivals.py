"""A coprocess that notes each unit's body, partition and time of arrival, in the file that it is given."""

import json
import sys
import time
from pathlib import Path

with Path(sys.argv[1]).open("a") as notes:
    for line in sys.stdin.buffer:
        batch, now = json.loads(line), time.monotonic()
        for unit in batch["units"]:
            print(unit["body"], unit["partition"], now, file=notes)
        notes.flush()
        print(json.dumps({"batch": batch["batch"]}), flush=True)
