//! Weir: one log behind Kafka, AMQP and SQS/SNS. `docs/architecture.md` is the map.
