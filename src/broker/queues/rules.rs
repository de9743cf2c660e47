//! What a queue's arguments ask of it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{Queue, QueueSpec, locked};
use crate::{
    broker::{Refusal, arguments::Arguments, names::GENERATED_QUEUE_PREFIX},
    moment,
    record::{Timestamp, table::Value},
};

/// Ten years, RabbitMQ's limit on any time to live.
pub const TTL_MILLIS_MAX: i64 = 315_360_000_000;
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const QUORUM_DELIVERY_LIMIT: u32 = 20;

/// The arguments that belong to types of queue. A new queue of another type refuses one, and declaring a queue again
/// must repeat those of its type. Arguments that are not listed belong to the application, and are only stored.
const ARGUMENTS: &[(&str, &[QueueType])] = {
    use QueueType::{Classic, Quorum, Stream};
    &[
        ("x-expires", &[Classic, Quorum]),
        ("x-message-ttl", &[Classic, Quorum]),
        ("x-dead-letter-exchange", &[Classic, Quorum]),
        ("x-dead-letter-routing-key", &[Classic, Quorum]),
        ("x-max-length", &[Classic, Quorum]),
        ("x-max-length-bytes", &[Classic, Quorum, Stream]),
        ("x-overflow", &[Classic, Quorum]),
        ("x-single-active-consumer", &[Classic, Quorum]),
        ("x-queue-leader-locator", &[Classic, Quorum, Stream]),
        ("x-max-priority", &[Classic]),
        ("x-queue-mode", &[Classic]),
        ("x-queue-version", &[Classic]),
        ("x-queue-master-locator", &[Classic]),
        ("x-dead-letter-strategy", &[Quorum]),
        ("x-delivery-limit", &[Quorum]),
        ("x-quorum-initial-group-size", &[Quorum]),
        ("x-max-in-memory-length", &[Quorum]),
        ("x-max-in-memory-bytes", &[Quorum]),
        ("x-max-age", &[Stream]),
        ("x-stream-max-segment-size-bytes", &[Stream]),
        ("x-initial-cluster-size", &[Stream]),
    ]
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub kind: QueueType,
    pub message_ttl: Option<u64>,
    /// How long the queue may go unused.
    pub expires: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<Arc<str>>,
    pub dead_letter_key: Option<Bytes>,
    /// How often a message may come back.
    pub delivery_limit: Option<u32>,
    pub consumer_timeout: Duration,
    /// How long a stream keeps its messages.
    pub max_age: Option<u64>,
    pub segment_bytes: Option<u64>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
}

/// An age in milliseconds, as streams spell it: `30s`, `5m`, `12h`, `7D`, `1M` or `1Y`.
pub fn read_age(value: Value<'_>) -> Option<u64> {
    const DAY: u64 = 24 * 3600;
    let Value::Text([digits @ .., unit]) = value else { return None };
    let units = [(b's', 1), (b'm', 60), (b'h', 3600), (b'D', DAY), (b'M', 30 * DAY), (b'Y', 365 * DAY)];
    let (_, seconds) = units.into_iter().find(|(letter, _)| letter == unit)?;
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    u64::from(count).checked_mul(seconds * 1000).filter(|&millis| (1..=i64::MAX as u64).contains(&millis))
}

pub(super) fn read_start(value: Value<'_>, now: Timestamp) -> Result<Timestamp, String> {
    match value {
        Value::Seconds(seconds) => Ok((seconds as Timestamp).saturating_mul(1000)),
        _ => moment::parse(&value.to_string(), now).map_err(|error| error.to_string()),
    }
}

impl QueueSpec {
    fn arguments(&self) -> Arguments<'_> {
        Arguments { subject: &self.name, table: self.arguments.view() }
    }

    pub(super) fn kind(&self) -> Result<QueueType, Refusal> {
        // RabbitMQ exports the definition of a queue that named no type with the type `undefined`.
        if self.arguments.view().get("x-queue-type") == Some("undefined".into()) {
            return Ok(QueueType::default());
        }
        let kinds = [QueueType::Classic, QueueType::Quorum, QueueType::Stream].map(|kind| (kind.name(), kind));
        Ok(self.arguments().choice("x-queue-type", &kinds)?.unwrap_or_default())
    }

    /// Whether a new queue may be like this.
    pub(super) fn check(&self) -> Result<(), Refusal> {
        let (subject, kind, arguments) = (&self.name, self.kind()?, self.arguments());
        let refuse = |why: String| Err(Refusal::Precondition(why));
        let module = format!("rabbit_{}_queue", kind.name());
        let mut foreign = ARGUMENTS.iter().filter(|(_, kinds)| !kinds.contains(&kind));
        if let Some((name, _)) = foreign.find(|(name, _)| arguments.table.get(name).is_some()) {
            return refuse(format!("invalid arg '{name}' for {subject} of queue type {module}"));
        }
        if kind == QueueType::Stream && arguments.table.get("x-start").is_some() {
            return Err(arguments.invalid("x-start", "a stream holds only what reaches it from now on"));
        }
        Rules::new(self)?;
        check_storage_hints(arguments)?;

        // Only a classic queue may be short-lived.
        if kind == QueueType::Classic {
            return Ok(());
        }
        if subject.name.starts_with(GENERATED_QUEUE_PREFIX) {
            return refuse(format!("Cannot declare a server-named queue for type {module}"));
        }
        let flags =
            [("auto-delete", self.auto_delete), ("exclusive-owner", self.exclusive), ("non-durable", !self.durable)];
        let flag = flags.into_iter().find(|&(_, set)| set);
        flag.map_or(Ok(()), |(flag, _)| refuse(format!("invalid property '{flag}' for {subject}")))
    }
}

