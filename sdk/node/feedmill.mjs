// Write a feedmill handler as one function.
//
//   import { serve } from "feedmill";
//
//   await serve(async (unit) => {
//     console.log("loading", unit.body);
//   });
//
// Run it with `handler = { kind = "coprocess", command = ["node", "handler.mjs"] }`.
// This file needs only Node, so it can be copied into a project.

import { closeSync, constants, openSync, writeSync } from "node:fs";
import { isatty } from "node:tty";
import { inspect, types } from "node:util";

// feedmill keeps no more of a reason, and waits no longer.
const LONGEST_REASON = 1000;
const LONGEST_DELAY = 24 * 60 * 60;

/**
 * @typedef {object} Outcome What became of one unit in a test.
 * @property {"done" | "retry" | "reject" | "unavailable" | "skipped"} verdict
 * @property {string} [reason]
 * @property {number} [after]
 * @property {unknown[]} results
 */

/** One message. A field that the feed does not have is undefined. */
export class Unit {
  /**
   * Makes a unit for a test, such as `new Unit("text", { key: "eu", attempt: 2 })`.
   * @param {unknown} body
   * @param {Partial<Omit<Unit, "body" | "data">>} [fields]
   */
  constructor(body, fields = {}) {
    const isBytes = body instanceof Uint8Array;
    /** @type {number} */
    this.index = fields.index ?? 0;
    /** @type {string | undefined} */
    this.id = fields.id;
    /**
     * Text, or the JSON value under `body = "json"`. Undefined if the body is in `body_base64`.
     * @type {any}
     */
    this.body = isBytes ? undefined : body;
    /** @type {string | undefined} */
    this.body_base64 = isBytes ? base64(body) : fields.body_base64;
    /** @type {Record<string, any>} */
    this.headers = fields.headers ?? {};
    /** @type {string | undefined} */
    this.key = fields.key;
    /** @type {number} */
    this.attempt = fields.attempt ?? 1;
    /** @type {number | undefined} */
    this.deliveries = fields.deliveries;
    /** @type {number | undefined} */
    this.partition = fields.partition;
    /** @type {number | undefined} */
    this.offset = fields.offset;
    /** @type {string | undefined} */
    this.timestamp = fields.timestamp;
  }

  /**
   * The body as bytes.
   * @returns {Buffer}
   */
  get data() {
    if (this.body_base64 !== undefined) return Buffer.from(this.body_base64, "base64");
    return Buffer.from(typeof this.body === "string" ? this.body : JSON.stringify(this.body));
  }
}

/** This unit can never work, so it is dead-lettered at once. */
export class Reject extends Error {
  name = "Reject";
}

/** Try this unit again. Any other error means the same, but cannot say when. */
export class Retry extends Error {
  name = "Retry";

  /**
   * @param {string} [reason]
   * @param {{ after?: number, cause?: unknown }} [options] `after` is the seconds to wait.
   */
  constructor(reason, options = {}) {
    super(reason, options);
    /** @type {number | undefined} */
    this.after = options.after;
  }
}

/** No unit could work now, so feedmill pauses, and counts no attempt. */
export class Unavailable extends Error {
  name = "Unavailable";

  /**
   * @param {string} [reason]
   * @param {{ after?: number, cause?: unknown }} [options] `after` is the seconds to wait.
   */
  constructor(reason, options = {}) {
    super(reason, options);
    /** @type {number | undefined} */
    this.after = options.after;
  }
}

/** A result with a key or headers of its own. */
export class Result {
  /**
   * @param {unknown} body
   * @param {{ key?: string, headers?: Record<string, unknown> }} [options]
   */
  constructor(body, { key, headers } = {}) {
    // feedmill would refuse the reply of the whole batch.
    if (typeof (key ?? "") !== "string" || typeof (headers ?? {}) !== "object" || Array.isArray(headers)) {
      throw new TypeError("a result's key must be a string, and its headers an object");
    }
    /** @type {unknown} */
    this.body = body;
    /** @type {string | undefined} */
    this.key = key;
    /** @type {Record<string, unknown> | undefined} */
    this.headers = headers;
  }
}

/**
 * Calls `handle(unit)` for each unit in turn, until feedmill stops. It may be async.
 * What it returns, or each value that it yields, is a result. An error fails that unit alone.
 * @param {(unit: Unit) => unknown} handle
 * @returns {Promise<void>}
 */
export function serve(handle) {
  return answer(handle, (call) => call.each(handle));
}

/**
 * Calls `handle(units)` for each batch, until feedmill stops. It may be async.
 * It returns nothing, or an array with an entry for each unit: undefined, a result, or an Error that
 * fails that unit. An error that it throws fails the batch.
 * @param {(units: Unit[]) => unknown} handle
 * @returns {Promise<void>}
 */
