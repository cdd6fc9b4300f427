"""Installs the peers, and builds our two programs."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from .places import BENCHES, OUT, PEERS, PYTHON, ROOT

PYPI = ["mq-bridge~=1.2", "faststream[rabbit,nats]~=0.7.8", "uvloop"]
NPM = ["sqs-consumer@14", "@aws-sdk/client-sqs@3", "fauxqs@~1.9.2"]


@dataclass(frozen=True)
class Programs:
    feedmill: Path
    bare: Path


def peers() -> dict[str, str]:
    """Installs what is missing, and returns the versions."""
    stamp, wanted = PEERS / "installed", "\n".join(PYPI + NPM)
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", PEERS / "venv"], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *PYPI], check=True)
        npm = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"]
        subprocess.run([*npm, "--prefix", PEERS, *NPM], check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    # Node finds packages beside the script that imports them.
    for script in BENCHES.rglob("*.mjs"):
        shutil.copy(script, PEERS)

    site = [str(path) for path in PEERS.glob("venv/lib/*/site-packages")]
    found = {each.name: each.version for each in metadata.distributions(path=site)}
    versions = {"mq-bridge": found["mq-bridge"], "FastStream": found["faststream"]}
    for name in ("sqs-consumer", "fauxqs"):
        manifest = PEERS / "node_modules" / name / "package.json"
        versions[name] = json.loads(manifest.read_text())["version"]
    return versions


def programs(build: bool) -> Programs:
    """Copies them out of cargo's way, so that a build cannot change one during a run."""
    ours = Programs(OUT / "feedmill", OUT / "bare")
    if build:
        cargo = ["cargo", "build", "--release", "--bin", "feedmill", "--bench", "bare"]
        cargo.append("--message-format=json-render-diagnostics")
        built = subprocess.run(cargo, cwd=ROOT, check=True, stdout=subprocess.PIPE)
        for message in map(json.loads, built.stdout.splitlines()):
            if message.get("executable"):
                shutil.copy(message["executable"], OUT / message["target"]["name"])
    if not (ours.feedmill.exists() and ours.bare.exists()):
        sys.exit("benches/run: nothing is built yet; run once without --no-build")
    return ours
