// Drives kafkajs for the tests: `node kafka.js BROKER COMMAND ARGUMENT...`, with JSON in and out.
import { json } from "node:stream/consumers";
import kafkajs from "kafkajs";

const { CompressionTypes, ConfigResourceTypes, Kafka, logLevel } = kafkajs;
const [broker, command, ...args] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [broker], logLevel: logLevel.NOTHING });

async function connected(client, work) {
  await client.connect();
  try {
    return await work(client);
  } finally {
    await client.disconnect();
  }
}

async function produce(topic, codec) {
  const messages = await json(process.stdin);
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  return connected(kafka.producer(), (producer) => producer.send({ topic, messages, compression }));
}

// Each transaction is a list of values, and whether it commits.
async function transact(topic) {
  const story = await json(process.stdin);
  return connected(kafka.producer({ transactionalId: "payments", idempotent: true }), async (producer) => {
    for (const [values, commits] of story) {
      const transaction = await producer.transaction();
      await transaction.send({ topic, messages: values.map((value) => ({ value })) });
      await (commits ? transaction.commit() : transaction.abort());
    }
    return story.length;
  });
}

function consume(topic, groupId, count) {
  return connected(kafka.consumer({ groupId }), async (consumer) => {
    const found = [];
    await consumer.subscribe({ topic, fromBeginning: true });
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
      const eachMessage = async ({ message: { key, value, headers } }) => {
        const text = Object.fromEntries(Object.entries(headers).map(([name, it]) => [name, String(it)]));
        if (found.push({ key: String(key), value: String(value), headers: text }) === Number(count)) resolve();
      };
      consumer.run({ eachMessage }).catch(reject);
    });
    return found;
  });
}

// Takes a topic and a group through their lives, and reports what it saw on the way.
function administer(topic, groupId) {
  return connected(kafka.admin(), async (admin) => {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
    const retention = (value) => [{ name: "retention.ms", value }];
    await admin.createTopics({ topics: [{ topic, numPartitions: 2, configEntries: retention("60000") }] });
    await admin.createPartitions({ topicPartitions: [{ topic, count: 3 }] });
    await admin.alterConfigs({ resources: [{ ...resource, configEntries: retention("120000") }] });
    await admin.setOffsets({ groupId, topic, partitions: [{ partition: 1, offset: "0" }] });

    const configs = await admin.describeConfigs({ resources: [{ ...resource, configNames: ["retention.ms"] }] });
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
    const seen = {
      retention: configs.resources[0].configEntries.map((entry) => entry.configValue),
      offsets: Object.fromEntries(partitions.map(({ partition, offset }) => [partition, offset])),
      state: (await admin.describeGroups([groupId])).groups[0].state,
    };
    await admin.deleteGroups([groupId]);
    await admin.deleteTopics({ topics: [topic] });
    return { ...seen, topics: await admin.listTopics(), groups: (await admin.listGroups()).groups };
  });
}

console.log(JSON.stringify(await { produce, transact, consume, administer }[command](...args)));
