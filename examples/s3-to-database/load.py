"""Keeps the newest version of each uploaded file in SQLite, with one transaction for each batch."""

import sqlite3
from pathlib import Path
from urllib.parse import unquote_plus

import feedmill

# Notifications come in any order. Of two for one key, the later has the greater sequencer.
UPSERT = """
INSERT INTO uploads VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET size = excluded.size, sequencer = excluded.sequencer
WHERE excluded.sequencer > sequencer
"""

Path("out").mkdir(exist_ok=True)
db = sqlite3.connect("out/catalog.db")
db.execute("CREATE TABLE IF NOT EXISTS uploads (bucket, key, size, sequencer, PRIMARY KEY (bucket, key))")


def load(units: list[feedmill.Unit]) -> None:
    # S3 encodes a key as a web form would, and its sequencers differ in length.
    uploads = [unit.body for unit in units]
    rows = [(it["bucket"], unquote_plus(it["key"]), it["size"], it["sequencer"].zfill(32)) for it in uploads]
    try:
        with db:
            db.executemany(UPSERT, rows)
    except sqlite3.OperationalError as error:  # Locked or full: no upload is at fault.
        raise feedmill.Unavailable(error) from error


feedmill.serve_batch(load)
