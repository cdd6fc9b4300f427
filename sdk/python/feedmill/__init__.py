"""Write a feedmill handler as one function.

    import feedmill

    def handle(unit: feedmill.Unit) -> None:
        print("loading", unit.body)

    feedmill.serve(handle)

Run it with `handler = { kind = "coprocess", command = ["python3", "handler.py"] }`.
This file needs only the standard library, so it can be copied into a project as `feedmill.py`.
"""

# Whatever the user's function raises is an answer, so it is caught whatever its type.
# ruff: noqa: BLE001

from __future__ import annotations

import base64
import json
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from inspect import iscoroutinefunction
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

__all__ = [
    "Outcome", "Reject", "Result", "Retry", "Unavailable", "Unit",
    "serve", "serve_batch", "test", "test_batch",
]  # fmt: skip
__version__ = "0.1.0"

# feedmill keeps no more of a reason, and waits no longer.
_LONGEST_REASON = 1000
_LONGEST_DELAY = 24 * 60 * 60

_START = b'{"batch":'
# Tells feedmill that all that came before on stdout was log, such as what an import printed.
_READY = b'\n{"feedmill":"ready"}\n'

_Object = dict[str, Any]


class Unit:
    """One message. A field that the feed does not have is None."""

    index: int = 0
    id: str | None = None
    #: Text, or the JSON value under `body = "json"`. None if the body is in `body_base64`.
    body: Any = None
    body_base64: str | None = None
    key: str | None = None
    attempt: int = 1
    deliveries: int | None = None
    partition: int | None = None
    offset: int | None = None
    timestamp: str | None = None

    def __init__(self, body: Any = None, **fields: Any) -> None:
        """Makes a unit for a test, such as `Unit("text", key="eu", attempt=2)`."""
        for name in fields.keys() - {"headers", *Unit.__annotations__}:
            raise TypeError(f"a unit has no field `{name}`")
        self.__dict__ = _body(body) | fields

    @property
    def headers(self) -> dict[str, Any]:
        """Empty if the unit has none."""
        headers: _Object = self.__dict__.setdefault("headers", {})
        return headers

    @property
    def data(self) -> bytes:
        """The body as bytes."""
        if self.body_base64 is not None:
            return base64.b64decode(self.body_base64)
        return (self.body if isinstance(self.body, str) else _encode(self.body)).encode()

    def __repr__(self) -> str:
        # Without the body, since this may end up in a log.
        return f"Unit(index={self.index}, id={self.id!r}, attempt={self.attempt})"


class Reject(Exception):
    """This unit can never work, so it is dead-lettered at once."""


class _Delayed(Exception):
    def __init__(self, reason: object = "", *, after: float | timedelta | None = None) -> None:
        """`after` is the seconds to wait, in place of the pipeline's backoff."""
        super().__init__(reason)
        if isinstance(after, timedelta):
            after = after.total_seconds()
        self.after = None if after is None else min(max(0.0, float(after)), _LONGEST_DELAY)


class Retry(_Delayed):
    """Try this unit again. Any other exception means the same, but cannot say when."""


class Unavailable(_Delayed):
    """No unit could work now, so feedmill pauses, and counts no attempt."""


@dataclass(frozen=True)
class Result:
    """A result with a key or headers of its own."""

    body: Any
    _: KW_ONLY
    key: str | None = None
    headers: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        # feedmill would refuse the reply of the whole batch.
        if not isinstance(self.key, str | None) or not isinstance(self.headers, dict | None):
            raise TypeError("a result's key must be a str, and its headers a dict")


@dataclass
class Outcome:
    """What became of one unit in a test."""

    verdict: Literal["done", "retry", "reject", "unavailable", "skipped"] = "done"
    reason: str | None = None
    after: float | None = None
    results: list[Any] = field(default_factory=list)


def serve(handle: Callable[[Unit], object]) -> None:
    """Calls `handle(unit)` for each unit in turn, until feedmill stops. It may be async.

    What it returns, or each value that it yields, is a result. An exception fails that unit alone.
    """
    _serve(handle, _Call.each)


