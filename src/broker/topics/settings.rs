//! A topic's settings, under Kafka's names. Only those that Weir honours are accepted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::TopicError;
use crate::log::Roll;

pub const PARTITION_BY: &str = "weir.partition.by";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Boolean,
    Text,
    Int,
    Long,
    List,
}

pub struct Definition {
    pub name: &'static str,
    pub kind: ValueKind,
    pub default: &'static str,
    /// The values that it takes, in words.
    pub takes: &'static str,
    /// Puts a value into effect, or refuses it.
    apply: fn(&mut Effect, &str) -> Option<()>,
}

fn at_least(least: i64, text: &str) -> Option<i64> {
    text.parse().ok().filter(|&number| number >= least)
}

/// -1 means no limit.
fn limit(text: &str) -> Option<i64> {
    at_least(-1, text).map(|number| if number < 0 { i64::MAX } else { number })
}

pub const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "cleanup.policy",
        kind: ValueKind::List,
        default: "delete",
        takes: "delete",
        apply: |_, text| (text == "delete").then_some(()),
    },
    Definition {
        name: "compression.type",
        kind: ValueKind::Text,
        default: "producer",
        takes: "producer (a batch is stored as it came)",
        apply: |_, text| (text == "producer").then_some(()),
    },
    Definition {
        name: "flush.messages",
        kind: ValueKind::Long,
        default: "1",
        takes: "1 or more (every append is synced, which meets any such limit)",
        apply: |_, text| at_least(1, text).map(drop),
    },
    Definition {
        name: "max.message.bytes",
        kind: ValueKind::Int,
        default: "1048588",
        takes: "a number of bytes",
        apply: |effect, text| at_least(0, text).map(|bytes| effect.max_batch_bytes = bytes as usize),
    },
    Definition {
        name: "message.timestamp.type",
        kind: ValueKind::Text,
        default: "CreateTime",
        takes: "CreateTime or LogAppendTime",
        apply: |effect, text| {
            effect.stamps_append_time = text == "LogAppendTime";
            (effect.stamps_append_time || text == "CreateTime").then_some(())
        },
    },
    Definition {
        name: "min.insync.replicas",
        kind: ValueKind::Int,
        default: "1",
        takes: "1 (a node has no replicas)",
        apply: |_, text| (text == "1").then_some(()),
    },
    Definition {
        name: "retention.bytes",
        kind: ValueKind::Long,
        default: "-1",
        takes: "a number of bytes for each partition, or -1 for no limit",
        apply: |effect, text| limit(text).map(|bytes| effect.retention_bytes = bytes as u64),
    },
    Definition {
        name: "retention.ms",
        kind: ValueKind::Long,
        default: "604800000",
        takes: "a number of milliseconds, or -1 for no limit",
        apply: |effect, text| limit(text).map(|millis| effect.retention_millis = millis),
    },
    Definition {
        name: "segment.bytes",
        kind: ValueKind::Int,
        default: "134217728",
        takes: "14 or more bytes",
        apply: |effect, text| at_least(14, text).map(|bytes| effect.segment.bytes = bytes as u64),
    },
    Definition {
        name: "segment.ms",
        kind: ValueKind::Long,
        default: "86400000",
        takes: "1 or more milliseconds",
        apply: |effect, text| at_least(1, text).map(|millis| effect.segment.millis = millis),
    },
    Definition {
        name: PARTITION_BY,
        kind: ValueKind::Text,
        default: "key",
        takes: "key, header:NAME or field:json.path",
        apply: |effect, text| {
            effect.partition_by = match text.split_once(':') {
                None if text == "key" => PartitionBy::Key,
                Some(("header", name)) => PartitionBy::Header(name.into()),
                Some(("field", path)) => PartitionBy::Field(path.split('.').map(String::from).collect()),
                _ => return None,
            };
            Some(())
        },
    },
];

/// What is hashed to choose the partition of a message that names none.
#[derive(Clone, Debug, Default)]
pub enum PartitionBy {
    #[default]
    Key,
    Header(String),
    /// A path into a JSON body.
    Field(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Effect {
    pub max_batch_bytes: usize,
    pub stamps_append_time: bool,
    pub retention_bytes: u64,
    pub retention_millis: i64,
    pub partition_by: PartitionBy,
    segment: Roll,
}

type Own = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Own", into = "Own")]
pub struct Settings {
    own: Own,
    pub(super) effect: Effect,
}

impl Settings {
    /// Those that were set, and do not merely have their default.
    pub fn own(&self) -> &BTreeMap<String, String> {
        &self.own
    }

    /// Retention removes whole segments, so each is kept small beside what is retained.
    pub(super) fn roll(&self) -> Roll {
        let Effect { segment, retention_bytes, retention_millis, .. } = self.effect;
        Roll {
            bytes: segment.bytes.min((retention_bytes / 4).max(1 << 20)),
            millis: segment.millis.min((retention_millis / 8).max(10_000)),
        }
    }
}

impl TryFrom<Own> for Settings {
    type Error = TopicError;

    fn try_from(own: Own) -> Result<Self, TopicError> {
        if let Some(unknown) = own.keys().find(|name| DEFINITIONS.iter().all(|known| known.name != *name)) {
            let known: Vec<_> = DEFINITIONS.iter().map(|known| known.name).collect();
            return Err(TopicError::Setting(format!("unknown topic setting {unknown}; Weir has {}", known.join(", "))));
        }
        let mut effect = Effect::default();
        for Definition { name, default, takes, apply, .. } in DEFINITIONS {
            let value = own.get(*name).map_or(*default, |value| value.trim());
            apply(&mut effect, value)
                .ok_or_else(|| TopicError::Setting(format!("{name} takes {takes}, not {value:?}")))?;
        }
        Ok(Self { own, effect })
    }
}

impl From<Settings> for Own {
    fn from(settings: Settings) -> Self {
        settings.own
    }
}

impl Default for Settings {
    fn default() -> Self {
        Own::new().try_into().expect("the defaults are valid")
    }
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        self.own == other.own
    }
}
