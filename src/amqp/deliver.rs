//! Turning the broker's references into frames, outside the lock.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    channel::Channel,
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
    record::{Offset, properties, wire::put_short},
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
                Mail::Delivery(_, delivery) => self.gathered.settlements.push((delivery.lease, Outcome::Unsent)),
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
        // The messages that are written have consecutive tags, so each unbroken stretch of them is booked as one.
        let (mut stretch_start, settlements) = (run.first, &mut self.gathered.settlements);
        let part = |offsets: Range<Offset>| {
            lease.part((offsets.start - run.first) as u32, (offsets.end - offsets.start) as u32)
        };
        let book = |sent: Range<Offset>, channel: &mut Channel, settlements: &mut Vec<_>| match auto_acked {
            _ if sent.is_empty() => {}
            true => settlements.push((part(sent), Outcome::Ack)),
            false => {
                let (last_tag, deadline) = (channel.last_delivery_tag, Instant::now() + timeout);
                channel.unacked.insert(Tagged { last_tag, lease: part(sent), deadline });
            }
        };
        let mut aborted = None;
        while !offsets.is_empty() {
            let batch = match self.shelf.batch(&self.shard, run.partition, offsets.start).await {
                Ok(Some(batch)) => batch,
                missing => {
                    outcome = missing.map(drop);
                    break;
                }
            };
            // A stream is handed its offsets unread, and some may be markers or aborted records.
            if *from_stream
                && batch.view().is_transactional()
                && aborted
                    .get_or_insert_with(|| self.shard.lock().aborted(run.partition, run.offsets()))
                    .hides(batch.view())
            {
                book(stretch_start..offsets.start, channel, settlements);
                stretch_start = batch.view().end().min(offsets.end);
                settlements.push((part(offsets.start..stretch_start), Outcome::Ack));
                offsets.start = stretch_start;
                continue;
            }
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
                        key.len() <= 255 && (record.amqp_properties().is_some() || str::from_utf8(key).is_ok());
                    put_short(out, if is_spellable { key } else { &[] });
                    if let Recipient::Getter { remaining, .. } = recipient {
                        out.extend_from_slice(&reply::count(remaining).to_be_bytes());
                    }
                });
                let (mut marks, stored) = (Marks::of(run), properties::of_record_within(&record, self.terms.frame_max));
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

        book(stretch_start..offsets.start, channel, settlements);
        if !offsets.is_empty() {
            settlements.push((part(offsets), Outcome::Unsent));
        }
        Ok(outcome?)
    }
}