def serve_batch(handle: Callable[[list[Unit]], object]) -> None:
    """Calls `handle(units)` for each batch, until feedmill stops. It may be async.

    It returns None, or a list with an entry for each unit: None, a result, or an exception that
    fails that unit. An exception that it raises fails the batch.
    """
    _serve(handle, _Call.whole)


def test(
    handle: Callable[[Unit], object],
    *units: object,
    order_by: Callable[[Unit], object] | None = None,
) -> list[Outcome]:
    """Runs one batch of units or bodies as `serve` would, and gives the outcome of each."""
    return _test(handle, _Call.each, units, order_by)


def test_batch(
    handle: Callable[[list[Unit]], object],
    *units: object,
    order_by: Callable[[Unit], object] | None = None,
) -> list[Outcome]:
    """Runs one batch of units or bodies as `serve_batch` would, and gives the outcome of each."""
    return _test(handle, _Call.whole, units, order_by)


# Or pytest would collect them from a module that imports them by name.
test.__dict__["__test__"] = test_batch.__dict__["__test__"] = False


class _Runner:
    """Runs every call of one function on one event loop, so that its connections last."""

    def __init__(self, handle: Callable[[Any], Any]) -> None:
        self.handle = handle
        self.is_async = iscoroutinefunction(handle)
        self.loop: AbstractEventLoop | None = None

    def run(self, call: Coroutine[Any, Any, None]) -> None:
        if self.is_async:
            self._complete(call)
        else:
            # A plain function runs outside any loop, so it may start one. `wait` never suspends.
            next(call.__await__(), None)

    async def wait(self, value: Awaitable[Any]) -> Any:
        return await value if self.is_async else self._complete(value)

    def read(self, batches: BinaryIO) -> bytes:
        if self.loop is None:
            return batches.readline()
        # The function's background tasks, such as heartbeats, go on between batches.
        return self.loop.run_until_complete(self.loop.run_in_executor(None, batches.readline))

    def close(self) -> None:
        if self.loop is not None:
            import asyncio

            tasks = asyncio.all_tasks(self.loop)
            for task in tasks:
                task.cancel()
            if tasks:
                self.loop.run_until_complete(asyncio.wait(tasks))
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.close()

    def _complete(self, value: Awaitable[Any]) -> Any:
        if self.loop is None:
            # Imported late, since it would double the time that a plain handler takes to start.
            import asyncio

            self.loop = asyncio.new_event_loop()
        return self.loop.run_until_complete(value)


