//! Every setting that a topic has: those of Kafka 4, with their types and ranges, and Weir's own.

use super::{PartitionBy, TopicError, edits::items, settings::Effect};

pub const PARTITION_BY: &str = "weir.partition.by";

const NO_LIMIT: &str = "9223372036854775807";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Boolean,
    Text,
    Int,
    Long,
    Double,
    List,
}

pub struct Definition {
    pub name: &'static str,
    /// The name under which a broker states the default.
    pub broker_name: &'static str,
    pub kind: ValueKind,
    pub default: &'static str,
    /// The values that it takes, in words.
    pub takes: &'static str,
    /// Puts a value of the right kind into effect, or refuses it.
    apply: fn(&mut Effect, &str) -> Option<()>,
}

impl Definition {
    pub(super) fn put_into(&self, effect: &mut Effect, value: &str) -> Result<(), TopicError> {
        let Self { name, kind, takes, apply, .. } = self;
        let (is_of_its_kind, width) = match kind {
            ValueKind::Boolean => (value.to_ascii_lowercase().parse::<bool>().is_ok(), ""),
            ValueKind::Int => (value.parse::<i32>().is_ok(), " (a 32-bit integer)"),
            ValueKind::Long => (value.parse::<i64>().is_ok(), " (a 64-bit integer)"),
            ValueKind::Text | ValueKind::Double | ValueKind::List => (true, ""),
        };
        let applied = is_of_its_kind.then(|| apply(effect, value)).flatten();
        applied.ok_or_else(|| TopicError::Setting(format!("{name} takes {takes}{width}, not {value:?}")))
    }
}

fn at_least(least: i64, text: &str) -> Option<i64> {
    text.parse().ok().filter(|&number| number >= least)
}

/// A negative number means no limit.
fn limit(least: i64, text: &str) -> Option<i64> {
    at_least(least, text).map(|number| if number < 0 { i64::MAX } else { number })
}

fn one_of(choices: &[&str], text: &str) -> Option<()> {
    choices.contains(&text).then_some(())
}

fn is_replica_list(text: &str) -> bool {
    let is_replica = |(partition, broker): (&str, &str)| [partition, broker].iter().all(|id| id.parse::<u32>().is_ok());
    text == "*" || items(text).iter().all(|item| item.split_once(':').is_some_and(is_replica))
}

