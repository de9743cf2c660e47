//! Turning the broker's references into frames, outside the lock.

use std::time::{Duration, Instant};

use super::{
    connection::Session,
    fault::Fault,
    frame::{self, Content},
    reply::{self, Reply},
    unacked::Tagged,
};
use crate::{
    broker::{
        Broker,
        queues::{ConsumerId, Delivery, Mail, Marks, Outcome},
    },
    net::Outgoing,
    record::{properties, wire::put_short},
};

const BASIC_DELIVER: (u16, u16) = (60, 60);
const BASIC_GET_OK: (u16, u16) = (60, 71);

#[derive(Clone, Copy)]
pub enum Recipient {
    Consumer(ConsumerId),
    Getter { channel: u16, remaining: u64, timeout: Duration },
}

impl Session {
    pub fn collect_mail(&mut self, broker: &mut Broker) {
        broker.collect(self.id, &mut self.mail, &mut self.shelf);
        self.has_mail = false;
    }

    pub async fn deliver_mail(&mut self) -> Result<(), Fault> {
        let (mut mail, mut outcome) = (std::mem::take(&mut self.mail), Ok(()));
        for item in mail.drain(..) {
            match item {
                Mail::Delivery(consumer, delivery) if outcome.is_ok() => {
                    outcome = self.deliver(&delivery, Recipient::Consumer(consumer)).await;
                }
                Mail::Delivery(_, delivery) => self.gathered.settlements.push((delivery.lease, Outcome::Requeue)),
                Mail::Cancelled(id) => self.note_cancelled(id),
            }
        }
        self.mail = mail;
        self.shelf.tidy();
        outcome
    }

    fn note_cancelled(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.remove(&id)
            && self.channel(consumer.channel).consumers.remove(&consumer.tag).is_some()
            && self.terms.hears_cancels
        {
            self.reply(consumer.channel, &Reply::Cancel(&consumer.tag));
        }
    }

    /// Writes a delivery's messages. Its lease passes to the channel, or is gathered to go back to the broker.
    pub async fn deliver(&mut self, delivery: &Delivery, recipient: Recipient) -> Result<(), Fault> {
        let Delivery { lease, run, origin, redelivered, returns, auto_acked, from_stream } = delivery;
        let (number, consumer_tag, timeout) = match recipient {
            Recipient::Getter { channel, timeout, .. } => (channel, &[][..], timeout),
            Recipient::Consumer(id) => {
                (self.consumers[&id].channel, &self.consumers[&id].tag[..], self.consumers[&id].timeout)
            }
        };
        let channel = self.channels.get_mut(&number).expect("a consumer ends with its channel");
        let (mut offsets, mut outcome) = (run.offsets(), Ok(()));
        while !offsets.is_empty() {
            let batch = match self.shelf.batch(&self.shard, run.partition, offsets.start).await {
                Ok(Some(batch)) => batch,
                missing => {
                    outcome = missing.map(drop);
                    break;
                }
            };
            let (before, owner) =
                (offsets.start, Outgoing::is_worth_sharing(run.size as usize).then(|| batch.memory().clone()));
            while !offsets.is_empty()
                && let Some(record) = batch.seek(offsets.start)
            {
                offsets.start = offsets.start + 1;
                channel.last_delivery_tag += 1;
                let exchange =
                    run.overlay.as_ref().map_or_else(|| origin.exchange_of(&record), |overlay| &overlay.exchange);
                let key = run.routing_key(&record);
                let method = if matches!(recipient, Recipient::Consumer(_)) { BASIC_DELIVER } else { BASIC_GET_OK };
                frame::put_method(&mut self.outgoing.buffer, number, method, |out| {
                    if method == BASIC_DELIVER {
                        put_short(out, consumer_tag);
                    }
                    out.extend_from_slice(&channel.last_delivery_tag.to_be_bytes());
                    out.push((*redelivered).into());
                    put_short(out, exchange.as_bytes());
                    // A Kafka key may be something that AMQP cannot spell.
                    let is_spellable =
                        record.amqp_properties().is_some() || (key.len() <= 255 && str::from_utf8(key).is_ok());
                    put_short(out, if is_spellable { key } else { &[] });
                    if let Recipient::Getter { remaining, .. } = recipient {
                        out.extend_from_slice(&reply::count(remaining).to_be_bytes());
                    }
                });
                let (mut marks, stored) = (Marks::of(run), properties::of_record(&record));
                (marks.returns, marks.stream_offset) = (*returns, from_stream.then_some(record.offset));
                let properties = marks.lay_over(&stored).map_or(stored, Into::into);
                let content =
                    Content { properties: &properties, body: record.value.unwrap_or_default(), owner: owner.as_ref() };
                frame::put_content(&mut self.outgoing, number, self.terms.frame_max, &content);
            }
            if offsets.start == before {
                break;
            }
        }

        let sent = (offsets.start - run.first) as u32;
        if sent < lease.count {
            self.gathered.settlements.push((lease.part(sent, lease.count - sent), Outcome::Requeue));
        }
        match (sent, auto_acked) {
            (0, _) => {}
            (_, true) => self.gathered.settlements.push((lease.part(0, sent), Outcome::Ack)),
            (_, false) => {
                let (last_tag, deadline) = (channel.last_delivery_tag, Instant::now() + timeout);
                channel.unacked.insert(Tagged { last_tag, lease: lease.part(0, sent), deadline });
            }
        }
        Ok(outcome?)
    }
}
