"""A coprocess for numbers, whose results depend on nothing else. Some have none, and some are rejected."""

import json
import os
import random
import sys
import time

for line in sys.stdin.buffer:
    batch = json.loads(line)
    failed: list[dict[str, object]] = []
    results: list[dict[str, object]] = []
    for unit in batch["units"]:
        number = int(unit["body"])
        results += [{"index": unit["index"], "body": {"of": number, "part": part}} for part in range(number % 3)]
        if number % 50 == 7 and not os.path.exists("mended"):
            failed.append({"index": unit["index"], "verdict": "reject", "reason": "unlucky"})
    # Batches end out of order.
    time.sleep(random.uniform(0, 0.06))
    while os.path.exists("gate"):
        open("at-gate", "a").close()
        time.sleep(0.02)
    print(json.dumps({"batch": batch["batch"], "failed": failed, "results": results}), flush=True)
