// An SQS emulator on loopback, which also counts requests. Prints its URL.
import { buildApp } from "fauxqs";
import { SqsStore } from "./node_modules/fauxqs/dist/sqs/sqsStore.js";

// fauxqs shifts messages off an array, which slows with its length. So a deep
// backlog waits in chunks of this size, and the queue never runs dry before them.
const CHUNK = 4000;
// fauxqs also searches all messages in flight for a lapsed lease at each receive, which would
// charge a client for the size of its batches. Its own timer does that this often, in ms.
const SEARCH_EVERY = 20;

const store = new SqsStore();
// With no host of its own, a queue's URL names the address that was called.
store.host = "";
const app = buildApp({ logger: false, stores: { sqsStore: store } });
const reserves = new WeakMap();
const tallies = new Map();

function searchSeldom(queue) {
  const search = queue.processTimers.bind(queue);
  let due = 0;
  queue.processTimers = () => {
    if (Date.now() < due) return;
    due = Date.now() + SEARCH_EVERY;
    search();
  };
}

function keepShallow(queue) {
  if (!reserves.has(queue)) {
    reserves.set(queue, []);
    searchSeldom(queue);
  }
  const reserve = reserves.get(queue);
  if (queue.messages.length > 2 * CHUNK) {
    const all = queue.messages;
    for (let at = CHUNK; at < all.length; at += CHUNK) reserve.push(all.slice(at, at + CHUNK));
    queue.messages = all.slice(0, CHUNK);
  }
  if (queue.messages.length < CHUNK / 2 && reserve.length) {
    queue.messages = queue.messages.concat(reserve.shift());
  }
}

function tallyOf(name) {
  if (!tallies.has(name)) tallies.set(name, { open: 0, requests: 0, polls: 0, in_flight: 0, last_delete: 0 });
  return tallies.get(name);
}

app.addHook("preHandler", (request, reply, done) => {
  const action = request.headers["x-amz-target"]?.split(".").pop();
  const name = request.body?.QueueName ?? request.body?.QueueUrl?.split("/").pop();
  if (!name) return done();
  const tally = tallyOf(name);
  tally.requests++;
  if (action === "ReceiveMessage") {
    const queue = store.getQueueByName(name);
    if (queue) keepShallow(queue);
    tally.in_flight = Math.max(tally.in_flight, queue?.inflightMessages.size ?? 0);
    tally.polls = Math.max(tally.polls, ++tally.open);
    reply.raw.once("close", () => tally.open--);
  } else if (action?.startsWith("DeleteMessage")) {
    tally.last_delete = Date.now() / 1000;
  }
  done();
});

// Since the last call: the requests, the most polls open and messages in flight at once, and the time of the last delete.
app.get("/_bench/:name", async (request) => {
  const tally = tallyOf(request.params.name);
  const { open, ...seen } = tally;
  Object.assign(tally, { requests: 0, polls: open, in_flight: 0 });
  return seen;
});

console.log(await app.listen({ host: "127.0.0.1", port: 0 }));
