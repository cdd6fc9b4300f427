"""Says what a run was made on, and shows its results."""

import os
import platform
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from . import chart, tables
from .places import DOCS, OUT, ROOT
from .results import Run


def machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "Command": f"`{shlex.join(['benches/run', *sys.argv[1:]])}`",
        "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Processor": f"{cores} cores, {model[1] if model else platform.machine()}",
        "Memory": f"{memory:.0f} GiB",
        "System": f"{system}, Linux {platform.release()}",
        "Rust": _output("rustc", "--version").split()[1],
        "Python": platform.python_version(),
        "Node.js": _output("node", "--version").lstrip("v"),
    }


def show(run: Run, into_docs: bool) -> None:
    figures = tables.markdown(run)
    print(figures)
    if run.is_scaling:
        if into_docs:
            _write("benches/run --scaling", figures)
        return
    picture = (DOCS if into_docs else OUT) / "performance.svg"
    picture.write_text(chart.svg(run))
    print(f"drew {picture.relative_to(ROOT)}", file=sys.stderr)
    if into_docs:
        image = f"![Rate, CPU per unit and peak memory on each feed]({picture.name})"
        _write("benches/run", f"{image}\n\n{figures}")


def _write(command: str, text: str) -> None:
    """Replaces the part of the page that belongs to this command."""
    page = DOCS / "benchmarks.md"
    begin, end = (f"<!-- {command} writes {side} here -->" for side in ("from", "to"))
    before, _, rest = page.read_text().partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        sys.exit(f"benches/run: {page} has lost a marker: {begin} or {end}")
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}")


def _output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()
