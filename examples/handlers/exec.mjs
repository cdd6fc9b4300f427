// An `exec` handler for `format = "lines"` that adds a total to each order.

import { text } from "node:stream/consumers";

/** @param {string} line */
function withTotal(line) {
  const order = JSON.parse(line);
  const total_cents = order.quantity * order.unit_cents;
  if (!Number.isSafeInteger(total_cents)) throw new RangeError("no total");
  return JSON.stringify({ ...order, total_cents });
}

const lines = (await text(process.stdin)).split("\n").slice(0, -1);
try {
  console.log(lines.map(withTotal).join("\n"));
} catch (error) {
  // The message of a syntax error would put part of the body into the log.
  console.error(`not an order: ${/** @type {Error} */ (error).name}`);
  process.exitCode = 65;
}
