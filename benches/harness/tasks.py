"""Work from a shell: `each` against xargs and GNU parallel, and `--resume`."""

import json
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from . import units, worker
from .places import SCRATCH
from .process import Command, Process, call, expect
from .results import Figures
from .site import Site

JOBS = str(len(os.sched_getaffinity(0)))
STARTS = 5


def tiny(site: Site, count: int, runner: str) -> Figures:
    """Each task is a process that prints its argument."""
    task = ["/bin/echo", "{}"]
    commands: dict[str, Command] = {
        "feedmill": [site.programs.feedmill, "each", "input", "-j", JOBS, "--", *task],
        "xargs": ["xargs", "-a", "input", "-P", JOBS, "-I{}", *task],
        "parallel": ["parallel", "--will-cite", "-a", "input", "-j", JOBS, *task],
    }
    with _folder_of(count) as inside, Process([*inside, *commands[runner]]) as process:
        usage = process.wait()
    printed = sorted(map(int, usage.output.split()))
    expect("each task ran once", printed == list(range(count)), True)
    return {"tasks_s": usage.seconds, "cpu_us": usage.cpu * 1e6 / count, "units": count}


def first_task(site: Site, count: int) -> Figures:
    """From before feedmill is started until its first task reads the clock."""
    each: Command = [site.programs.feedmill, "each", "input", "-j", "1", "--"]
    delays = []
    for _ in range(STARTS):
        with _folder_of(count) as inside:
            began = time.time()
            with Process([*inside, *each, "date", "+%s.%N {}"]) as process:
                delays.append(float(process.first_line().split()[0]) - began)
    return {"first_ms": statistics.median(delays) * 1e3, "units": count}


def resume(site: Site, count: int) -> Figures:
    """Over a file whose lines have all succeeded. The run that did them is not timed."""
    with site.empty() as [feed]:
        report, lines = feed.folder / "report", units.file(count, units.SIZE)
        handler = {"kind": "file", "path": "out"}
        pipeline = {"feed": "in", **worker.STANDARD, "handler": handler}
        document = {
            "feeds": {"in": site.table(feed.name)},
            "pipelines": {"p": pipeline},
        }
        run = site.feedmill(
            feed.folder, document, "run", "--input", lines, "--report", report
        )
        call(*run, "--restart")
        with Process([*run, "--resume"], profile=site.profile) as process:
            usage = process.wait()
        expect(
            "units handled again",
            json.loads(report.read_text())["pipelines"][0]["handled"],
            0,
        )
        expect(
            "bytes written", (feed.folder / "out").stat().st_size, lines.stat().st_size
        )
    return {"resume_s": usage.seconds, "memory_mb": usage.megabytes, "units": count}


@contextmanager
def _folder_of(count: int) -> Iterator[Command]:
    """Gives the words that run a command in a new folder and home, beside `input`."""
    with TemporaryDirectory(dir=SCRATCH) as folder:
        Path(folder, "input").write_text(
            "".join(f"{number}\n" for number in range(count))
        )
        yield ["env", "-C", folder, f"HOME={folder}", f"XDG_STATE_HOME={folder}"]
