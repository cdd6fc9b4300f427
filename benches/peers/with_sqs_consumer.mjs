// Drains a queue with sqs-consumer: KIND URL NAME UNITS.
import { SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

// A consumer has one request out at a time, so several share the process.
const CONSUMERS = 16;

const [, , , endpoint, name, units] = process.argv;
const began = { time: performance.now(), cpu: process.cpuUsage() };
const sqs = new SQSClient({ endpoint });
let handled = 0;

function deleted() {
  if (++handled < Number(units)) return;
  const { user, system } = process.cpuUsage(began.cpu);
  const seconds = (performance.now() - began.time) / 1e3;
  console.log(JSON.stringify({ handled, seconds, cpu: (user + system) / 1e6 }));
  process.exit(0);
}

for (let started = 0; started < CONSUMERS; started++) {
  const consumer = Consumer.create({
    sqs,
    queueUrl: `${endpoint}/000000000000/${name}`,
    batchSize: 10,
    handleMessageBatch: async (messages) => messages,
  });
  consumer.on("message_processed", deleted);
  consumer.on("error", (error) => {
    console.error(error);
    process.exit(1);
  });
  consumer.start();
}