pub const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "cleanup.policy",
        broker_name: "log.cleanup.policy",
        kind: ValueKind::List,
        default: "delete",
        takes: "delete, compact, both or neither",
        apply: |effect, text| {
            let policies = items(text);
            (effect.deletes, effect.compacts) = (policies.contains("delete"), policies.contains("compact"));
            policies.iter().all(|policy| ["delete", "compact"].contains(policy)).then_some(())
        },
    },
    Definition {
        name: "delete.retention.ms",
        broker_name: "log.cleaner.delete.retention.ms",
        kind: ValueKind::Long,
        default: "86400000",
        takes: "0 or more milliseconds",
        apply: |effect, text| at_least(0, text).map(|millis| effect.tombstone_millis = millis),
    },
    Definition {
        name: "max.compaction.lag.ms",
        broker_name: "log.cleaner.max.compaction.lag.ms",
        kind: ValueKind::Long,
        default: NO_LIMIT,
        takes: "1 or more milliseconds",
        apply: |effect, text| at_least(1, text).map(|millis| effect.max_lag_millis = millis),
    },
    Definition {
        name: "max.message.bytes",
        broker_name: "message.max.bytes",
        kind: ValueKind::Int,
        default: "1048588",
        takes: "0 or more bytes",
        apply: |effect, text| at_least(0, text).map(|bytes| effect.max_batch_bytes = bytes as usize),
    },
    Definition {
        name: "message.timestamp.after.max.ms",
        broker_name: "log.message.timestamp.after.max.ms",
        kind: ValueKind::Long,
        default: NO_LIMIT,
        takes: "0 or more milliseconds",
        apply: |effect, text| at_least(0, text).map(|millis| effect.millis_after_max = millis),
    },
    Definition {
        name: "message.timestamp.before.max.ms",
        broker_name: "log.message.timestamp.before.max.ms",
        kind: ValueKind::Long,
        default: NO_LIMIT,
        takes: "0 or more milliseconds",
        apply: |effect, text| at_least(0, text).map(|millis| effect.millis_before_max = millis),
    },
    Definition {
        name: "message.timestamp.type",
        broker_name: "log.message.timestamp.type",
        kind: ValueKind::Text,
        default: "CreateTime",
        takes: "CreateTime or LogAppendTime",
        apply: |effect, text| {
            effect.stamps_append_time = text == "LogAppendTime";
            one_of(&["CreateTime", "LogAppendTime"], text)
        },
    },
    Definition {
        name: "min.cleanable.dirty.ratio",
        broker_name: "log.cleaner.min.cleanable.ratio",
        kind: ValueKind::Double,
        default: "0.5",
        takes: "a number from 0 to 1",
        apply: |effect, text| {
            effect.min_dirty_ratio = text.parse().ok()?;
            (0.0..=1.0).contains(&effect.min_dirty_ratio).then_some(())
        },
    },
    Definition {
        name: "min.compaction.lag.ms",
        broker_name: "log.cleaner.min.compaction.lag.ms",
        kind: ValueKind::Long,
        default: "0",
        takes: "0 or more milliseconds",
        apply: |effect, text| at_least(0, text).map(|millis| effect.min_lag_millis = millis),
    },
    Definition {
        name: "remote.storage.enable",
        broker_name: "remote.storage.enable",
        kind: ValueKind::Boolean,
        default: "false",
        takes: "only false, as there is no tiered storage",
        apply: |_, text| text.eq_ignore_ascii_case("false").then_some(()),
    },
    Definition {
        name: "retention.bytes",
        broker_name: "log.retention.bytes",
        kind: ValueKind::Long,
        default: "-1",
        takes: "a number of bytes for each partition, or -1 for no limit",
        apply: |effect, text| limit(i64::MIN, text).map(|bytes| effect.retention_bytes = bytes as u64),
    },
    Definition {
        name: "retention.ms",
        broker_name: "log.retention.ms",
        kind: ValueKind::Long,
        default: "604800000",
        takes: "a number of milliseconds, or -1 for no limit",
        apply: |effect, text| limit(-1, text).map(|millis| effect.retention_millis = millis),
    },
    Definition {
        name: "segment.bytes",
        broker_name: "log.segment.bytes",
        kind: ValueKind::Int,
        default: "134217728",
        takes: "14 or more bytes",
        apply: |effect, text| at_least(14, text).map(|bytes| effect.segment.bytes = bytes as u64),
    },
    Definition {
        name: "segment.ms",
        broker_name: "log.roll.ms",
        kind: ValueKind::Long,
        default: "86400000",
        takes: "1 or more milliseconds",
        apply: |effect, text| at_least(1, text).map(|millis| effect.segment.millis = millis),
    },
    Definition {
        name: PARTITION_BY,
        broker_name: PARTITION_BY,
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
    // The rest change nothing. A batch is stored as it came.
    Definition {
        name: "compression.gzip.level",
        broker_name: "compression.gzip.level",
        kind: ValueKind::Int,
        default: "-1",
        takes: "1 to 9, or -1",
        apply: |_, text| matches!(text.parse(), Ok(-1 | 1..=9)).then_some(()),
    },
    Definition {
        name: "compression.lz4.level",
        broker_name: "compression.lz4.level",
        kind: ValueKind::Int,
        default: "9",
        takes: "1 to 17",
        apply: |_, text| matches!(text.parse(), Ok(1..=17)).then_some(()),
    },
    Definition {
        name: "compression.type",
        broker_name: "compression.type",
        kind: ValueKind::Text,
        default: "producer",
        takes: "producer, uncompressed, gzip, snappy, lz4 or zstd",
        apply: |_, text| one_of(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"], text),
    },
    Definition {
        name: "compression.zstd.level",
        broker_name: "compression.zstd.level",
        kind: ValueKind::Int,
        default: "3",
        takes: "-131072 to 22",
        apply: |_, text| matches!(text.parse(), Ok(-131_072..=22)).then_some(()),
    },
    // Every append is synced.
    Definition {
        name: "flush.messages",
        broker_name: "log.flush.interval.messages",
        kind: ValueKind::Long,
        default: "1",
        takes: "1 or more",
        apply: |_, text| at_least(1, text).map(drop),
    },
    Definition {
        name: "flush.ms",
        broker_name: "log.flush.interval.ms",
        kind: ValueKind::Long,
        default: "0",
        takes: "0 or more",
        apply: |_, text| at_least(0, text).map(drop),
    },
    // There are no replicas.
    Definition {
        name: "follower.replication.throttled.replicas",
        broker_name: "follower.replication.throttled.replicas",
        kind: ValueKind::List,
        default: "",
        takes: "a list of PARTITION:BROKER, or *",
        apply: |_, text| is_replica_list(text).then_some(()),
    },
    Definition {
        name: "leader.replication.throttled.replicas",
        broker_name: "leader.replication.throttled.replicas",
        kind: ValueKind::List,
        default: "",
        takes: "a list of PARTITION:BROKER, or *",
        apply: |_, text| is_replica_list(text).then_some(()),
    },
    Definition {
        name: "min.insync.replicas",
        broker_name: "min.insync.replicas",
        kind: ValueKind::Int,
        default: "1",
        takes: "1 or more",
        apply: |_, text| at_least(1, text).map(drop),
    },
    Definition {
        name: "unclean.leader.election.enable",
        broker_name: "unclean.leader.election.enable",
        kind: ValueKind::Boolean,
        default: "false",
        takes: "true or false",
        apply: |_, _| Some(()),
    },
    // These tune Kafka's own files.
    Definition {
        name: "file.delete.delay.ms",
        broker_name: "log.segment.delete.delay.ms",
        kind: ValueKind::Long,
        default: "60000",
        takes: "0 or more",
        apply: |_, text| at_least(0, text).map(drop),
    },
    Definition {
        name: "index.interval.bytes",
        broker_name: "log.index.interval.bytes",
        kind: ValueKind::Int,
        default: "4096",
        takes: "0 or more",
        apply: |_, text| at_least(0, text).map(drop),
    },
    Definition {
        name: "preallocate",
        broker_name: "log.preallocate",
        kind: ValueKind::Boolean,
        default: "false",
        takes: "true or false",
        apply: |_, _| Some(()),
    },
    Definition {
        name: "segment.index.bytes",
        broker_name: "log.index.size.max.bytes",
        kind: ValueKind::Int,
        default: "10485760",
        takes: "4 or more",
        apply: |_, text| at_least(4, text).map(drop),
    },
    Definition {
        name: "segment.jitter.ms",
        broker_name: "log.roll.jitter.ms",
        kind: ValueKind::Long,
        default: "0",
        takes: "0 or more",
        apply: |_, text| at_least(0, text).map(drop),
    },
    // In Kafka too, these count only with tiered storage.
    Definition {
        name: "local.retention.bytes",
        broker_name: "log.local.retention.bytes",
        kind: ValueKind::Long,
        default: "-2",
        takes: "-2 or more",
        apply: |_, text| at_least(-2, text).map(drop),
    },
    Definition {
        name: "local.retention.ms",
        broker_name: "log.local.retention.ms",
        kind: ValueKind::Long,
        default: "-2",
        takes: "-2 or more",
        apply: |_, text| at_least(-2, text).map(drop),
    },
    Definition {
        name: "remote.copy.lag.bytes",
        broker_name: "remote.copy.lag.bytes",
        kind: ValueKind::Long,
        default: "0",
        takes: "-1 or more",
        apply: |_, text| at_least(-1, text).map(drop),
    },
    Definition {
        name: "remote.copy.lag.ms",
        broker_name: "remote.copy.lag.ms",
        kind: ValueKind::Long,
        default: "0",
        takes: "-1 or more",
        apply: |_, text| at_least(-1, text).map(drop),
    },
    Definition {
        name: "remote.log.copy.disable",
        broker_name: "remote.log.copy.disable",
        kind: ValueKind::Boolean,
        default: "false",
        takes: "true or false",
        apply: |_, _| Some(()),
    },
    Definition {
        name: "remote.log.delete.on.disable",
        broker_name: "remote.log.delete.on.disable",
        kind: ValueKind::Boolean,
        default: "false",
        takes: "true or false",
        apply: |_, _| Some(()),
    },
];
