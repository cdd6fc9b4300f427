"""Writes feedmill's configuration."""

import json
from collections.abc import Mapping
from pathlib import Path

Table = Mapping[str, object]


def write(path: Path, document: Table) -> Path:
    path.write_text("".join(f"{_pair(*item)}\n" for item in document.items()))
    return path


def _pair(key: str, value: object) -> str:
    if isinstance(value, Mapping):
        return f"{key} = {{ {', '.join(_pair(*item) for item in value.items())} }}"
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"
