//! Publishing. All that one read brought is gathered into batches outside the lock, and handed over at once.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    channel::{Channel, Mode},
    connection::Session,
    consume::REPLY_TO,
    fault::{Code, Fault},
    frame::{self, BASIC_CLASS, Content, Frame, HEADER},
    handshake::Terms,
    method::{self, BASIC_PUBLISH, Publish},
    reply::Reply,
};
use crate::{
    broker::{
        Broker,
        exchanges::{Envelope, Fate},
        queues::{Lease, Outcome, TTL_MILLIS_MAX},
    },
    record::{
        BatchBuilder, EncodedHeaders, NewBatch, Timestamp,
        properties::{self, Properties, Property},
        table::{OwnedTable, Value},
        wire::Reader,
    },
};

/// The most that one connection may have in bodies that are not yet whole.
const PARTIAL_BYTES_MAX: usize = 256 << 20;
const BATCH_BYTES: usize = 60 << 10;

/// Where publishes go. Those that agree in this share a batch.
#[derive(Clone, Default, PartialEq)]
struct Address {
    exchange: Arc<str>,
    mandatory: bool,
}

/// The message that is arriving on a channel. Its buffers are used again for the next.
#[derive(Default)]
pub struct Publishing {
    stage: Stage,
    address: Address,
    key: Vec<u8>,
    /// Only a body that spans frames is put together here.
    body: Vec<u8>,
    /// The last properties as they came, with what was made of them. Most publishers send the same each time.
    properties: Vec<u8>,
    headers: EncodedHeaders,
    envelope: Envelope,
    /// The channel's address for direct replies.
    reply_to: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    AwaitingHeader,
    AwaitingBody {
        size: usize,
    },
}

/// Messages for one call to the broker.
pub struct Publication {
    pub channel: u16,
    address: Address,
    batch: NewBatch,
    envelopes: Vec<Envelope>,
}

/// What a connection has read and not yet handed to the broker.
#[derive(Default)]
pub struct Gathered {
    pub publications: Vec<Publication>,
    pub settlements: Vec<(Lease, Outcome)>,
    /// Those that came after a publish, by channel. They count only if that publish has not closed the channel.
    later_settlements: Vec<(u16, Lease, Outcome)>,
    /// The channel, address and first key of what is in `builder`.
    open: (u16, Address),
    open_key: Vec<u8>,
    builder: BatchBuilder,
    envelopes: Vec<Envelope>,
    partial_bytes: usize,
}

impl Publication {
    pub fn size(&self) -> usize {
        self.batch.view().bytes().len()
    }

    pub fn exchange(&self) -> &str {
        &self.address.exchange
    }
}

impl Publishing {
    pub fn is_under_way(&self) -> bool {
        self.stage != Stage::Idle
    }

    pub fn set_reply_to(&mut self, address: Option<String>) {
        self.reply_to = address;
        self.properties.clear();
    }

    pub fn has_reply_to(&self) -> bool {
        self.reply_to.is_some()
    }

    #[inline]
    pub fn begin(&mut self, publish: &Publish<'_>) -> Result<(), Fault> {
        if publish.immediate {
            return Err(Code::NotImplemented.because("immediate=true").blaming(BASIC_PUBLISH));
        }
        if self.address.exchange.as_bytes() != publish.exchange {
            self.address.exchange = method::text(publish.exchange)?.into();
        }
        publish.key.clone_into(&mut self.key);
        (self.address.mandatory, self.stage) = (publish.mandatory, Stage::AwaitingHeader);
        Ok(())
    }

    /// Returns the size of the body to come.
    #[inline]
    fn take_header(&mut self, payload: &[u8], terms: &Terms) -> Result<usize, Fault> {
        let mut from = Reader(payload);
        let (class, _weight, size) = (from.u16()?, from.u16()?, from.u64()?);
        if class != BASIC_CLASS {
            return Err(
                Code::UnexpectedFrame.because(format!("expected content header for class 60, got one for {class}"))
            );
        }
        if size > terms.body_max as u64 {
            let why = format!("message size {size} is larger than configured max size {}", terms.body_max);
            return Err(Code::PreconditionFailed.because(why));
        }
        if self.properties != from.0 || from.is_empty() {
            self.properties.clear();
            self.read_properties(from.0, &terms.user)?;
            self.properties.extend_from_slice(from.0);
        }
        Ok(size as usize)
    }

