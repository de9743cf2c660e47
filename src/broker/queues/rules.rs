//! What a queue's arguments ask of it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{Queue, QueueSpec, locked};
use crate::{
    broker::Refusal,
    record::table::{Table, Value},
};

/// Ten years, RabbitMQ's limit on any time to live.
pub const TTL_MILLIS_MAX: i64 = 315_360_000_000;
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const QUORUM_DELIVERY_LIMIT: u32 = 20;

/// Declaring a queue again must repeat these. Other arguments belong to the application, and are only stored.
const COMPARED: [&str; 13] = [
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-queue-mode",
    "x-single-active-consumer",
    "x-delivery-limit",
    "x-max-age",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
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
    pub max_priority: u8,
    pub single_active_consumer: bool,
}

/// Reads arguments, and words its refusals as RabbitMQ does.
struct Arguments<'a>(&'a QueueSpec, Table<'a>);

impl<'a> Arguments<'a> {
    fn invalid(&self, name: &str, why: &str) -> Refusal {
        Refusal::Precondition(format!("invalid arg '{name}' for {}: {why}", self.0.name))
    }

    fn read<T>(&self, name: &str, parse: impl Fn(Value<'a>) -> Result<T, String>) -> Result<Option<T>, Refusal> {
        self.1.get(name).map(parse).transpose().map_err(|why| self.invalid(name, &why))
    }

    fn number(&self, name: &str, least: i64, most: i64) -> Result<Option<i64>, Refusal> {
        self.read(name, |value| match value {
            Value::Integer(number) if number < least.min(0) => Err(format!("{{value_negative,{number}}}")),
            Value::Integer(number) if number < least => Err(format!("{{value_zero,{number}}}")),
            Value::Integer(number) if number > most => Err(format!("{{value_too_large,{number}}}")),
            Value::Integer(number) => Ok(number),
            _ => Err("{unacceptable_type}: it must be an integer".into()),
        })
    }

    fn text(&self, name: &str) -> Result<Option<&'a [u8]>, Refusal> {
        self.read(name, |value| match value {
            Value::Text(text) if text.len() <= 255 => Ok(text),
            _ => Err("{unacceptable_type}: it must be a string of at most 255 bytes".into()),
        })
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Refusal> {
        self.read(name, |value| {
            let chosen = choices.iter().find(|(word, _)| value == Value::Text(word.as_bytes()));
            let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
            chosen.map(|&(_, choice)| choice).ok_or_else(|| format!("'{value}' is not one of {}", words()))
        })
    }
}

impl Rules {
    pub fn new(spec: &QueueSpec) -> Result<Self, Refusal> {
        let arguments = Arguments(spec, spec.arguments.view());
        let count =
            |name, least, most| Ok::<_, Refusal>(arguments.number(name, least, most)?.map(|number| number as u64));
        let kinds = [QueueType::Classic, QueueType::Quorum].map(|kind| (kind.name(), kind));
        let kind = arguments.choice("x-queue-type", &kinds)?.unwrap_or_default();
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::Reject),
            ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
        ];
        // Every queue keeps its messages on disk, and moves a dead letter in one commit: both choices are met.
        arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
        arguments.choice("x-dead-letter-strategy", &[("at-most-once", ()), ("at-least-once", ())])?;
        let rules = Self {
            kind,
            message_ttl: count("x-message-ttl", 0, TTL_MILLIS_MAX)?,
            expires: count("x-expires", 1, TTL_MILLIS_MAX)?,
            max_length: count("x-max-length", 0, i64::MAX)?,
            max_bytes: count("x-max-length-bytes", 0, i64::MAX)?,
            overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or_default(),
            dead_letter_exchange: arguments
                .text("x-dead-letter-exchange")?
                .map(|name| String::from_utf8_lossy(name).into()),
            dead_letter_key: arguments.text("x-dead-letter-routing-key")?.map(Bytes::copy_from_slice),
            delivery_limit: match arguments.number("x-delivery-limit", i64::MIN, i64::MAX)? {
                Some(limit) => limit.try_into().ok(),
                None => (kind == QueueType::Quorum).then_some(QUORUM_DELIVERY_LIMIT),
            },
            consumer_timeout: count("x-consumer-timeout", 1, TTL_MILLIS_MAX)?
                .map_or(CONSUMER_TIMEOUT, Duration::from_millis),
            max_priority: count("x-max-priority", 0, 255)?.unwrap_or(0) as u8,
            single_active_consumer: arguments
                .read("x-single-active-consumer", |value| match value {
                    Value::Bool(single) => Ok(single),
                    _ => Err("{unacceptable_type}: it must be a boolean".into()),
                })?
                .unwrap_or(false),
        };
        if rules.dead_letter_key.is_some() && rules.dead_letter_exchange.is_none() {
            return Err(arguments.invalid("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined"));
        }
        let foreign: &[&str] = match kind {
            QueueType::Classic => &["x-delivery-limit", "x-dead-letter-strategy", "x-max-age"],
            QueueType::Quorum => &["x-max-priority", "x-queue-mode", "x-max-age"],
        };
        match foreign.iter().find(|name| arguments.1.get(name).is_some()) {
            None => Ok(rules),
            Some(name) => Err(Refusal::Precondition(format!(
                "invalid arg '{name}' for {} of queue type rabbit_{}_queue",
                spec.name,
                kind.name()
            ))),
        }
    }

    /// Only a classic queue may be short-lived.
    pub fn check_flags(&self, spec: &QueueSpec) -> Result<(), Refusal> {
        let flags =
            [("auto-delete", spec.auto_delete), ("exclusive-owner", spec.exclusive), ("non-durable", !spec.durable)];
        match flags.into_iter().find(|&(_, set)| set && self.kind != QueueType::Classic) {
            Some((flag, _)) => Err(Refusal::Precondition(format!("invalid property '{flag}' for {}", spec.name))),
            None => Ok(()),
        }
    }

    /// The list that a message of this priority joins. A quorum queue has two: high, from 5 up, and normal.
    #[inline]
    pub fn lane(&self, priority: Option<u8>) -> u8 {
        match self.kind {
            QueueType::Classic => priority.unwrap_or(0).min(self.max_priority),
            QueueType::Quorum => u8::from(priority.is_some_and(|priority| priority > 4)),
        }
    }

    /// Whether a queue with this much ready is past its limits.
    pub fn is_exceeded(&self, count: u64, bytes: u64) -> bool {
        self.max_length.is_some_and(|most| count > most) || self.max_bytes.is_some_and(|most| bytes > most)
    }
}

impl Queue {
    pub(super) fn check_equivalent(&self, spec: &QueueSpec, rules: &Rules) -> Result<(), Refusal> {
        let (subject, current) = (&spec.name, &self.spec);
        if spec.exclusive != current.exclusive {
            return Err(locked(subject));
        }
        Refusal::unless_same(subject, "durable", Some(spec.lasts()), Some(current.lasts()))?;
        Refusal::unless_same(subject, "auto_delete", Some(spec.auto_delete), Some(current.auto_delete))?;
        Refusal::unless_same(subject, "x-queue-type", Some(rules.kind.name()), Some(self.live.rules.kind.name()))?;
        COMPARED.into_iter().try_for_each(|name| {
            Refusal::unless_same(subject, name, spec.arguments.view().get(name), current.arguments.view().get(name))
        })
    }
}
