"""A coprocess for units such as `a-07`, of the tenant `a`. Files say what it does."""

import json
import sys
import time
from pathlib import Path


def record(name: str, line: str) -> None:
    with open(name, "a") as file:
        file.write(line + "\n")


for line in sys.stdin.buffer:
    batch = json.loads(line)
    failed: dict[str, dict[str, object]] = {}
    for unit in batch["units"]:
        tenant = unit["body"].split("-")[0]
        if tenant in failed:
            continue
        record("tries", json.dumps([unit["body"], unit["attempt"], time.time()]))
        failure = {"index": unit["index"], "reason": "it is down"}
        if Path(f"down-{tenant}").exists():
            failed[tenant] = failure | {"verdict": "unavailable", "after": "1h"}
        elif Path(f"failing-{tenant}").exists():
            failed[tenant] = failure
        else:
            record("handled", unit["body"])
    # The answer for the tenant `a` can be held back.
    while Path("gate").exists() and any(unit["body"][0] == "a" for unit in batch["units"]):
        Path("at-gate").touch()
        time.sleep(0.02)
    print(json.dumps({"batch": batch["batch"], "failed": list(failed.values())}), flush=True)
