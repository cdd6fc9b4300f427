"""Installs the peers, and builds the programs that are in Rust."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from .places import BENCHES, OUT, PEERS, PYTHON, ROOT
from .process import call

PYPI = ["mq-bridge~=1.2", "faststream[rabbit,nats]~=0.7.8", "uvloop"]
NPM = ["sqs-consumer@14", "@aws-sdk/client-sqs@3", "fauxqs@~1.9.2"]
TARGETS = {"feedmill": "--bin=feedmill", "bare": "--bench=bare"}
STREAM_CLIENT = BENCHES / "peers/stream_client"


@dataclass(frozen=True)
class Programs:
    feedmill: Path
    bare: Path
    stream_client: Path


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


def tools(packages: Mapping[str, str]) -> dict[str, str]:
    """Returns the version of each of these programs, which their Debian packages must supply."""
    if missing := [packages[name] for name in packages if not shutil.which(name)]:
        sys.exit(f"benches/run: install the packages {', '.join(missing)}")
    printed = {name: call(name, "--version") for name in packages}
    return {name: re.findall(r"\d[\d.]+", text)[0] for name, text in printed.items()}


def programs(ready: Mapping[str, Path | None], build: bool) -> Programs:
    """`ready` has each program that is needed, with its path if there is no need to build it.

    They are copied out of cargo's way, so that a build cannot change one during a run.
    """
    for name, path in ready.items():
        if path and path != (OUT / name).resolve():
            shutil.copy(path, OUT / name)
    wanted = [name for name, path in ready.items() if not path]
    if build and (ours := [name for name in wanted if name in TARGETS]):
        _build(ours, *(TARGETS[name] for name in ours))
    if build and "stream_client" in wanted:
        manifest = f"--manifest-path={STREAM_CLIENT}/Cargo.toml"
        folder = f"--target-dir={ROOT}/target/stream_client"
        _build(["stream_client"], "--locked", manifest, folder)
    if missing := [name for name in wanted if not (OUT / name).exists()]:
        sys.exit(f"benches/run: {missing[0]} is not built yet; run without --no-build")
    return Programs(OUT / "feedmill", OUT / "bare", OUT / "stream_client")


def locked_version(package: str) -> str:
    """Of a crate that the stream client is built from."""
    packages = tomllib.loads((STREAM_CLIENT / "Cargo.lock").read_text())["package"]
    return str(next(each["version"] for each in packages if each["name"] == package))


def _build(names: list[str], *flags: str) -> None:
    cargo = ["cargo", "build", "--release", *flags]
    cargo.append("--message-format=json-render-diagnostics")
    built = subprocess.run(cargo, cwd=ROOT, check=True, stdout=subprocess.PIPE)
    for message in map(json.loads, built.stdout.splitlines()):
        if message.get("executable") and message["target"]["name"] in names:
            shutil.copy(message["executable"], OUT / message["target"]["name"])