class _Call:
    """One batch on its way through the function, and the reply that it earns."""

    def __init__(self, runner: _Runner, batch: _Object) -> None:
        self._runner = runner
        self._number: int = batch["batch"]
        self._wants_results: bool = batch.get("results", False)
        # Under `order_by`, equal for the units that share a key.
        self._order: list[int] | None = batch.get("order")
        self._failed: list[_Object] = []
        self._results: list[str] = []
        self._whole: _Object = {}
        self._has_traced = False
        self._units: list[Unit] = []
        new, add = Unit.__new__, self._units.append
        for fields in batch["units"]:
            # The parsed object becomes the attributes, so nothing is copied.
            unit = new(Unit)
            unit.__dict__ = fields
            add(unit)

    async def each(self) -> None:
        handle, order, blocked = self._runner.handle, self._order, set[int]()
        for index, unit in enumerate(self._units):
            if blocked and order and order[index] in blocked:
                continue
            try:
                value = handle(unit)
                if value is not None:
                    await self._take(index, value)
            except (KeyboardInterrupt, SystemExit):
                raise
            # Not `Exception`, which would let a cancelled task end the process.
            except BaseException as error:
                self._fail(index, error)
                if order:
                    blocked.add(order[index])

    async def whole(self) -> None:
        count = len(self._units)
        try:
            values = self._runner.handle(self._units)
            if hasattr(values, "__await__"):
                values = await self._runner.wait(values)
            values = await self._listed(values) if isinstance(values, _GENERATORS) else values
            entries = self._entries(values, count)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            return self._fail_all(error, count)
        for index, value in enumerate(entries):
            try:
                if value is not None:
                    await self._take(index, value)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:
                self._fail(index, error)

    def reply(self) -> bytes:
        reply = {"batch": self._number, **self._whole}
        if self._failed:
            reply["failed"] = self._failed
        line = _encode(reply)
        if self._results:
            line = f'{line[:-1]},"results":[{",".join(self._results)}]}}'
        # The first line break ends whatever a child from before `serve` printed without one.
        return f"\n{line}\n".encode()

    def _entries(self, values: object, count: int) -> list[Any] | tuple[Any, ...]:
        if isinstance(values, BaseException):
            raise values
        if isinstance(values, list | tuple):
            if len(values) == count:
                return values
            if self._wants_results or any(isinstance(it, BaseException) for it in values):
                raise ValueError(f"the function returned {len(values)} entries for {count} units")
        elif values is not None and self._wants_results:
            kind = type(values).__name__
            raise TypeError(f"the function returned a {kind}, not a list with an entry for each unit")
        return ()

    async def _take(self, index: int, value: Any) -> None:
        if hasattr(value, "__await__"):
            value = await self._runner.wait(value)
        # A generator does its work only as it is read, so it is read even if no result is wanted.
        values = await self._listed(value) if isinstance(value, _GENERATORS) else (value,)
        results = []
        for each in values:
            if isinstance(each, BaseException):
                raise each
            if self._wants_results and each is not None:
                results.append(_result(index, each))
        self._results += results

    async def _listed(self, values: Any) -> list[Any]:
        async def gather() -> list[Any]:
            return [value async for value in values]

        if isinstance(values, GeneratorType):
            return list(values)
        listed: list[Any] = await self._runner.wait(gather())
        return listed

    def _fail(self, index: int, error: BaseException) -> None:
        entry: _Object = {"index": index, "reason": self._reason(error), **_after(error)}
        if isinstance(error, Reject | Unavailable):
            entry["verdict"] = "reject" if isinstance(error, Reject) else "unavailable"
        self._failed.append(entry)

    def _fail_all(self, error: BaseException, count: int) -> None:
        if isinstance(error, Unavailable):
            self._whole = {"unavailable": self._reason(error), **_after(error)}
        elif count == 1 or _after(error):
            for index in range(count):
                self._fail(index, error)
        else:
            # feedmill halves the batch until the unit at fault stands alone.
            self._whole = {"error": self._reason(error)}

    def _reason(self, error: BaseException) -> str:
        try:
            words = str(error)
        except Exception:
            words = ""
        if not isinstance(error, Reject | _Delayed):
            words = f"{type(error).__name__}: {words}" if words else ""
            # One for each batch, so that an outage does not flood the log.
            if error.__traceback__ and not self._has_traced:
                self._has_traced = True
                traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        words = words[:_LONGEST_REASON] or type(error).__name__
        return words.encode(errors="replace").decode()


_BYTES = (bytes, bytearray, memoryview)
_GENERATORS = (GeneratorType, AsyncGeneratorType)
_Form = Callable[[_Call], Coroutine[Any, Any, None]]
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def _after(error: BaseException) -> _Object:
    if isinstance(error, _Delayed) and error.after is not None:
        return {"after": f"{round(error.after * 1000)}ms"}
    return {}


def _body(body: object) -> _Object:
    if isinstance(body, _BYTES):
        return {"body_base64": base64.b64encode(body).decode()}
    return {"body": body}


