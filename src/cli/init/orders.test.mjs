// Run with: node --test

import assert from "node:assert/strict";
import { it } from "node:test";

import { test } from "./feedmill.mjs";
import { handle } from "./orders.mjs";

it("handles only an order", async () => {
  const [order, other] = await test(handle, [{ order: 1 }, { note: "hello" }]);
  assert.equal(order.verdict, "done");
  assert.equal(other.verdict, "reject");
});
