#!/usr/bin/env python3
"""Finds import circles among the files of src/, imports against the layers, and unused dependencies and features.

A path is followed through re-exports to the file that defines its item. A module that only
declares and re-exports its children therefore depends on none of them. Test code is left out.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
# Once formatted, an inline module ends at the first brace that begins a line.
TEST_MODULE = re.compile(r"^#\[cfg\((?:all\()?test\b.*\n(?:pub\S* )?mod \w+(?:;| \{(?s:.*?)^\})", re.MULTILINE)
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([^;]+);")
CHILD = re.compile(r"\bmod (\w+);")
ITEM = re.compile(r"\b(?:struct|enum|trait|type|fn|const|static|mod) (\w+)")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")

# A feature is in use if a file that uses its crate also has its name, or the sign given here.
FEATURE_SIGNS = {
    "cache": r"prepare_cached",
    "io-std": r"tokio::io::(\{[^}]*)?[sS]td(in|out|err)",
    "io-util": r"Async(Read|Write)Ext",
    "macros": r"tokio::select!",
    "raw_value": r"RawValue",
    "rt-multi-thread": r"new_multi_thread",
}
# These change how a crate behaves, so no code shows that they are needed.
BEHAVIOUR = {
    *("ring", "rustls-ring", "rustls--ring", "rustls-native-certs", "tls12"),
    *("credentials-login", "credentials-process", "nkeys", "sso"),
    *("bundled", "float_roundtrip", "rt-tokio", "wrap_help"),
}


@dataclass
class Module:
    file: Path
    items: set[str]
    imports: dict[str, Name] = field(default_factory=dict)
    globs: list[Name] = field(default_factory=list)
    used: set[Name] = field(default_factory=set)


def code(file: Path) -> str:
    return NOT_CODE.sub(" ", file.read_text())


def expand(tree: str) -> Iterator[tuple[str, Name]]:
    """Yields each name that a `use` brings in, with its path."""
    prefixes: list[Name] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(word for word in written.split("::") if word)
        if mark == "{":
            prefixes.append(path)
        elif written:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if mark == "}":
            prefixes.pop()


def read_modules(file: Path, name: Name, modules: dict[Name, Module]) -> None:
    text = TEST_MODULE.sub("", code(file))
    body = USE.sub("", text)
    module = modules[name] = Module(file, set(ITEM.findall(body)))
    # A lower-case word that is not called is a variable, whatever is re-exported under its name.
    words = set(re.findall(r"\b[A-Z]\w*|(?<![.\w])(?<!fn )\w+(?=\(|::)", body))
    for public, tree in USE.findall(text):
        for alias, path in expand(tree):
            if alias == "*":
                module.globs.append(path[:-1])
            else:
                module.imports[alias] = path
                if not public or alias in words:
                    module.used.add(path)
    module.used.update(tuple(path.split("::")) for path in PATH.findall(body))
    folder = file.parent if file.name in ("lib.rs", "mod.rs") else file.with_suffix("")
    for child in CHILD.findall(text):
        flat = folder / f"{child}.rs"
        read_modules(flat if flat.exists() else folder / child / "mod.rs", (*name, child), modules)


def resolve(modules: dict[Name, Module], at: Name, path: Name, depth: int = 0) -> Name | None:
    """The module that defines the item. None for a module itself, or for another crate's item."""
    if not path or depth > 20:
        return None
    word, rest, module = path[0], path[1:], modules[at]
    target = {"crate": (), "self": at, "super": at[:-1]}.get(word, (*at, word))
    if target in modules:
        return resolve(modules, target, rest, depth)
    if word in module.imports:
        imported = module.imports[word]
        return None if imported[0] == word else resolve(modules, at, imported + rest, depth + 1)
    if word in module.items:
        return at
    found = (resolve(modules, at, glob + path, depth + 10) for glob in module.globs)
    return next((it for it in found if it is not None), None)


def circles(graph: dict[Name, dict[Name, str]]) -> list[list[Name]]:
    """The shortest circles. One that shares a module with another shows once that other is broken."""
    found: list[list[Name]] = []
    for start in graph:
        routes, seen = [[start]], {start}
        for route in routes:
            if start in graph[route[-1]]:
                found.append(route)
                break
            ahead = sorted(graph[route[-1]].keys() - seen)
            seen.update(ahead)
            routes.extend([*route, module] for module in ahead)
    shortest: list[list[Name]] = []
    for circle in sorted(found, key=len):
        if all(set(circle).isdisjoint(other) for other in shortest):
            shortest.append(circle)
    return shortest


def import_problems() -> Iterator[str]:
    modules: dict[Name, Module] = {}
    read_modules(Path("src/lib.rs"), (), modules)
    graph: dict[Name, dict[Name, str]] = {name: {} for name in modules}
    for name, module in modules.items():
        for path in sorted(module.used):
            if (target := resolve(modules, name, path)) is not None and target != name:
                graph[name].setdefault(target, "::".join(path))

    for circle in circles(graph):
        steps = zip(circle, circle[1:] + circle[:1], strict=True)
        yield "import circle: " + ", ".join(f"{modules[a].file} uses {graph[a][b]}" for a, b in steps)

    order = re.search(r"Imports point one way: ([^.]+)\.", Path("src/lib.rs").read_text())
    if order is None:
        yield "src/lib.rs no longer gives the order of the layers"
        return
    rank: dict[Name, int] = {(layer,): index for index, layer in enumerate(re.findall(r"\w+", order[1]))}
    for name, targets in graph.items():
        for target, written in targets.items():
            if rank.get(target[:1], len(rank)) < rank.get(name[:1], 0):
                yield f"{modules[name].file} uses {written}, but {target[0]} is a layer above {name[0]}"


def dependency_problems() -> Iterator[str]:
    manifest = tomllib.loads(Path("Cargo.toml").read_text())
    users = {"dependencies": ["src"], "dev-dependencies": ["src", "tests", "benches", "examples"]}
    for section, folders in users.items():
        text = "\n".join(code(file) for folder in folders for file in Path(folder).rglob("*.rs"))
        roots = set(re.findall(r"(?<![\w:])(\w+)::", text))
        for name in manifest[section]:
            # The library of md-5, for one, is md5.
            if not roots & {name.replace("-", "_"), name.replace("-", "")}:
                yield f"Cargo.toml: nothing uses {name}, in [{section}]"


def feature_problems() -> Iterator[str]:
    sources = [code(file) for file in Path("src").rglob("*.rs")]
    for name, spec in tomllib.loads(Path("Cargo.toml").read_text())["dependencies"].items():
        text = "\n".join(source for source in sources if f"{name.replace('-', '_')}::" in source)
        for feature in spec.get("features", []) if isinstance(spec, dict) else []:
            sign = FEATURE_SIGNS.get(feature, rf"(?i)\b{feature.replace('-', '_')}")
            if feature not in BEHAVIOUR and not re.search(sign, text):
                yield f"Cargo.toml: nothing uses the feature {feature} of {name} (see FEATURE_SIGNS in .ci/structure.py)"


if __name__ == "__main__":
    problems = [*import_problems(), *dependency_problems(), *feature_problems()]
    sys.exit("\n".join(problems) or 0)
