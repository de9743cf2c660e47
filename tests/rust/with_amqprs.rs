use amqprs::{
    BasicProperties,
    callbacks::{DefaultChannelCallback, DefaultConnectionCallback},
    channel::{
        BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, QueueBindArguments, QueueDeclareArguments,
    },
    connection::{Connection, OpenConnectionArguments},
};
use anyhow::Result;

use crate::{bodies, daemon::with_daemon};

#[tokio::test]
async fn messages_pass_through_a_topic_exchange_and_stay_acked() -> Result<()> {
    with_daemon(async |address| {
        let login = OpenConnectionArguments::new(&address.ip().to_string(), address.port(), "guest", "guest");
        let connection = Connection::open(&login).await?;
        connection.register_callback(DefaultConnectionCallback).await?;
        let channel = connection.open_channel(None).await?;
        channel.register_callback(DefaultChannelCallback).await?;
        let (queue, ..) = channel.queue_declare(QueueDeclareArguments::default()).await?.expect("a reply");
        channel.queue_bind(QueueBindArguments::new(&queue, "amq.topic", "order.*")).await?;
        let (_, mut deliveries) = channel.basic_consume_rx(BasicConsumeArguments::new(&queue, "")).await?;

        for body in bodies() {
            let target = BasicPublishArguments::new("amq.topic", "order.paid");
            channel.basic_publish(BasicProperties::default(), body, target).await?;
        }
        for body in bodies() {
            let message = deliveries.recv().await.expect("a delivery");
            let delivery = message.deliver.expect("its method");
            assert_eq!((&delivery.routing_key()[..], message.content), ("order.paid", Some(body)));
            channel.basic_ack(BasicAckArguments::new(delivery.delivery_tag(), false)).await?;
        }
        channel.close().await?;

        let channel = connection.open_channel(None).await?;
        let counts = channel.queue_declare(QueueDeclareArguments::new(&queue).passive(true).finish()).await?;
        assert_eq!(counts, Some((queue, 0, 0)));
        Ok(connection.close().await?)
    })
    .await
}
