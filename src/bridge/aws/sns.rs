//! `PublishBatch`.

use aws_sdk_sns::{
    Client,
    types::{MessageAttributeValue, PublishBatchRequestEntry},
};
use tokio::sync::OnceCell;

use super::{
    Sdk, failure,
    message::{Attribute, Message},
};
use crate::{
    bridge::destination::{Capacity, Destination, Load, Outcome, Parcel},
    config::AwsAddress,
};

pub struct Sns {
    topic: AwsAddress,
    sdk: Sdk,
    client: OnceCell<Client>,
}

impl Sns {
    pub fn new(topic: AwsAddress, sdk: Sdk) -> Self {
        Self { topic, sdk, client: OnceCell::new() }
    }
}

impl Destination for Sns {
    const CAPACITY: Capacity = Capacity { entries: 10, bytes: 256 << 10 };

    fn measure(&self, parcel: &Parcel) -> Load {
        Message::new(parcel, self.topic.is_fifo()).load()
    }

    async fn send(&self, parcels: &[&Parcel]) -> Outcome {
        let client = self.client.get_or_init(async || Client::new(&self.sdk.config(&self.topic.region).await)).await;
        let messages = parcels.iter().map(|parcel| Message::new(parcel, self.topic.is_fifo()));
        let entries = messages.enumerate().map(|(place, message)| entry(place, message)).collect();
        let request =
            client.publish_batch().topic_arn(&self.topic.text).set_publish_batch_request_entries(Some(entries));
        let reply = request.send().await.map_err(failure::of_call)?;

        let taken = reply.successful().iter().filter_map(|entry| Some((entry.id()?, Ok(()))));
        let failed = (reply.failed().iter())
            .map(|entry| (entry.id(), Err(failure::classify(entry.code(), entry.message(), entry.sender_fault()))));
        Ok(failure::in_order(parcels.len(), taken.chain(failed)))
    }
}

fn entry(place: usize, message: Message) -> PublishBatchRequestEntry {
    let attributes = message.attributes.into_iter().map(|(name, value)| {
        let typed = MessageAttributeValue::builder().data_type(value.data_type());
        let filled = match value {
            Attribute::Text(text) => typed.string_value(text),
            Attribute::Binary(bytes) => typed.binary_value(bytes.into()),
        };
        (name, filled.build().expect("the type is set"))
    });
    PublishBatchRequestEntry::builder()
        .id(place.to_string())
        .message(message.body)
        .set_message_attributes(Some(attributes.collect()))
        .set_message_group_id(message.group_id)
        .set_message_deduplication_id(message.deduplication_id)
        .build()
        .expect("the id and the message are set")
}
