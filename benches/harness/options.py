"""The command line."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from functools import partial
from math import inf
from pathlib import Path

from .trials import CONTENDERS, FEEDS, FULL, SCALING, SCENARIOS


def parse() -> Namespace:
    parser = ArgumentParser(
        prog="benches/run",
        description="Measures feedmill against bare clients and its peers.",
        epilog="to tune: benches/run --keep -s drain -f jetstream -c bare,feedmill",
    )
    add = parser.add_argument
    lists = {"scenarios": list(SCENARIOS), "feeds": FEEDS, "contenders": CONTENDERS}
    for name, known in lists.items():
        add(
            f"-{name[0]}",
            f"--{name}",
            type=partial(_some_of, known),
            metavar="A,B",
            help=f"some of: {', '.join(known)}",
        )
    add("-r", "--rounds", type=int, default=3, help="(default: 3)")
    add("--size", type=float, default=1, help="multiplies the backlogs (default: 1)")
    add(
        "--scaling",
        action="store_true",
        help=f"the scenarios {', '.join(SCALING)}, with their own part of the docs",
    )
    add(
        "--rabbitmq",
        type=int,
        choices=(3, 4),
        help="(default: 3, or 4 with the scenario protocol)",
    )
    add(
        "--keep",
        action="store_true",
        help="leave the brokers and their logs for the next run",
    )
    add("--stop", action="store_true", help="only stop the brokers that were kept")
    add("--no-build", action="store_true", help="use the programs of the last build")
    add("--binary", type=_program, help="measure this feedmill, and do not build it")
    add(
        "--bare",
        type=_program,
        metavar="BINARY",
        help="use this build of benches/bare, which every broker feed needs",
    )
    add(
        "--perf",
        action="store_true",
        help="record each drain with perf, into target/bench",
    )
    add(
        "--baseline",
        type=_program,
        metavar="BINARY",
        help="another build of feedmill, which does the plain drains too",
    )
    add("--report", action="store_true", help="only show the last run again")
    add(
        "--docs",
        action="store_true",
        help="write the figures to docs/, as a full run does",
    )
    options = parser.parse_args()
    if not (options.rounds > 0 and 0 < options.size < inf):
        parser.error("--rounds and --size must be above zero")
    lists["scenarios"] = SCALING if options.scaling else FULL
    for name, usual in lists.items():
        setattr(options, name, getattr(options, name) or usual)
    needs_four = "protocol" in options.scenarios
    if needs_four and options.rabbitmq == 3:
        parser.error("the scenario protocol needs RabbitMQ 4, as its peer does")
    options.rabbitmq = options.rabbitmq or (4 if needs_four else 3)
    is_whole = all(getattr(options, name) == usual for name, usual in lists.items())
    is_sound = options.rounds >= 3 and options.size >= 1 and not options.perf
    is_other = options.report or options.baseline or options.binary
    options.is_full = is_whole and is_sound and not is_other
    return options


def _program(text: str) -> Path:
    # benches/run has left the caller's directory.
    path = Path(os.environ.get("OLDPWD", ""), text).resolve()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise ArgumentTypeError(f"{path} is not a program")
    return path


def _some_of(known: Iterable[str], text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in known:
            raise ArgumentTypeError(f"`{name}` is not one of {', '.join(known)}")
    return [name for name in known if name in names]
