"""A coprocess that sleeps 10 ms a batch. It notes its start and each batch in a folder."""

import json
import os
import sys
import time
from pathlib import Path

with Path(sys.argv[1], str(os.getpid())).open("w", buffering=1) as notes:
    print(time.monotonic(), 0, file=notes)
    for line in sys.stdin.buffer:
        batch = json.loads(line)
        time.sleep(0.01)
        print(time.monotonic(), len(batch["units"]), file=notes)
        print(json.dumps({"batch": batch["batch"]}), flush=True)
