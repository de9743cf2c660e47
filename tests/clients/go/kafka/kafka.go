// Drives sarama for the tests: `kafka BROKER COMMAND ARGUMENT...`, with JSON in and out.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"

	"github.com/Shopify/sarama"
)

type message struct {
	Key     string            `json:"key"`
	Value   string            `json:"value"`
	Headers map[string]string `json:"headers"`
}

var codecs = map[string]sarama.CompressionCodec{
	"none":   sarama.CompressionNone,
	"gzip":   sarama.CompressionGZIP,
	"snappy": sarama.CompressionSnappy,
	"lz4":    sarama.CompressionLZ4,
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func produce(producer sarama.SyncProducer, topic string) {
	var messages []message
	check(json.NewDecoder(os.Stdin).Decode(&messages))
	var records []*sarama.ProducerMessage
	for _, it := range messages {
		record := &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(it.Key), Value: sarama.StringEncoder(it.Value)}
		for name, value := range it.Headers {
			record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
		}
		records = append(records, record)
	}
	check(producer.SendMessages(records))
	check(producer.Close())
}

// A collector ends its session once its channel is full.
type collector struct {
	found chan message
	stop  func()
}

func (collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c collector) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		headers := map[string]string{}
		for _, header := range record.Headers {
			headers[string(header.Key)] = string(header.Value)
		}
		session.MarkMessage(record, "")
		c.found <- message{string(record.Key), string(record.Value), headers}
		if len(c.found) == cap(c.found) {
			c.stop()
		}
	}
	return nil
}

func consume(group sarama.ConsumerGroup, topic string, count int) (messages []message) {
	session, stop := context.WithCancel(context.Background())
	found := make(chan message, count)
	check(group.Consume(session, []string{topic}, collector{found, stop}))
	check(group.Close())
	for len(found) > 0 {
		messages = append(messages, <-found)
	}
	return messages
}

// administer takes a new topic through its life, looks at a group that has read another, and reports what it saw.
func administer(admin sarama.ClusterAdmin, topic, group, topicRead string) map[string]any {
	retention := func(value string) map[string]*string { return map[string]*string{"retention.ms": &value} }
	const validateOnly = false
	detail := sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 1, ConfigEntries: retention("60000")}
	check(admin.CreateTopic(topic, &detail, validateOnly))
	check(admin.CreatePartitions(topic, 3, nil, validateOnly))
	check(admin.AlterConfig(sarama.TopicResource, topic, retention("120000"), validateOnly))
	listed := must(admin.ListTopics())[topic]
	offsets := must(admin.ListConsumerGroupOffsets(group, map[string][]int32{topicRead: {0}}))
	check(admin.DeleteTopic(topic))
	seen := map[string]any{
		"partitions": listed.NumPartitions,
		"settings":   listed.ConfigEntries,
		"offset":     offsets.GetBlock(topicRead, 0).Offset,
		"state":      must(admin.DescribeConsumerGroups([]string{group}))[0].State,
		"groups":     must(admin.ListConsumerGroups()),
		"topics":     len(must(admin.ListTopics())),
	}
	check(admin.Close())
	return seen
}

func main() {
	brokers, command, args := os.Args[1:2], os.Args[2], os.Args[3:]
	config, out := sarama.NewConfig(), json.NewEncoder(os.Stdout)
	// sarama never asks what is served. It picks each request's version from this.
	config.Version = sarama.V2_1_0_0
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	switch command {
	case "produce":
		config.Producer.Compression = codecs[args[1]]
		produce(must(sarama.NewSyncProducer(brokers, config)), args[0])
	case "consume":
		group := must(sarama.NewConsumerGroup(brokers, args[1], config))
		check(out.Encode(consume(group, args[0], must(strconv.Atoi(args[2])))))
	case "administer":
		check(out.Encode(administer(must(sarama.NewClusterAdmin(brokers, config)), args[0], args[1], args[2])))
	default:
		log.Fatalf("unknown command %q", command)
	}
}
