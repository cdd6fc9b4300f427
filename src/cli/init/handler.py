"""Handles one order at a time. `feedmill.py` is the SDK."""

import feedmill


def handle(unit: feedmill.Unit) -> None:
    """Returning means done, and it may be `async`. After a crash a unit can come twice.

    raise feedmill.Reject       it goes to the dead letters at once
    raise feedmill.Unavailable  the pipeline pauses, and the unit is not blamed
    any other exception         it is tried again
    """
    order = unit.body
    if not isinstance(order, dict) or "order" not in order:
        raise feedmill.Reject("this is not an order")
    print("handled order", order["order"])  # This goes into feedmill's log.


if __name__ == "__main__":
    feedmill.serve(handle)
