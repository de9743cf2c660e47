//! A topic's settings, under Kafka's names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DEFINITIONS, TopicError};
use crate::{log::Roll, record::Timestamp};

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
    pub segment: Roll,
    pub deletes: bool,
    pub compacts: bool,
    pub tombstone_millis: i64,
    pub min_lag_millis: i64,
    pub max_lag_millis: i64,
    pub min_dirty_ratio: f64,
    pub millis_before_max: i64,
    pub millis_after_max: i64,
}

impl Effect {
    #[inline]
    pub fn allows_timestamps(&self, earliest: Timestamp, latest: Timestamp, now: Timestamp) -> bool {
        now.saturating_sub(earliest) <= self.millis_before_max && latest.saturating_sub(now) <= self.millis_after_max
    }

    /// Settles what one setting means for another.
    fn reconcile(&mut self) -> Result<(), TopicError> {
        if self.min_lag_millis > self.max_lag_millis {
            return Err(TopicError::Setting("min.compaction.lag.ms cannot exceed max.compaction.lag.ms".into()));
        }
        if !self.deletes {
            (self.retention_millis, self.retention_bytes) = (i64::MAX, i64::MAX as u64);
        }
        if self.compacts {
            self.segment.millis = self.segment.millis.min(self.max_lag_millis);
        }
        Ok(())
    }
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

    pub fn compacts(&self) -> bool {
        self.effect.compacts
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
            return Err(TopicError::Setting(format!("there is no topic setting named {unknown}")));
        }
        let mut effect = Effect::default();
        for definition in DEFINITIONS {
            let value = own.get(definition.name).map_or(definition.default, |value| value.trim());
            definition.put_into(&mut effect, value)?;
        }
        effect.reconcile()?;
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
