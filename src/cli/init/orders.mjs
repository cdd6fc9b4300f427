import { Reject } from "./feedmill.mjs";

/**
 * Handles one order. Returning means done. After a crash a unit can come twice.
 *
 *     throw new Reject(…)       it goes to the dead letters at once
 *     throw new Unavailable(…)  the pipeline pauses, and the unit is not blamed
 *     any other error           it is tried again
 *
 * @param {import("./feedmill.mjs").Unit} unit
 */
export async function handle({ body }) {
  if (body?.order === undefined) throw new Reject("this is not an order");
  console.log("handled order", body.order); // This goes into feedmill's log.
}
