//! `topics`: the topics to make at start, and their settings.

use std::{collections::BTreeMap, time::Duration};

use bytesize::ByteSize;

use super::{error::Fault, setting::Setting};

pub const TOPIC_NAME_BYTES_MAX: usize = 249;
/// The most partitions that one topic may have.
pub const PARTITIONS_MAX: usize = 100_000;

/// A setting that is left out keeps the value that the topic already has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicConfig {
    pub partitions: Option<u32>,
    pub retention: Option<Limit<Duration>>,
    /// In bytes, for each partition.
    pub retention_size: Option<Limit<u64>>,
    pub partition_by: Option<PartitionBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit<T> {
    At(T),
    Unlimited,
}

/// What is hashed, in place of the key, to choose the partition of a message that names none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionBy {
    Header(String),
    /// A path into a JSON body, as `customer.id`.
    Field(String),
}

pub(super) fn read(setting: &Setting) -> Result<BTreeMap<String, TopicConfig>, Fault> {
    let topics = setting.entries()?.iter();
    topics.map(|(name, topic)| Ok((legal_name(name, topic)?, TopicConfig::read(topic)?))).collect()
}

/// Kafka's rule.
pub fn is_legal_topic(name: &str) -> bool {
    (1..=TOPIC_NAME_BYTES_MAX).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// `place` takes the blame.
pub(super) fn legal_name(name: &str, place: &Setting) -> Result<String, Fault> {
    is_legal_topic(name).then(|| name.into()).ok_or_else(|| {
        place.fault(format!(
            "{name:?} is not a legal name: use up to {TOPIC_NAME_BYTES_MAX} of a-z, A-Z, 0-9, `.`, `_`, `-`"
        ))
    })
}

pub(super) fn read_name(setting: &Setting) -> Result<String, Fault> {
    legal_name(setting.text()?, setting)
}

impl TopicConfig {
    fn read(setting: &Setting) -> Result<Self, Fault> {
        let [partitions, retention, retention_size, partition_by] =
            setting.fields(["partitions", "retention", "retention_size", "partition_by"], &[])?;
        Ok(Self {
            partitions: partitions.map(read_partitions).transpose()?,
            retention: retention.map(read_retention).transpose()?,
            retention_size: retention_size.map(read_retention_size).transpose()?,
            partition_by: partition_by.map(PartitionBy::read).transpose()?,
        })
    }
}

fn read_partitions(setting: &Setting) -> Result<u32, Fault> {
    setting.parse(&format!("a whole number from 1 to {PARTITIONS_MAX}"), |text| {
        text.parse().ok().filter(|&count| (1..=PARTITIONS_MAX).contains(&(count as usize)))
    })
}

fn read_retention(setting: &Setting) -> Result<Limit<Duration>, Fault> {
    setting.parse("a duration with its unit (90d, 12h, 30min), 0 or forever", |text| match text {
        "forever" => Some(Limit::Unlimited),
        _ => humantime::parse_duration(text).ok().map(Limit::At),
    })
}

fn read_retention_size(setting: &Setting) -> Result<Limit<u64>, Fault> {
    setting.parse("a size (500MB, 10GiB) or unlimited", |text| match text {
        "unlimited" => Some(Limit::Unlimited),
        _ => text.parse().ok().map(|ByteSize(bytes)| Limit::At(bytes)),
    })
}

impl PartitionBy {
    fn read(setting: &Setting) -> Result<Self, Fault> {
        match setting.fields(["header", "field"], &[])? {
            [Some(header), None] => Ok(Self::Header(header.text()?.into())),
            [None, Some(field)] => field.parse("a path into the JSON body, as customer.id", |path| {
                (!path.starts_with("$.") && !path.split('.').any(str::is_empty)).then(|| Self::Field(path.into()))
            }),
            _ => Err(setting.fault("give either `header: NAME` or `field: json.path`")),
        }
    }
}
