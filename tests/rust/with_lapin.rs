use std::net::SocketAddr;

use anyhow::Result;
use futures_util::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties,
    options::{BasicNackOptions, BasicPublishOptions, QueueDeclareOptions},
};

use crate::{bodies, daemon::with_daemon};

/// A confirming channel, and the queue `work`.
async fn open(address: SocketAddr) -> Result<(Connection, Channel)> {
    let connection = Connection::connect(&format!("amqp://{address}/%2f"), ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    channel.queue_declare("work".into(), QueueDeclareOptions::durable(), Default::default()).await?;
    Ok((connection, channel))
}

#[tokio::test]
async fn confirmed_messages_arrive_in_order_and_a_nacked_one_comes_again() -> Result<()> {
    with_daemon(async |address| {
        let (connection, channel) = open(address).await?;
        let properties = BasicProperties::default().with_message_id("7".into()).with_delivery_mode(2);
        for body in bodies() {
            let confirm =
                channel.basic_publish("".into(), "work".into(), Default::default(), &body, properties.clone());
            assert!(confirm.await?.await?.is_ack());
        }

        channel.basic_qos(1, Default::default()).await?;
        let mut consumer =
            channel.basic_consume("work".into(), "".into(), Default::default(), Default::default()).await?;
        let first = consumer.next().await.expect("a delivery")?;
        first.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
        for (place, body) in bodies().into_iter().enumerate() {
            let delivery = consumer.next().await.expect("a delivery")?;
            assert_eq!((&delivery.data, &delivery.properties, delivery.redelivered), (&body, &properties, place == 0));
            delivery.ack(Default::default()).await?;
        }
        Ok(connection.close(200, "done".into()).await?)
    })
    .await
}

#[tokio::test]
async fn a_mandatory_message_that_reaches_no_queue_comes_back_with_its_confirm() -> Result<()> {
    with_daemon(async |address| {
        let (_connection, channel) = open(address).await?;
        let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
        let confirm = channel.basic_publish("".into(), "absent".into(), mandatory, b"lost", Default::default()).await?;
        let returned = confirm.await?.take_message().expect("the message comes back");
        assert_eq!((returned.reply_code, &returned.delivery.data[..]), (312, &b"lost"[..]));
        Ok(())
    })
    .await
}
