"""A coprocess that decodes each unit's JSON."""

import json
import sys

for line in sys.stdin.buffer:
    batch = json.loads(line)
    for unit in batch["units"]:
        if "key" not in json.loads(unit["body"]):
            sys.exit("this unit is not the benchmark's")
    print(json.dumps({"batch": batch["batch"]}), flush=True)
