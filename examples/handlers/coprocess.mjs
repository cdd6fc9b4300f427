// An ordered coprocess that keeps each customer's latest order in a file.

import { createHash } from "node:crypto";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";

const folder = process.argv[2];
await mkdir(folder, { recursive: true });

/** @param {{ customer: string }} order */
async function save(order) {
  // A body is data, so no part of it becomes a path as it is.
  const path = join(folder, createHash("sha256").update(order.customer).digest("hex"));
  await writeFile(`${path}.part`, JSON.stringify(order), { flush: true });
  await rename(`${path}.part`, `${path}.json`);
}

for await (const line of createInterface({ input: process.stdin })) {
  const { batch, units } = JSON.parse(line);
  const failed = [];
  const blocked = new Set();
  for (const { index, body } of units) {
    if (typeof body?.customer !== "string") {
      failed.push({ index, verdict: "reject", reason: "not an order: it has no customer" });
    } else if (!blocked.has(body.customer)) {
      await save(body).catch((error) => {
        failed.push({ index, reason: error.message });
        // This customer's later orders come again after this one, so skip them now.
        blocked.add(body.customer);
      });
    }
  }
  console.log(JSON.stringify({ batch, failed }));
}
