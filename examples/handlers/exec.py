"""An `exec` handler for `format = "jsonl"` that prints orders as CSV."""

import csv
import json
import os
import sys

rows = csv.writer(sys.stdout, lineterminator="\n")
for line in sys.stdin.buffer:
    order = json.loads(line)["body"]
    try:
        rows.writerow([order["order"], order["customer"], order["item"]])
    except (KeyError, TypeError) as error:
        # The rows printed so far are dropped, so they do not appear twice after the split.
        print(f"not an order: {error}", file=sys.stderr)
        sys.exit(os.EX_DATAERR)
