// From sdk/node: npm test

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { it } from "node:test";

import { Reject, Result, Retry, Unavailable, Unit, test, testBatch } from "../feedmill.mjs";

/** @param {Unit} unit */
function picky({ body }) {
  if (body === "reject") throw new Reject("never");
  if (body === "down") throw new Unavailable("no database", { after: 60 });
  if (body === "later") throw new Retry("locked", { after: 1.5 });
  if (body === "bug") throw new TypeError("fetch failed", { cause: new Error("refused") });
  if (body === "odd") throw "only text";
  return body;
}

const done = (/** @type {unknown[]} */ ...results) => ({ verdict: "done", results });
const rejected = { verdict: "reject", reason: "never", results: [] };
const down = { verdict: "unavailable", reason: "no database", after: 60, results: [] };
const later = { verdict: "retry", reason: "locked", after: 1.5, results: [] };
const retried = (/** @type {string} */ reason) => ({ verdict: "retry", reason, results: [] });
const verdicts = (/** @type {{ verdict: string }[]} */ outcomes) => outcomes.map((each) => each.verdict);

/**
 * Gives the replies, which must be all of stdout, and the log. As under feedmill, both are pipes.
 * @param {string} code
 * @param {object[]} batches
 */
function serve(code, batches, tail = "") {
  const sdk = JSON.stringify(new URL("../feedmill.mjs", import.meta.url));
  const input = batches.map((each, batch) => `${JSON.stringify({ batch, ...each })}\n`).join("") + tail;
  const script = '{ "$0" --input-type=module -e "$1" 2>&1 >&3 | cat >&2; } 3>&1 | cat';
  const words = ["-c", script, process.execPath, `import feedmill from ${sdk}; ${code}`];
  const { stdout, stderr } = spawnSync("sh", words, { input, encoding: "utf8" });
  const [ready, ...replies] = stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  assert.deepEqual(ready, { feedmill: "ready" });
  return { replies, log: stderr };
}

it("gives each unit its own answer, from a plain function or an async one", async () => {
  for (const handle of [picky, async (/** @type {Unit} */ unit) => picky(unit)]) {
    assert.deepEqual(await test(handle, ["reject", "down", "later", "bug", "odd", "fine", null]), [
      rejected, down, later, retried("TypeError: fetch failed: refused"), retried("only text"), done("fine"), done(),
    ]);
  }
});

it("does not run the rest of a failed key", async () => {
  /** @type {number[]} */
  const ran = [];
  const handle = (/** @type {Unit} */ unit) => ran.push(unit.index) && picky(unit);
  const pairs = [["a", "x"], ["a", "later"], ["b", "x"], ["a", "x"], ["b", "reject"], ["b", "x"]];
  const units = pairs.map(([key, body]) => new Unit(body, { key }));
  const outcomes = await test(handle, units, { orderBy: (unit) => unit.key });
  assert.deepEqual(verdicts(outcomes), ["done", "retry", "done", "skipped", "reject", "skipped"]);
  assert.deepEqual(ran, [0, 1, 2, 4]);
  assert.ok(!verdicts(await test(handle, units)).includes("skipped"));
});

it("takes many results from a generator, or none if it fails", async () => {
  /** @param {Unit} unit */
  function* words(unit) {
    for (const word of unit.body.split(" ")) yield picky(new Unit(word));
  }
  /** @param {Unit} unit */
  async function* slowWords(unit) {
    yield* words(unit);
  }
  for (const handle of [words, slowWords]) {
    assert.deepEqual(await test(handle, ["a b", "c reject"]), [done("a", "b"), rejected]);
  }
});

it("keeps the values of results", async () => {
  const values = [0, false, "", "\\ud800 😀", [1, 2], { é: null }, Buffer.from([255]), new Result("x", { key: "k", headers: { n: 1 } })];
  assert.deepEqual(await test((unit) => values[unit.index], values), values.map((value) => done(value)));
});

it("fails only the unit whose result JSON cannot hold", async () => {
  assert.deepEqual(verdicts(await test(picky, [1n, picky, "\ud800", "fine"])), ["retry", "retry", "retry", "done"]);
});

it("makes a valid reply of any reason and delay", async () => {
  const outcomes = await test((unit) => new Retry(`\ud800${"x".repeat(5000)}`, { after: unit.body }), [-1, Infinity, NaN]);
  assert.deepEqual(outcomes.map((each) => each.after), [0, 86400, undefined]);
  assert.equal(outcomes[0].reason, `\ufffd${"x".repeat(999)}`);
});

it("gives a unit its defaults and its bytes", () => {
  const unit = new Unit(Buffer.from([255]));
  assert.deepEqual([unit.body, unit.data, unit.headers, unit.attempt], [undefined, Buffer.from([255]), {}, 1]);
  assert.equal(new Unit({ a: 1 }).data.toString(), '{"a":1}');
});

it("takes a batch's entries as promises, or as what allSettled gives", async () => {
  const start = (/** @type {Unit[]} */ units) => units.map(async (unit) => picky(unit));
  for (const handle of [start, (/** @type {Unit[]} */ units) => Promise.allSettled(start(units))]) {
    assert.deepEqual(await testBatch(handle, ["a", "reject", null]), [done("a"), rejected, done()]);
  }
});

it("takes a thrown error to be about the whole batch", async () => {
  const handle = (/** @type {Unit[]} */ units) => picky(units[0]);
  assert.deepEqual(await testBatch(handle, ["down", "x"]), [down, down]);
  assert.deepEqual(await testBatch(handle, ["later", "x"]), [later, later]);
  assert.deepEqual(await testBatch(handle, ["reject", "x"]), [retried("never"), retried("never")]);
  assert.deepEqual(await testBatch(handle, ["reject"]), [rejected]);
});

it("acknowledges nothing for an array of another length", async () => {
  const outcome = retried("RangeError: the function returned 1 entries for 2 units");
  assert.deepEqual(await testBatch(() => ["only"], ["a", "b"]), [outcome, outcome]);
});

it("sends results only when they are wanted", () => {
  const units = [{ index: 0, body: "é".repeat(100_000) }];
  const { replies } = serve("feedmill.serve((unit) => unit.body)", [{ units }, { units, results: true }]);
  assert.deepEqual(replies, [{ batch: 0 }, { batch: 1, results: units }]);
});

it("lets nothing else reply", () => {
  const code = `import { writeSync } from "node:fs"; import { execSync } from "node:child_process";
    feedmill.serve(() => { console.log("a"); writeSync(1, "b"); execSync("printf c", { stdio: [0, 1, 2] }); })`;
  assert.deepEqual(serve(code, [{ units: [{}] }]), { replies: [{ batch: 0 }], log: "a\nbc" });
});

it("does not run a line that was cut off, and names the right kind of handler", () => {
  assert.deepEqual(serve("feedmill.serve(console.log)", [], '{"batch":1,"un'), { replies: [], log: "" });
  assert.match(serve("feedmill.serve(console.log)", [], "a body\n").log, /kind = "coprocess"/);
});