/// These tell RabbitMQ how and where to store a queue. Here there is nothing to choose: every queue keeps its
/// messages in the log, and moves a dead letter in one commit.
fn check_storage_hints(arguments: Arguments<'_>) -> Result<(), Refusal> {
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    arguments.choice("x-dead-letter-strategy", &[("at-most-once", ()), ("at-least-once", ())])?;
    let locators = ["client-local", "balanced", "random", "least-leaders"].map(|locator| (locator, ()));
    arguments.choice("x-queue-leader-locator", &locators)?;
    arguments.count("x-initial-cluster-size", 1, i64::MAX)?;
    arguments.count("x-queue-version", 1, 2)?;
    arguments.count("x-quorum-initial-group-size", 1, i64::MAX)?;
    arguments.count("x-max-in-memory-length", 0, i64::MAX)?;
    arguments.count("x-max-in-memory-bytes", 0, i64::MAX).map(drop)
}

impl Rules {
    pub fn new(spec: &QueueSpec) -> Result<Self, Refusal> {
        let (kind, arguments) = (spec.kind()?, spec.arguments());
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::Reject),
            // RabbitMQ's quorum queues lack this mode and use the default, so their publishers expect no nacks.
            (
                "reject-publish-dlx",
                if kind == QueueType::Quorum { Overflow::DropHead } else { Overflow::RejectAndDeadLetter },
            ),
        ];
        arguments.read("x-start", |start| read_start(start.value, 0))?;
        let rules = Self {
            kind,
            message_ttl: arguments.count("x-message-ttl", 0, TTL_MILLIS_MAX)?,
            expires: arguments.count("x-expires", 1, TTL_MILLIS_MAX)?,
            max_length: arguments.count("x-max-length", 0, i64::MAX)?,
            max_bytes: arguments.count("x-max-length-bytes", 0, i64::MAX)?,
            overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or_default(),
            dead_letter_exchange: arguments.exchange("x-dead-letter-exchange")?,
            dead_letter_key: arguments.text("x-dead-letter-routing-key")?.map(Bytes::copy_from_slice),
            delivery_limit: match arguments.integer("x-delivery-limit")? {
                Some(limit) => limit.try_into().ok(),
                None => (kind == QueueType::Quorum).then_some(QUORUM_DELIVERY_LIMIT),
            },
            consumer_timeout: arguments
                .count("x-consumer-timeout", 1, TTL_MILLIS_MAX)?
                .map_or(CONSUMER_TIMEOUT, Duration::from_millis),
            max_age: arguments.read("x-max-age", |age| read_age(age.value).ok_or("invalid_max_age".into()))?,
            segment_bytes: arguments.count("x-stream-max-segment-size-bytes", 1, i32::MAX.into())?,
            max_priority: arguments.count("x-max-priority", 0, 255)?.unwrap_or(0) as u8,
            single_active_consumer: arguments.flag("x-single-active-consumer")?.unwrap_or(false),
        };
        if rules.dead_letter_key.is_some() && rules.dead_letter_exchange.is_none() {
            return Err(arguments.invalid("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined"));
        }
        Ok(rules)
    }

    /// The priority that a message has in this queue. A quorum queue has two: high, from 5 up, and normal.
    #[inline]
    pub fn priority(&self, priority: Option<u8>) -> u8 {
        match self.kind {
            QueueType::Classic | QueueType::Stream => priority.unwrap_or(0).min(self.max_priority),
            QueueType::Quorum => u8::from(priority.is_some_and(|priority| priority > 4)),
        }
    }

    /// Whether a queue with this much ready is past its limits.
    pub fn is_exceeded(&self, count: u64, bytes: u64) -> bool {
        self.max_length.is_some_and(|most| count > most) || self.max_bytes.is_some_and(|most| bytes > most)
    }
}

impl Queue {
    pub(super) fn check_equivalent(&self, spec: &QueueSpec) -> Result<(), Refusal> {
        let (subject, current) = (&spec.name, &self.spec);
        if spec.exclusive != current.exclusive {
            return Err(locked(subject));
        }
        Refusal::unless_same(subject, "durable", spec.lasts(), current.lasts())?;
        Refusal::unless_same(subject, "auto_delete", spec.auto_delete, current.auto_delete)?;
        Refusal::unless_same(subject, "x-queue-type", spec.kind()?.name(), self.kind().name())?;
        let mut own = ARGUMENTS.iter().filter(|(_, kinds)| kinds.contains(&self.kind()));
        own.try_for_each(|(name, _)| spec.arguments().check_same(name, current.arguments.view()))
    }
}
