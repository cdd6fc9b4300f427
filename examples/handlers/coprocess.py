"""A coprocess that loads orders into SQLite, with one transaction for each batch."""

import json
import sqlite3
import sys
from typing import Any

db = sqlite3.connect(sys.argv[1])
db.execute("CREATE TABLE IF NOT EXISTS orders (id PRIMARY KEY, customer NOT NULL)")


def load(units: list[dict[str, Any]]) -> dict[str, Any]:
    failed = []
    with db:  # Commits before the reply, or rolls back.
        for unit in units:
            try:
                row = unit["body"]["order"], unit["body"]["customer"]
                # A unit can come twice, so it replaces its own row.
                db.execute("REPLACE INTO orders VALUES (?, ?)", row)
            except (KeyError, TypeError, sqlite3.IntegrityError) as error:
                why = f"not an order: {error}"
                failed.append({"index": unit["index"], "verdict": "reject", "reason": why})
    return {"failed": failed}


for line in sys.stdin.buffer:
    batch = json.loads(line)
    try:
        reply = load(batch["units"])
    except sqlite3.OperationalError as error:  # Locked or full: no order is at fault.
        reply = {"unavailable": str(error)}
    print(json.dumps({"batch": batch["batch"], **reply}), flush=True)
