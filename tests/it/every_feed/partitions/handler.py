"""A coprocess that records each try, for units such as {"key": "k3", "n": 7}.

A file `fail-KEY` or `reject-KEY` decides about that key's unit 0.
A file `gate-KEY` or `gate-WORKER` holds a batch back.
"""

import json
import os
import sys
import time
from pathlib import Path

WORKER = os.environ["WORKER"]
PARENT = os.getppid()
RECORD = os.open("record", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def verdict_on(key: str, n: int) -> str:
    if n == 0 and Path(f"fail-{key}").exists():
        return "retry"
    return "reject" if n == 0 and Path(f"reject-{key}").exists() else "done"


for line in sys.stdin.buffer:
    batch = json.loads(line)
    units = [unit | json.loads(unit["body"]) for unit in batch["units"]]
    gates = [Path(f"gate-{name}") for name in [WORKER, *(unit["key"] for unit in units)]]
    # This keeps batches running at the moment of a handover.
    time.sleep(0.02)
    while any(gate.exists() for gate in gates):
        Path("at-gate").touch()
        time.sleep(0.05)
        if os.getppid() != PARENT:
            sys.exit()

    failed: dict[str, dict[str, object]] = {}
    results = []
    for unit in units:
        if unit["key"] in failed:
            continue
        verdict = verdict_on(unit["key"], unit["n"])
        facts = {name: unit[name] for name in ("key", "n", "partition", "attempt")}
        facts |= {"worker": WORKER, "done": verdict == "done"}
        os.write(RECORD, json.dumps(facts).encode() + b"\n")
        if verdict == "done":
            results.append({"index": unit["index"], "body": [unit["key"], unit["n"]]})
        else:
            failed[unit["key"]] = {"index": unit["index"], "verdict": verdict, "reason": "told to"}
    reply = {"batch": batch["batch"], "failed": list(failed.values())}
    if batch.get("results"):
        reply["results"] = results
    print(json.dumps(reply), flush=True)
