"""A coprocess that decodes each unit's JSON, and gives its body as its result if results are wanted."""

import json
import sys

for line in sys.stdin.buffer:
    batch = json.loads(line)
    results = []
    for unit in batch["units"]:
        if "key" not in json.loads(unit["body"]):
            sys.exit("this unit is not the benchmark's")
        results.append({"index": unit["index"], "body": unit["body"]})
    reply = {"batch": batch["batch"]}
    if batch.get("results"):
        reply["results"] = results
    print(json.dumps(reply), flush=True)
