"""A handler on the Python SDK that looks into each unit's JSON, in the form `unit` or `batch`."""

import sys

import feedmill


def handle(unit: feedmill.Unit) -> None:
    if "key" not in unit.body:
        raise feedmill.Reject("this unit is not the benchmark's")


def handle_all(units: list[feedmill.Unit]) -> None:
    if not all("key" in unit.body for unit in units):
        raise feedmill.Reject("this unit is not the benchmark's")


if sys.argv[1] == "batch":
    feedmill.serve_batch(handle_all)
else:
    feedmill.serve(handle)
