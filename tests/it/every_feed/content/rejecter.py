"""A coprocess that appends each batch to the file it is given, and rejects every unit."""

import json
import sys

for line in sys.stdin.buffer:
    with open(sys.argv[1], "ab") as seen:
        seen.write(line)
    batch = json.loads(line)
    failed = [{"index": unit["index"], "verdict": "reject"} for unit in batch["units"]]
    print(json.dumps({"batch": batch["batch"], "failed": failed}), flush=True)
