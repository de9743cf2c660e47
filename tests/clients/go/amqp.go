// Drives amqp091 for the tests: `amqp URL COMMAND ARGUMENT...`, with JSON in and out.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

type message struct {
	Key     string     `json:"key"`
	Value   string     `json:"value"`
	Headers amqp.Table `json:"headers"`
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

// publish returns the bodies that came back unrouted.
func publish(channel *amqp.Channel, exchange string) []string {
	var messages []message
	check(json.NewDecoder(os.Stdin).Decode(&messages))
	check(channel.Confirm(false))
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation, len(messages)))
	returns := channel.NotifyReturn(make(chan amqp.Return, len(messages)))
	for _, it := range messages {
		const mandatory, immediate = true, false
		content := amqp.Publishing{Headers: it.Headers, DeliveryMode: amqp.Persistent, Body: []byte(it.Value)}
		check(channel.PublishWithContext(context.Background(), exchange, it.Key, mandatory, immediate, content))
	}
	for range messages {
		if confirm := <-confirms; !confirm.Ack {
			log.Fatalf("message %d was not confirmed", confirm.DeliveryTag)
		}
	}
	returned := []string{}
	for len(returns) > 0 {
		returned = append(returned, string((<-returns).Body))
	}
	return returned
}

func consume(channel *amqp.Channel, queue string, count int) []message {
	check(channel.Qos(10, 0, false))
	deliveries := must(channel.Consume(queue, "", false, false, false, false, nil))
	found := make([]message, count)
	for place := range found {
		delivery := <-deliveries
		check(delivery.Ack(false))
		found[place] = message{delivery.RoutingKey, string(delivery.Body), delivery.Headers}
	}
	return found
}

func main() {
	url, command, args := os.Args[1], os.Args[2], os.Args[3:]
	connection := must(amqp.Dial(url))
	channel, out := must(connection.Channel()), json.NewEncoder(os.Stdout)
	switch command {
	case "publish":
		check(out.Encode(publish(channel, args[0])))
	case "consume":
		check(out.Encode(consume(channel, args[0], must(strconv.Atoi(args[1])))))
	default:
		log.Fatalf("unknown command %q", command)
	}
	check(channel.Close())
	check(connection.Close())
}
