"""The time from a publish until the consumer has written the unit to a pipe."""

import json
import subprocess

from . import worker
from .process import Process
from .results import Figures
from .site import Site


def delays(site: Site, count: int, is_bare: bool) -> Figures:
    with site.empty() as [feed]:
        if is_bare:
            # Each unit wakes every open poll of the emulator, so more polls would only add delay.
            window = ["--window", "2"] if site.kind == "sqs" else []
            command = site.bare("relay", feed.name, *window)
        else:
            settings = {**worker.TO_STDOUT, "batch": {"wait": "0s"}}
            command = worker.daemon(site, [feed], settings)
        probe = site.bare("probe", feed.name, str(count))
        with (
            Process(command, stdout=subprocess.PIPE) as consumer,
            Process(probe, stdin=consumer.child.stdout) as publisher,
        ):
            return {"units": count, **json.loads(publisher.wait().output)}
