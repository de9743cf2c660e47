//! `SendMessageBatch`.

use aws_sdk_sqs::{
    Client,
    types::{MessageAttributeValue, SendMessageBatchRequestEntry, SendMessageBatchResultEntry},
};
use md5::{Digest, Md5};
use tokio::sync::OnceCell;

use super::{
    Sdk, failure,
    message::{Attribute, Message, hex},
};
use crate::{
    bridge::destination::{Capacity, Destination, Failure, Load, Outcome, Parcel},
    config::AwsAddress,
};

pub struct Sqs {
    queue: AwsAddress,
    sdk: Sdk,
    client: OnceCell<Client>,
}

impl Sqs {
    pub fn new(queue: AwsAddress, sdk: Sdk) -> Self {
        Self { queue, sdk, client: OnceCell::new() }
    }
}

impl Destination for Sqs {
    const CAPACITY: Capacity = Capacity { entries: 10, bytes: 1 << 20 };

    fn measure(&self, parcel: &Parcel) -> Load {
        Message::new(parcel, self.queue.is_fifo()).load()
    }

    async fn send(&self, parcels: &[&Parcel]) -> Outcome {
        let client = self.client.get_or_init(async || Client::new(&self.sdk.config(&self.queue.region).await)).await;
        let messages = parcels.iter().map(|parcel| Message::new(parcel, self.queue.is_fifo()));
        let (digests, entries): (Vec<_>, _) =
            messages.enumerate().map(|(place, message)| (Digests::of(&message), entry(place, message))).unzip();
        let request = client.send_message_batch().queue_url(&self.queue.text).set_entries(Some(entries));
        let reply = request.send().await.map_err(failure::of_call)?;

        let taken = reply.successful().iter().filter_map(|entry| {
            let sent = digests.get(entry.id().parse::<usize>().ok()?)?;
            Some((entry.id(), sent.verify(entry)))
        });
        let failed = (reply.failed().iter())
            .map(|entry| (entry.id(), Err(failure::classify(entry.code(), entry.message(), entry.sender_fault()))));
        Ok(failure::in_order(parcels.len(), taken.chain(failed)))
    }
}

fn entry(place: usize, message: Message) -> SendMessageBatchRequestEntry {
    let attributes = message.attributes.into_iter().map(|(name, value)| {
        let typed = MessageAttributeValue::builder().data_type(value.data_type());
        let filled = match value {
            Attribute::Text(text) => typed.string_value(text),
            Attribute::Binary(bytes) => typed.binary_value(bytes.into()),
        };
        (name, filled.build().expect("the type is set"))
    });
    SendMessageBatchRequestEntry::builder()
        .id(place.to_string())
        .message_body(message.body)
        .set_message_attributes(Some(attributes.collect()))
        .set_message_group_id(message.group_id)
        .set_message_deduplication_id(message.deduplication_id)
        .build()
        .expect("the id and the body are set")
}

/// SQS answers with digests of what it stored, and the SDK checks none of them.
struct Digests {
    body: String,
    attributes: String,
}

impl Digests {
    fn of(message: &Message) -> Self {
        fn add_counted(digest: &mut Md5, bytes: &[u8]) {
            digest.update((bytes.len() as u32).to_be_bytes());
            digest.update(bytes);
        }
        let mut attributes = Md5::new();
        for (name, value) in &message.attributes {
            add_counted(&mut attributes, name.as_bytes());
            add_counted(&mut attributes, value.data_type().as_bytes());
            attributes.update(if matches!(value, Attribute::Text(_)) { [1] } else { [2] });
            add_counted(&mut attributes, value.bytes());
        }
        Self { body: hex(Md5::digest(&message.body).into()), attributes: hex(attributes.finalize().into()) }
    }

    fn verify(&self, stored: &SendMessageBatchResultEntry) -> Result<(), Failure> {
        let intact = stored.md5_of_message_body() == self.body
            && stored.md5_of_message_attributes().is_none_or(|digest| digest == self.attributes);
        intact.then_some(()).ok_or_else(|| Failure::TryAgain("the queue's MD5 is not that of the message sent".into()))
    }
}