def _result(index: int, value: object) -> str:
    """Each is encoded alone, so that one that JSON cannot hold fails only its own unit."""
    if isinstance(value, Result):
        headers = value.headers and {
            name: {"base64": base64.b64encode(it).decode()} if isinstance(it, bytes) else it
            for name, it in value.headers.items()
        }
        text = _encode({"index": index, **_body(value.body), "key": value.key, "headers": headers})
    elif isinstance(value, _BYTES):
        text = _encode({"index": index, **_body(value)})
    else:
        text = f'{{"index":{index},"body":{_encode(value)}}}'
    if not text.isascii():
        text.encode()  # Raises for half of a surrogate pair.
    return text


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Moves the protocol to descriptors that no other code knows, and that no child inherits."""
    batches = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    if given := os.environ.pop("FEEDMILL_REPLY_FD", None):
        descriptor = int(given)
        os.set_inheritable(descriptor, False)
    else:
        descriptor = os.dup(1)
        os.dup2(2, 1)
        os.write(descriptor, _READY)
    # A print should reach the log at once, and never fail on a character.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True, errors="backslashreplace")
    return open(batches, "rb", buffering=1 << 16), open(descriptor, "wb")


def _serve(handle: Callable[[Any], object], form: _Form) -> None:
    if not callable(handle):
        raise TypeError("give feedmill the function itself, as in `feedmill.serve(handle)`")
    if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
        raise RuntimeError("feedmill runs the event loop itself, so call it outside any coroutine")
    if os.isatty(0):
        sys.exit("feedmill starts this handler. To try it, run: feedmill try PIPELINE FILE")
    runner = _Runner(handle)
    batches, replies = _take_streams()
    try:
        # A line with no end means that feedmill was killed as it wrote.
        while (line := runner.read(batches)).endswith(b"\n"):
            replies.write(_answer(line, runner, form))
            replies.flush()
    except BrokenPipeError:
        pass  # feedmill is gone, and the batch will come again.
    finally:
        runner.close()


def _answer(line: bytes, runner: _Runner, form: _Form) -> bytes:
    if not line.startswith(_START):
        sys.exit('this is not a batch from feedmill: the handler needs kind = "coprocess"')
    try:
        batch = json.loads(line)
    except (RecursionError, ValueError) as error:
        # Python limits nesting and the digits of an integer. feedmill halves the batch to find the unit.
        number = int(line[len(_START) : line.index(b",")])
        reply = {"batch": number, "error": f"Python cannot parse a body: {error}"}
        return f"\n{_encode(reply)}\n".encode()
    call = _Call(runner, batch)
    runner.run(form(call))
    return call.reply()


def _test(
    handle: Callable[[Any], object],
    form: _Form,
    given: tuple[object, ...],
    order_by: Callable[[Unit], object] | None,
) -> list[Outcome]:
    units = [it if isinstance(it, Unit) else Unit(it) for it in given]
    keys = [order_by and order_by(unit) for unit in units]
    order = [index if key is None else keys.index(key) for index, key in enumerate(keys)]
    objects = [{"id": f"test:{i}", **vars(unit), "index": i} for i, unit in enumerate(units)]
    runner = _Runner(handle)
    call = _Call(runner, {"batch": 1, "results": True, "order": order, "units": objects})
    try:
        runner.run(form(call))
    finally:
        runner.close()
    return _outcomes(json.loads(call.reply()), order)


def _outcomes(reply: _Object, order: list[int]) -> list[Outcome]:
    """Reads a reply as feedmill does."""
    outcomes = [Outcome() for _ in order]
    for result in reply.get("results", ()):
        body = result["body"] if "body" in result else base64.b64decode(result["body_base64"])
        if "key" in result:
            body = Result(body, key=result["key"], headers=result["headers"])
        outcomes[result["index"]].results.append(body)
    failed = {entry["index"]: entry for entry in reply.get("failed", ())}
    for name, verdict in (("error", "retry"), ("unavailable", "unavailable")):
        if name in reply:
            entry = {**reply, "verdict": verdict, "reason": reply[name]}
            failed, order = dict.fromkeys(range(len(order)), entry), list(range(len(order)))
    blocked = set()
    for index, key in enumerate(order):
        if key in blocked:
            outcomes[index] = Outcome("skipped")
        elif failure := failed.get(index):
            blocked.add(key)
            after = int(failure["after"][:-2]) / 1000 if "after" in failure else None
            outcomes[index] = Outcome(failure.get("verdict", "retry"), failure["reason"], after)
    return outcomes
