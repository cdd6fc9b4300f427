"""From sdk/python: python3 -m unittest discover -s tests"""

import asyncio
import contextlib
import io
import json
import os
import subprocess
import sys
import unittest
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import feedmill
from feedmill import Outcome, Reject, Result, Retry, Unavailable, Unit


def picky(unit: Unit) -> object:
    match unit.body:
        case "reject":
            raise Reject("never")
        case "down":
            raise Unavailable("no database", after=timedelta(minutes=1))
        case "later":
            raise Retry("locked", after=1.5)
        case "bug":
            raise KeyError("total")
    return unit.body


def verdicts(outcomes: list[Outcome]) -> list[str]:
    return [outcome.verdict for outcome in outcomes]


class Quiet(unittest.TestCase):
    def setUp(self) -> None:
        stack = contextlib.ExitStack()
        self.stderr = stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        self.addCleanup(stack.close)


class EachUnit(Quiet):
    def test_each_unit_gets_its_own_answer(self) -> None:
        self.assertEqual(
            feedmill.test(picky, "reject", "down", "later", "bug", "fine", None),
            [
                Outcome("reject", "never"),
                Outcome("unavailable", "no database", 60),
                Outcome("retry", "locked", 1.5),
                Outcome("retry", "KeyError: 'total'"),
                Outcome(results=["fine"]),
                Outcome(),
            ],
        )

    def test_a_batch_logs_one_traceback(self) -> None:
        feedmill.test(picky, "reject", "bug", "bug")
        self.assertEqual(self.stderr.getvalue().count("Traceback"), 1)
        self.assertIn("in picky", self.stderr.getvalue())

    def test_the_rest_of_a_failed_key_is_not_run(self) -> None:
        ran = []

        def handle(unit: Unit) -> None:
            ran.append(unit.index)
            picky(unit)

        pairs = [("a", "x"), ("a", "bug"), ("b", "x"), ("a", "x"), ("b", "reject"), ("b", "x")]
        units = [Unit(body, key=key) for key, body in pairs]
        outcomes = feedmill.test(handle, *units, order_by=lambda unit: unit.key)
        self.assertEqual(verdicts(outcomes), ["done", "retry", "done", "skipped", "reject", "skipped"])
        self.assertEqual(ran, [0, 1, 2, 4])
        self.assertNotIn("skipped", verdicts(feedmill.test(handle, *units)))

    def test_async_functions_and_what_returns_an_awaitable_are_awaited(self) -> None:
        async def handle(unit: Unit) -> object:
            await asyncio.sleep(0)
            return picky(unit)

        for form in (handle, lambda unit: handle(unit), lambda unit: asyncio.run(handle(unit))):
            self.assertEqual(
                feedmill.test(form, "a", "reject"),
                [Outcome(results=["a"]), Outcome("reject", "never")],
            )

    def test_a_cancelled_task_fails_only_its_unit(self) -> None:
        async def handle(unit: Unit) -> None:
            if unit.body:
                raise asyncio.CancelledError

        self.assertEqual(feedmill.test(handle, 1, 0), [Outcome("retry", "CancelledError"), Outcome()])

    def test_a_generator_gives_many_results_or_none_if_it_fails(self) -> None:
        def words(unit: Unit) -> Iterator[object]:
            for word in unit.body.split():
                yield picky(Unit(word))

        async def slow_words(unit: Unit) -> AsyncIterator[object]:
            for word in words(unit):
                await asyncio.sleep(0)
                yield word

        for form in (words, slow_words):
            self.assertEqual(
                feedmill.test(form, "a b", "c reject"),
                [Outcome(results=["a", "b"]), Outcome("reject", "never")],
            )

    def test_results_keep_their_values(self) -> None:
        values = [0, False, "", [1, 2], {"é": None}, b"\xff", Result("x", key="k", headers={"n": 1})]
        outcomes = feedmill.test(lambda unit: values[unit.index], *values)
        self.assertEqual([it.results for it in outcomes], [[value] for value in values])

    def test_a_result_that_json_cannot_hold_fails_only_its_unit(self) -> None:
        outcomes = feedmill.test(picky, float("nan"), {1}, "\ud800", "fine")
        self.assertEqual(verdicts(outcomes), ["retry", "retry", "retry", "done"])

    def test_any_reason_and_delay_make_a_valid_reply(self) -> None:
        def handle(unit: Unit) -> None:
            raise Retry("\ud800" + "x" * 5000, after=unit.body)

        outcomes = feedmill.test(handle, -1, float("inf"), float("nan"))
        self.assertEqual([it.after for it in outcomes], [0, 86400, 0])
        self.assertEqual(outcomes[0].reason, "?" + "x" * 999)

    def test_a_unit_has_defaults_and_refuses_a_misspelt_field(self) -> None:
        unit = Unit(b"\xff")
        self.assertEqual((unit.body, unit.data, unit.headers, unit.attempt), (None, b"\xff", {}, 1))
        self.assertEqual((Unit("é").data, Unit({"a": 1}).data), ("é".encode(), b'{"a":1}'))
        self.assertNotIn("secret", repr(Unit("secret")))
        self.assertRaisesRegex(TypeError, "atempt", Unit, "x", atempt=2)