    fn read_properties(&mut self, encoded: &[u8], user: &str) -> Result<(), Fault> {
        let refuse = |why: String| Code::PreconditionFailed.because(why);
        let (mut properties, without_bcc, mut is_altered) =
            (Properties::parse(encoded)?, &mut OwnedTable::default(), false);
        let headers = properties.headers();
        if let Some(claimed) = properties.get(Property::UserId).filter(|&claimed| claimed != user.as_bytes()) {
            let claimed = Value::Text(claimed);
            return Err(refuse(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")));
        }
        let ttl = |text| {
            let millis = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            let millis = millis.filter(|&millis| millis <= TTL_MILLIS_MAX as u64);
            millis.ok_or_else(|| refuse(format!("invalid expiration '{}': no_integer", Value::Text(text))))
        };
        let mut copies = Vec::new();
        for field in headers.fields().filter(|field| matches!(field.name, b"CC" | b"BCC")) {
            if !matches!(field.value, Value::Array(_)) {
                return Err(refuse(format!(
                    "invalid message: the header {} must be an array",
                    Value::Text(field.name)
                )));
            }
            copies.extend(field.value.texts().map(Bytes::copy_from_slice));
            is_altered |= field.name == b"BCC";
        }
        self.envelope = Envelope {
            priority: properties.get(Property::Priority).map(|octet| octet[0]),
            ttl_millis: properties.get(Property::Expiration).map(ttl).transpose()?,
            copies: (!copies.is_empty()).then(|| copies.into()),
        };

        if is_altered {
            *without_bcc = headers.fields().filter(|field| field.name != b"BCC").collect();
            properties.set_headers(without_bcc.view());
        }
        if properties.get(Property::ReplyTo) == Some(REPLY_TO.as_bytes()) {
            let address = self.reply_to.as_ref().ok_or_else(|| refuse("fast reply consumer does not exist".into()))?;
            properties.set_text(Property::ReplyTo, Some(address.as_bytes()));
            is_altered = true;
        }
        self.headers.clear();
        properties.to_headers(is_altered.then(|| properties.encode()).as_deref().unwrap_or(encoded), &mut self.headers);
        Ok(())
    }
}

impl Gathered {
    /// Takes a header or body frame, and the message too if that completes it.
    #[inline]
    pub fn add_content(
        &mut self,
        number: u16,
        channel: &mut Channel,
        frame: Frame<'_>,
        terms: &Terms,
        now: Timestamp,
    ) -> Result<(), Fault> {
        let (message, assembled) = (&mut channel.publishing, &mut Vec::new());
        let unexpected = |why: &str| Err(Code::UnexpectedFrame.because(why));
        let body = match (message.stage, frame.kind == HEADER) {
            (Stage::Idle, _) => return unexpected("expected method frame, got non method frame instead"),
            (Stage::AwaitingHeader, false) => return unexpected("expected content header, got a body instead"),
            (Stage::AwaitingBody { .. }, true) => return unexpected("expected content body, got a header instead"),
            (Stage::AwaitingHeader, true) => {
                let size = message.take_header(frame.payload, terms).map_err(|fault| fault.blaming(BASIC_PUBLISH))?;
                if size > 0 {
                    message.stage = Stage::AwaitingBody { size };
                    return Ok(());
                }
                &[]
            }
            (Stage::AwaitingBody { size }, false) if message.body.is_empty() && frame.payload.len() == size => {
                frame.payload
            }
            (Stage::AwaitingBody { size }, false) => {
                message.body.extend_from_slice(frame.payload);
                self.partial_bytes += frame.payload.len();
                if message.body.len() > size || self.partial_bytes > PARTIAL_BYTES_MAX {
                    return Err(Code::FrameError
                        .because("more body than was announced, or than a connection may leave unfinished"));
                }
                if message.body.len() < size {
                    return Ok(());
                }
                self.forget_content(message);
                *assembled = std::mem::take(&mut message.body);
                assembled
            }
        };
        message.stage = Stage::Idle;

        // On the default exchange each key has a topic of its own.
        let joins = (self.open.0, &self.open.1) == (number, &message.address)
            && self.builder.size() + body.len() <= BATCH_BYTES
            && (!message.address.exchange.is_empty() || self.open_key == message.key);
        if !joins {
            self.seal();
            self.open = (number, message.address.clone());
            self.open_key.clone_from(&message.key);
        }
        self.builder.push(now, Some(&message.key), Some(body), message.headers.view());
        self.envelopes.push(message.envelope.clone());
        Ok(())
    }

    /// The message's partial body no longer counts against the connection.
    pub fn forget_content(&mut self, message: &Publishing) {
        self.partial_bytes -= message.body.len();
    }

    /// Gives back the memory that a burst took.
    pub fn shrink(&mut self) {
        self.seal();
        self.builder = BatchBuilder::default();
    }

    pub fn seal(&mut self) {
        if let Some(batch) = self.builder.finish() {
            let (channel, address) = self.open.clone();
            self.publications.push(Publication {
                channel,
                address,
                batch,
                envelopes: std::mem::take(&mut self.envelopes),
            });
        }
    }

    #[inline]
    pub fn settle(
        &mut self,
        number: u16,
        channel: &mut Channel,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Result<(), Fault> {
        let is_known = channel.unacked.take(tag, multiple, |tagged| match &mut channel.mode {
            Mode::Transacting(transaction) => transaction.settlements.push((tagged, outcome)),
            _ if !self.builder.is_empty() || !self.publications.is_empty() => {
                let last = self.later_settlements.last_mut().filter(|(on, _, last)| (*on, *last) == (number, outcome));
                if !last.is_some_and(|(_, lease, _)| lease.absorb(tagged.lease)) {
                    self.later_settlements.push((number, tagged.lease, outcome));
                }
            }
            _ => {
                let last = self.settlements.last_mut().filter(|(_, last)| *last == outcome);
                if !last.is_some_and(|(lease, _)| lease.absorb(tagged.lease)) {
                    self.settlements.push((tagged.lease, outcome));
                }
            }
        });
        if is_known { Ok(()) } else { Err(Code::PreconditionFailed.because(format!("unknown delivery tag {tag}"))) }
    }
}

impl Session {
    /// Gives the broker what has been gathered.
    pub fn apply_gathered(&mut self, broker: &mut Broker) {
        self.gathered.settlements.drain(..).for_each(|(lease, outcome)| broker.settle(lease, outcome));
        let mut publications = std::mem::take(&mut self.gathered.publications);
        for publication in publications.drain(..) {
            let number = publication.channel;
            let outcome = match self.channels.get_mut(&number).filter(|channel| !channel.closing) {
                None => Ok(()),
                Some(Channel { mode: Mode::Transacting(transaction), .. }) => {
                    transaction.add(broker, &self.terms, publication)
                }
                Some(_) => self.publish(broker, publication).map(drop),
            };
            if let Err(fault) = outcome {
                self.fail_channel(broker, number, &fault.blaming(BASIC_PUBLISH));
            }
        }
        self.gathered.publications = publications;
        for (number, lease, outcome) in self.gathered.later_settlements.drain(..) {
            let is_open = self.channels.get(&number).is_some_and(|channel| !channel.closing);
            broker.settle(lease, if is_open { outcome } else { Outcome::Requeue });
        }
        self.confirms.hold(|| broker.commit_and_ring(&self.commit_bell));
    }

    /// Returns whether every queue took its messages.
    pub fn publish(&mut self, broker: &mut Broker, publication: Publication) -> Result<bool, Fault> {
        let Publication { channel: number, address: Address { exchange, mandatory }, batch, envelopes } = publication;
        let (mode, mut none_rejected) = (&mut self.channels.get_mut(&number).expect("the channel is open").mode, true);
        broker.publish(&self.terms.vhost, &exchange, batch, &envelopes, |record, fate| {
            if mandatory && fate == Fate::Unrouted {
                Reply::Return { exchange: &exchange, key: record.routing_key() }.put(&mut self.outgoing.buffer, number);
                let (properties, body) = (&properties::of_record(record), record.value.unwrap_or_default());
                frame::put_content(
                    &mut self.outgoing,
                    number,
                    self.terms.frame_max,
                    &Content { properties, body, owner: None },
                );
            }
            none_rejected &= fate != Fate::Rejected;
            if let Mode::Confirming { published } = mode {
                *published += 1;
                self.confirms.add(number, *published, fate != Fate::Rejected);
            }
        })?;
        Ok(none_rejected)
    }
}
