"""Where things are."""

import os
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
ROOT = BENCHES.parent
BROKERS_SCRIPT = ROOT / "tests/brokers"
DOCS = ROOT / "docs"

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PEERS = CACHE / "feedmill/bench"
PYTHON = PEERS / "venv/bin/python"

OUT = ROOT / "target/bench"
RESULTS = OUT / "results.json"
# The brokers' data and the list of filled logs, which last as long as the brokers do.
BROKERS = OUT / "brokers"
SCRATCH = OUT / "scratch"