class WholeBatch(Quiet):
    def test_entries_are_results_or_failures(self) -> None:
        async def one(unit: Unit) -> object:
            return picky(unit)

        async def handle(units: list[Unit]) -> object:
            return await asyncio.gather(*map(one, units), return_exceptions=True)

        self.assertEqual(
            feedmill.test_batch(handle, "a", "reject", None),
            [Outcome(results=["a"]), Outcome("reject", "never"), Outcome()],
        )

    def test_an_exception_is_about_the_whole_batch(self) -> None:
        def handle(units: list[Unit]) -> None:
            picky(units[0])

        for bodies, outcome in [
            (["down", "x"], Outcome("unavailable", "no database", 60)),
            (["later", "x"], Outcome("retry", "locked", 1.5)),
            (["reject", "x"], Outcome("retry", "never")),
            (["reject"], Outcome("reject", "never")),
        ]:
            self.assertEqual(feedmill.test_batch(handle, *bodies), [outcome] * len(bodies))

    def test_a_list_of_another_length_acknowledges_nothing(self) -> None:
        outcomes = feedmill.test_batch(lambda units: ["only"], "a", "b")
        self.assertEqual(verdicts(outcomes), ["retry", "retry"])
        self.assertIn("1 entries for 2 units", str(outcomes[0].reason))


class Process(unittest.TestCase):
    def serve(self, code: str, *batches: Any, tail: str = "") -> tuple[list[Any], str]:
        """Gives the replies, which must be all of stdout, and the log."""
        lines = [json.dumps({"batch": n, **it}) + "\n" for n, it in enumerate(batches)]
        done = subprocess.run(
            [sys.executable, "-c", f"import feedmill, os, subprocess\n{code}"],
            env={**os.environ, "PYTHONPATH": str(Path(feedmill.__file__).parent.parent)},
            input="".join(lines) + tail,
            capture_output=True,
            text=True,
            check=True,
        )
        ready, *replies = [json.loads(line) for line in done.stdout.splitlines() if line]
        self.assertEqual(ready, {"feedmill": "ready"})
        return replies, done.stderr

    def test_results_are_sent_only_when_they_are_wanted(self) -> None:
        units = {"units": [{"index": 0, "body": "a"}]}
        replies, _ = self.serve("feedmill.serve(lambda u: u.body)", units, {**units, "results": True})
        self.assertEqual(replies, [{"batch": 0}, {"batch": 1, "results": [{"index": 0, "body": "a"}]}])

    def test_what_a_batch_function_happens_to_return_is_ignored_without_an_output(self) -> None:
        for value in ("object()", "[1, 2]"):
            replies, _ = self.serve(f"feedmill.serve_batch(lambda _: {value})", {"units": [{}]})
            self.assertEqual(replies, [{"batch": 0}])

    def test_a_child_can_neither_reply_nor_read_a_batch(self) -> None:
        code = """feedmill.serve(lambda _: os.system('''cat; printf '{"failed":0}' '''))"""
        big = {"units": [{"body": "x" * 200_000}]}
        replies, log = self.serve(code, big, big)
        self.assertEqual((replies, log), ([{"batch": 0}, {"batch": 1}], '{"failed":0}' * 2))

    def test_a_line_that_was_cut_off_is_not_run(self) -> None:
        self.assertEqual(self.serve("feedmill.serve(print)", tail='{"batch":1,"un'), ([], ""))

    def test_a_body_that_python_cannot_parse_fails_its_batch_and_not_the_process(self) -> None:
        deep = '{"batch":7,"units":[{"body":' + "[" * 200_000 + "]" * 200_000 + "}]}\n"
        (failed, next_one), _ = self.serve("feedmill.serve(print)", tail=deep + '{"batch":8,"units":[]}\n')
        self.assertEqual((failed["batch"], next_one), (7, {"batch": 8}))
        self.assertIn("cannot parse a body", failed["error"])

    def test_all_batches_share_one_event_loop(self) -> None:
        code = """
import asyncio
loops = set()
async def handle(unit):
    loops.add(asyncio.get_running_loop())
    asyncio.create_task(asyncio.sleep(999))
feedmill.serve(handle)
print(len(loops))"""
        self.assertEqual(self.serve(code, {"units": [{}]}, {"units": [{}]})[1], "1\n")

    def test_another_kind_of_handler_is_told_so(self) -> None:
        with self.assertRaises(subprocess.CalledProcessError) as raised:
            self.serve("feedmill.serve(print)", tail="a body\n")
        self.assertIn('kind = "coprocess"', raised.exception.stderr)
