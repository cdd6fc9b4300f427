"""A coprocess that doubles numbers. It rejects 7 while the file `reject` exists."""

import json
import os
import sys

for line in sys.stdin.buffer:
    batch = json.loads(line)
    failed: list[dict[str, object]] = [
        {"index": unit["index"], "verdict": "reject", "reason": "unlucky"}
        for unit in batch["units"]
        if unit["body"] == "7" and os.path.exists("reject")
    ]
    results: list[dict[str, int]] = [{"index": it["index"], "body": 2 * int(it["body"])} for it in batch["units"]]
    print(json.dumps({"batch": batch["batch"], "failed": failed, "results": results}), flush=True)
