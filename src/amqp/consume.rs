//! Starting and ending consumers, prefetch, and getting one message.

use std::time::Duration;

use super::{
    connection::Session,
    deliver::Recipient,
    fault::{Code, Fault},
    generated_name,
    method::Consume,
    reply::Reply,
};
use crate::{
    broker::{
        Broker,
        arguments::Arguments,
        names::Name,
        queues::{ConsumerTerms, Got, Outcome, QueueId, QueueSpec, StreamStart, read_age},
    },
    log::PartitionId,
    record::{Offset, table::Value},
};

/// The pseudo-queue for direct replies. Behind it, each requester gets an exclusive queue with a name that begins so.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub struct Consumer {
    pub channel: u16,
    pub tag: Box<[u8]>,
    /// How long it may hold a delivery.
    pub timeout: Duration,
    pub takes_replies: bool,
}

impl Session {
    pub fn qos(&mut self, number: u16, size: u32, count: u16, global: bool) -> Result<(), Fault> {
        if size != 0 {
            return Err(Code::NotImplemented.because(format!("prefetch_size!=0 ({size})")));
        }
        match global {
            true => self.shard.lock().share_prefetch(self.id, number, count),
            false => self.channel(number).prefetch = count,
        }
        Ok(())
    }

    pub async fn consume(&mut self, number: u16, consume: Consume<'_>) -> Result<(), Fault> {
        let tag: Box<[u8]> =
            if consume.tag.is_empty() { generated_name("amq.ctag-").as_bytes().into() } else { consume.tag.into() };
        if self.channel(number).consumers.contains_key(&tag) {
            return Err(Code::NotAllowed.because(format!("attempt to reuse consumer tag '{}'", Value::Text(&tag))));
        }
        let arguments = Arguments { subject: &Name::queue(&self.terms.vhost, consume.queue), table: consume.arguments };
        let priority = arguments.integer("x-priority")?.unwrap_or(0);
        let (prefetch, takes_replies) = (self.channel(number).prefetch, consume.queue == REPLY_TO);
        let terms = ConsumerTerms {
            channel: number,
            prefetch,
            auto_ack: consume.no_ack,
            exclusive: consume.exclusive,
            priority,
            stream_from: self.find_stream_start(number, &consume).await?,
        };

        let shard = self.shard.clone();
        let mut broker = shard.lock();
        let queue = match takes_replies {
            true => self.open_for_replies(&mut broker, number, consume.no_ack)?,
            false => self.find_queue(&broker, number, consume.queue)?,
        };
        if terms.stream_from.is_none() && consume.arguments.get("x-stream-offset").is_some() {
            return Err(Code::PreconditionFailed.because("invalid arg 'x-stream-offset': the queue is not a stream"));
        }
        let id = broker.consume(self.id, queue, terms)?;
        let timeout = self.before_reading(&mut broker, queue);
        if !consume.no_wait {
            self.reply(number, &Reply::ConsumeOk(&tag));
        }
        self.channel(number).consumers.insert(tag.clone(), id);
        self.consumers.insert(id, Consumer { channel: number, tag, timeout, takes_replies });
        Ok(())
    }

    /// Where the consumer begins, if its queue is a stream.
    async fn find_stream_start(
        &self,
        number: u16,
        consume: &Consume<'_>,
    ) -> Result<Option<(PartitionId, Offset)>, Fault> {
        let (partition, now) = {
            let broker = self.shard.lock();
            (
                self.find_queue(&broker, number, consume.queue).ok().and_then(|queue| broker.stream_partition(queue)),
                broker.now().wall,
            )
        };
        let Some(partition) = partition else { return Ok(None) };
        let start = match consume.arguments.get("x-stream-offset") {
            None | Some(Value::Text(b"next")) => StreamStart::Next,
            Some(Value::Text(b"first")) => StreamStart::First,
            Some(Value::Text(b"last")) => StreamStart::Last,
            Some(Value::Integer(offset @ 0..)) => StreamStart::Offset(Offset(offset as u64)),
            Some(Value::Seconds(seconds)) => StreamStart::Time((seconds as i64).saturating_mul(1000)),
            Some(other) => {
                let why = || {
                    format!(
                        "invalid arg 'x-stream-offset': '{other}' is no offset, time or age, nor first, last or next"
                    )
                };
                StreamStart::Time(
                    now.saturating_sub_unsigned(
                        read_age(other).ok_or_else(|| Code::PreconditionFailed.because(why()))?,
                    ),
                )
            }
        };
        Ok(Some((partition, self.shard.find_stream_start(partition, start).await?)))
    }

    /// Holds deliveries until the broker has durably noted that the queue is read. Returns its consumer timeout.
    fn before_reading(&mut self, broker: &mut Broker, queue: QueueId) -> Duration {
        if broker.must_commit_before_delivering(queue) {
            self.hold_output(broker);
        }
        broker.queue(queue).expect("it has just been found").consumer_timeout()
    }

    fn open_for_replies(&mut self, broker: &mut Broker, number: u16, no_ack: bool) -> Result<QueueId, Fault> {
        if !no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        if self.channel(number).publishing.has_reply_to() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        let address = generated_name(&format!("{REPLY_TO}."));
        let plain = QueueSpec::durable(Name::queue(&self.terms.vhost, &address));
        self.channel(number).publishing.set_reply_to(Some(address));
        Ok(broker
            .declare_queue(QueueSpec { durable: false, exclusive: true, auto_delete: true, ..plain }, Some(self.id))?)
    }

    /// What the consumer had been given already is delivered ahead of the reply.
    pub async fn cancel(&mut self, number: u16, tag: &[u8], no_wait: bool) -> Result<(), Fault> {
        if let Some(id) = self.channel(number).consumers.remove(tag) {
            let shard = self.shard.clone();
            {
                let mut broker = shard.lock();
                broker.cancel(id);
                self.collect_mail(&mut broker);
            }
            let delivered = self.deliver_mail().await;
            if self.consumers.remove(&id).is_some_and(|consumer| consumer.takes_replies) {
                self.channel(number).publishing.set_reply_to(None);
            }
            delivered?;
        }
        if !no_wait {
            self.reply(number, &Reply::CancelOk(tag));
        }
        Ok(())
    }

    pub async fn get(&mut self, number: u16, name: &str, no_ack: bool) -> Result<(), Fault> {
        let shard = self.shard.clone();
        let (mut delivery, recipient) = loop {
            {
                let mut broker = shard.lock_routed(&self.errand_bell).await;
                let queue = self.find_queue(&broker, number, name)?;
                match broker.get(queue, &self.errand_bell)? {
                    Got::NotYet => {}
                    Got::Empty => {
                        self.reply(number, &Reply::GetEmpty);
                        return Ok(());
                    }
                    Got::Message { delivery, remaining } => {
                        let timeout = self.before_reading(&mut broker, queue);
                        self.shelf.stock(&broker, delivery.run.partition, delivery.run.offsets());
                        break (delivery, Recipient::Getter { channel: number, remaining, timeout });
                    }
                }
            }
            self.errand_bell.notified().await;
        };
        delivery.auto_acked = no_ack;
        let delivered = self.deliver(&delivery, recipient).await;
        self.shelf.tidy();
        delivered
    }

    pub fn recover(&mut self, number: u16, requeue: bool) -> Result<(), Fault> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        let shard = self.shard.clone();
        let mut broker = shard.lock();
        self.channel(number).unacked.take(0, true, |tagged| broker.settle(tagged.lease, Outcome::Requeue));
        Ok(())
    }
}
