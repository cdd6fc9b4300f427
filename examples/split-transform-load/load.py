"""Loads priced lines into SQLite, with one transaction for each batch."""

import sqlite3
from pathlib import Path

import feedmill

Path("out").mkdir(exist_ok=True)
db = sqlite3.connect("out/sales.db")
db.execute("CREATE TABLE IF NOT EXISTS sales (id, line, sku, cents, PRIMARY KEY (id, line))")


def load(units: list[feedmill.Unit]) -> None:
    # A unit can come twice, so it replaces its own row.
    with db:
        db.executemany("REPLACE INTO sales VALUES (:order, :line, :sku, :cents)", [it.body for it in units])


feedmill.serve_batch(load)