export function serveBatch(handle) {
  return answer(handle, (call) => call.whole(handle));
}

/**
 * Runs one batch of units or bodies as `serve` would, and gives the outcome of each.
 * @param {(unit: Unit) => unknown} handle
 * @param {unknown[]} units
 * @param {{ orderBy?: (unit: Unit) => unknown }} [options]
 * @returns {Promise<Outcome[]>}
 */
export function test(handle, units, { orderBy } = {}) {
  return rehearse(units, orderBy, (call) => call.each(handle));
}

/**
 * Runs one batch of units or bodies as `serveBatch` would, and gives the outcome of each.
 * @param {(units: Unit[]) => unknown} handle
 * @param {unknown[]} units
 * @param {{ orderBy?: (unit: Unit) => unknown }} [options]
 * @returns {Promise<Outcome[]>}
 */
export function testBatch(handle, units, { orderBy } = {}) {
  return rehearse(units, orderBy, (call) => call.whole(handle));
}

export { serveBatch as serve_batch };
export default { serve, serveBatch, serve_batch: serveBatch, test, testBatch, Unit, Result, Reject, Retry, Unavailable };

/** One batch on its way through the function, and the reply that it earns. */
class Call {
  #batch;
  #units;
  /** @type {object[]} */
  #failed = [];
  /** @type {string[]} */
  #results = [];
  #whole = {};
  #hasTraced = false;

  /**
   * Under `order_by`, `order` is equal for the units that share a key.
   * @param {{ batch: number, results?: boolean, order?: number[], units: Partial<Unit>[] }} batch
   */
  constructor(batch) {
    this.#batch = batch;
    this.#units = batch.units.map((fields) => new Unit(fields.body, fields));
  }

