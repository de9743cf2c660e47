// Drives amqplib for the tests: `node amqp.js URL COMMAND ARGUMENT...`, with JSON in and out.
import { json } from "node:stream/consumers";
import amqplib from "amqplib";

const [url, command, ...args] = process.argv.slice(2);
const connection = await amqplib.connect(url);

// Returns the bodies that came back unrouted.
async function publish(exchange) {
  const channel = await connection.createConfirmChannel();
  const returned = [];
  channel.on("return", ({ content }) => returned.push(String(content)));
  for (const { key, value, headers } of await json(process.stdin)) {
    channel.publish(exchange, key, Buffer.from(value), { headers, persistent: true, mandatory: true });
  }
  await channel.waitForConfirms();
  return returned;
}

async function consume(queue, count) {
  const channel = await connection.createChannel();
  const found = [];
  await channel.prefetch(10);
  await new Promise((resolve, reject) => {
    const receive = (message) => {
      const { fields, content, properties } = message;
      channel.ack(message);
      found.push({ key: fields.routingKey, value: String(content), headers: properties.headers });
      if (found.length === Number(count)) resolve();
    };
    channel.consume(queue, receive).catch(reject);
  });
  await channel.close();
  return found;
}

try {
  console.log(JSON.stringify(await { publish, consume }[command](...args)));
} finally {
  await connection.close();
}