  /** @param {(unit: Unit) => unknown} handle */
  async each(handle) {
    const { order } = this.#batch;
    const blocked = new Set();
    for (let index = 0; index < this.#units.length; index++) {
      if (order && blocked.has(order[index])) continue;
      try {
        const value = handle(this.#units[index]);
        if (value !== undefined) await this.#take(index, value);
      } catch (error) {
        this.#fail(index, error);
        if (order) blocked.add(order[index]);
      }
    }
  }

  /** @param {(units: Unit[]) => unknown} handle */
  async whole(handle) {
    const count = this.#units.length;
    let entries;
    try {
      const values = await handle(this.#units);
      entries = this.#entries(types.isGeneratorObject(values) ? await listed(values) : values, count);
    } catch (error) {
      return this.#failAll(error, count);
    }
    // An entry may be a promise. Each gets its handler now, or one that rejects early would end the process.
    const settled = await Promise.allSettled(entries);
    for (const [index, entry] of settled.entries()) {
      try {
        if (entry.status === "rejected") throw entry.reason;
        if (entry.value !== undefined) await this.#take(index, entry.value);
      } catch (error) {
        this.#fail(index, error);
      }
    }
  }

  reply() {
    const failed = this.#failed.length > 0 ? this.#failed : undefined;
    let line = JSON.stringify({ batch: this.#batch.batch, ...this.#whole, failed });
    if (this.#results.length > 0) line = `${line.slice(0, -1)},"results":[${this.#results.join(",")}]}`;
    // The first line break ends whatever a child from before `serve` printed without one.
    return `\n${line}\n`;
  }

  /**
   * @param {unknown} values
   * @param {number} count
   * @returns {unknown[]}
   */
  #entries(values, count) {
    if (isError(values)) throw values;
    if (Array.isArray(values)) {
      // What `Promise.allSettled` gives would otherwise pass its failures off as results.
      const entries = values.every(isSettled) ? values.map((it) => (it.status === "fulfilled" ? it.value : Promise.reject(it.reason))) : values;
      if (entries.length === count) return entries;
      if (this.#batch.results || entries.some((it) => isError(it) || it instanceof Promise)) {
        void Promise.allSettled(entries);
        throw new RangeError(`the function returned ${entries.length} entries for ${count} units`);
      }
    } else if (values != null && this.#batch.results) {
      throw new TypeError("the function must return nothing, or an array with an entry for each unit");
    }
    return [];
  }

  /**
   * @param {number} index
   * @param {unknown} returned
   */
  async #take(index, returned) {
    const value = await returned;
    // A generator does its work only as it is read, so it is read even if no result is wanted.
    const values = types.isGeneratorObject(value) ? await listed(value) : [value];
    const results = [];
    for (const each of values) {
      if (isError(each)) throw each;
      if (this.#batch.results && each != null) results.push(encodeResult(index, each));
    }
    for (const result of results) this.#results.push(result);
  }

  /**
   * @param {number} index
   * @param {unknown} error
   */
  #fail(index, error) {
    const verdict = error instanceof Reject ? "reject" : error instanceof Unavailable ? "unavailable" : undefined;
    this.#failed.push({ index, verdict, reason: this.#reason(error), after: delay(error) });
  }

  /**
   * @param {unknown} error
   * @param {number} count
   */
  #failAll(error, count) {
    if (error instanceof Unavailable) {
      this.#whole = { unavailable: this.#reason(error), after: delay(error) };
    } else if (count === 1 || delay(error)) {
      for (let index = 0; index < count; index++) this.#fail(index, error);
    } else {
      // feedmill halves the batch until the unit at fault stands alone.
      this.#whole = { error: this.#reason(error) };
    }
  }

  /** @param {unknown} error */
  #reason(error) {
    let words;
    if (error instanceof Reject || error instanceof Retry || error instanceof Unavailable) {
      words = error.message || error.name;
    } else if (isError(error)) {
      words = error.message ? `${error.name}: ${error.message}` : error.name;
      // `fetch` says only "fetch failed", and keeps the reason here.
      if (isError(error.cause) && error.cause.message) words += `: ${error.cause.message}`;
      // One for each batch, so that an outage does not flood the log. An error's other fields may hold a body.
      if (!this.#hasTraced) process.stderr.write(`${error.stack}\n`);
      this.#hasTraced = true;
    } else {
      words = typeof error === "string" ? error : inspect(error);
    }
    // The trip through UTF-8 replaces half of a surrogate pair.
    return Buffer.from(String(words).slice(0, LONGEST_REASON)).toString();
  }
}

/**
 * @param {unknown} value
 * @returns {value is Error}
 */
function isError(value) {
  return value instanceof Error || types.isNativeError(value);
}

/**
 * @param {any} value
 * @returns {value is PromiseSettledResult<unknown>}
 */
function isSettled(value) {
  const field = value?.status === "fulfilled" ? "value" : value?.status === "rejected" ? "reason" : undefined;
  return field !== undefined && field in value && Object.keys(value).length === 2;
}

/** @param {unknown} error */
function delay(error) {
  const seconds = error instanceof Retry || error instanceof Unavailable ? Number(error.after ?? NaN) : NaN;
  if (Number.isNaN(seconds)) return undefined;
  return `${Math.round(Math.min(Math.max(seconds, 0), LONGEST_DELAY) * 1000)}ms`;
}

/** @param {Iterable<unknown> | AsyncIterable<unknown>} values */
async function listed(values) {
  const list = [];
  for await (const value of values) list.push(value);
  return list;
}

/** @param {Uint8Array} bytes */
function base64(bytes) {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString("base64");
}

/**
 * Each is encoded alone, so that one that JSON cannot hold fails only its own unit.
 * @param {number} index
 * @param {unknown} value
 */
function encodeResult(index, value) {
  const { body, key, headers } = value instanceof Result ? value : new Result(value);
  const field = body instanceof Uint8Array ? "body_base64" : "body";
  const json = JSON.stringify(body instanceof Uint8Array ? base64(body) : body);
  if (json === undefined) throw new TypeError(`a result of type ${typeof body} is not JSON`);
  const pairs = Object.entries(headers ?? {}).map(([name, it]) => [name, it instanceof Uint8Array ? { base64: base64(it) } : it]);
  const head = JSON.stringify({ index, key, headers: headers && Object.fromEntries(pairs) });
  const text = `${head.slice(0, -1)},"${field}":${json}}`;
  // JSON.stringify escapes a surrogate only if it stands alone.
  if (text.includes("\\ud") && /(?<!\\)(\\\\)*\\ud[89a-f]/.test(text)) {
    throw new TypeError("a result holds half of a surrogate pair");
  }
  return text;
}

/**
 * Gives the descriptor for replies, and sees to it that nothing else writes there.
 * @returns {Promise<number>}
 */
async function takeReplies() {
  const given = process.env.FEEDMILL_REPLY_FD;
  delete process.env.FEEDMILL_REPLY_FD;
  if (given) return Number(given);
  const replies = await takeStdout();
  // Tells feedmill that all that came before was log, such as what an import printed.
  await writeAll(replies, '\n{"feedmill":"ready"}\n');
  return replies;
}

/**
 * Sends every print to stderr, and gives a descriptor for what was stdout.
 * @returns {Promise<number>}
 */
async function takeStdout() {
  // What was printed before must be out before the descriptor changes.
  await new Promise((resolve) => process.stdout.write("", resolve));
  process.stdout.write = process.stderr.write.bind(process.stderr);
  process.stderr.on("drain", () => process.stdout.emit("drain"));
  // Node has no dup2, but a file that is opened takes the lowest free number. So descriptor 1
  // becomes stderr for native code and child processes too.
  const reopen = (/** @type {number} */ descriptor) => openSync(`/dev/fd/${descriptor}`, constants.O_WRONLY | constants.O_APPEND);
  let replies;
  try {
    closeSync(reopen(2));
    replies = reopen(1);
  } catch {
    return 1; // They are sockets, or there is no /dev/fd.
  }
  closeSync(1);
  reopen(2);
  return replies;
}

/**
 * @param {number} descriptor
 * @param {string} text
 */
async function writeAll(descriptor, text) {
  const bytes = Buffer.from(text);
  for (let written = 0; written < bytes.length; ) {
    try {
      written += writeSync(descriptor, bytes, written);
    } catch (error) {
      const { code } = /** @type {NodeJS.ErrnoException} */ (error);
      if (code === "EPIPE") return; // feedmill is gone, and the batch will come again.
      if (code !== "EAGAIN") throw error;
      await new Promise((resolve) => setTimeout(resolve, 1));
    }
  }
}

/** Yields whole lines only. One with no end means that feedmill was killed as it wrote. */
async function* lines() {
  /** @type {Buffer[]} */
  let parts = [];
  for await (let chunk of process.stdin) {
    for (let end; (end = chunk.indexOf(10)) >= 0; chunk = chunk.subarray(end + 1)) {
      yield Buffer.concat([...parts, chunk.subarray(0, end)]).toString();
      parts = [];
    }
    parts.push(chunk);
  }
}

/**
 * @param {string} message
 * @returns {never}
 */
function quit(message) {
  writeSync(2, `${message}\n`);
  process.exit(1);
}

/**
 * @param {unknown} handle
 * @param {(call: Call) => Promise<void>} run
 */
async function answer(handle, run) {
  if (typeof handle !== "function") throw new TypeError("give feedmill the function itself, as in `serve(handle)`");
  if (isatty(0)) quit("feedmill starts this handler. To try it, run: feedmill try PIPELINE FILE");
  const replies = await takeReplies();
  for await (const line of lines()) {
    if (!line.startsWith('{"batch":')) quit('this is not a batch from feedmill: the handler needs kind = "coprocess"');
    const call = new Call(JSON.parse(line));
    await run(call);
    await writeAll(replies, call.reply());
  }
}

/**
 * @param {unknown[]} given
 * @param {((unit: Unit) => unknown) | undefined} orderBy
 * @param {(call: Call) => Promise<void>} run
 */
async function rehearse(given, orderBy, run) {
  if (!Array.isArray(given)) throw new TypeError("give the units or their bodies as an array");
  const units = given.map((it) => (it instanceof Unit ? it : new Unit(it)));
  const keys = units.map((unit) => orderBy?.(unit));
  const order = keys.map((key, index) => (key == null ? index : keys.indexOf(key)));
  const objects = units.map((unit, index) => ({ ...unit, index, id: unit.id ?? `test:${index}` }));
  const call = new Call({ batch: 1, results: true, order, units: objects });
  await run(call);
  return outcomes(JSON.parse(call.reply()), order);
}

/**
 * Reads a reply as feedmill does.
 * @param {any} reply
 * @param {number[]} order
 * @returns {Outcome[]}
 */
function outcomes(reply, order) {
  /** @type {(failure: any) => Outcome} */
  const failed = ({ verdict = "retry", reason, after }) => ({ verdict, reason, ...(after && { after: parseInt(after) / 1000 }), results: [] });
  if ("unavailable" in reply) return order.map(() => failed({ ...reply, verdict: "unavailable", reason: reply.unavailable }));
  if ("error" in reply) return order.map(() => failed({ reason: reply.error }));

  /** @type {unknown[][]} */
  const results = order.map(() => []);
  for (const { index, body, body_base64, key, headers } of reply.results ?? []) {
    const value = body_base64 === undefined ? body : Buffer.from(body_base64, "base64");
    results[index].push(key === undefined && headers === undefined ? value : new Result(value, { key, headers }));
  }
  const blocked = new Set();
  return order.map((key, index) => {
    if (blocked.has(key)) return { verdict: "skipped", results: [] };
    const failure = reply.failed?.find((/** @type {{ index: number }} */ it) => it.index === index);
    if (!failure) return { verdict: "done", results: results[index] };
    blocked.add(key);
    return failed(failure);
  });
}
