//! A share group's settings, under Kafka's names.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::LazyLock, time::Duration};

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

use super::{ShareChange, ShareError, check_id};
use crate::broker::{
    Broker,
    topics::{Edit, ValueKind},
};

const VALUE_BYTES_MAX: usize = 64;

pub struct ShareSetting {
    pub name: &'static str,
    pub kind: ValueKind,
    pub default: &'static str,
    pub takes: &'static str,
    /// `None` for a value that it does not take.
    apply: fn(&mut Terms, &str) -> Option<()>,
}

pub const SHARE_SETTINGS: &[ShareSetting] = &[
    ShareSetting {
        name: "share.auto.offset.reset",
        kind: ValueKind::Text,
        default: "latest",
        takes: "latest, earliest, or by_duration: and an ISO 8601 duration such as PT2H",
        apply: |terms, value| read_start(value).map(|start| terms.start = start),
    },
    ShareSetting {
        name: "share.heartbeat.interval.ms",
        kind: ValueKind::Int,
        default: "5000",
        takes: "500 to 15000",
        apply: |terms, value| millis(value, 500..=15_000).map(|time| terms.heartbeat_interval = time),
    },
    ShareSetting {
        name: "share.isolation.level",
        kind: ValueKind::Text,
        default: "read_uncommitted",
        takes: "read_uncommitted or read_committed",
        apply: |terms, value| {
            terms.reads_committed = value == "read_committed";
            (terms.reads_committed || value == "read_uncommitted").then_some(())
        },
    },
    ShareSetting {
        name: "share.record.lock.duration.ms",
        kind: ValueKind::Int,
        default: "30000",
        takes: "1000 to 3600000",
        apply: |terms, value| millis(value, 1000..=3_600_000).map(|time| terms.lock_duration = time),
    },
    ShareSetting {
        name: "share.session.timeout.ms",
        kind: ValueKind::Int,
        default: "45000",
        takes: "6000 to 1800000",
        apply: |terms, value| millis(value, 6000..=1_800_000).map(|time| terms.session_timeout = time),
    },
];

/// Where a group begins in a partition that it has not read before.
#[derive(Clone, Copy, Debug, Default)]
pub enum Start {
    #[default]
    Latest,
    Earliest,
    MillisAgo(i64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub start: Start,
    pub heartbeat_interval: Duration,
    pub reads_committed: bool,
    pub lock_duration: Duration,
    pub session_timeout: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct ShareSettings {
    own: BTreeMap<String, String>,
    pub terms: Terms,
}

fn millis(value: &str, allowed: RangeInclusive<u64>) -> Option<Duration> {
    value.parse().ok().filter(|millis| allowed.contains(millis)).map(Duration::from_millis)
}

fn read_start(value: &str) -> Option<Start> {
    match value {
        "latest" => Some(Start::Latest),
        "earliest" => Some(Start::Earliest),
        _ => {
            let span: Span = value.strip_prefix("by_duration:")?.parse().ok()?;
            let age = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
            i64::try_from(age.as_millis()).ok().filter(|&millis| millis >= 0).map(Start::MillisAgo)
        }
    }
}

impl TryFrom<BTreeMap<String, String>> for ShareSettings {
    type Error = ShareError;

    fn try_from(own: BTreeMap<String, String>) -> Result<Self, ShareError> {
        if let Some(name) = own.keys().find(|name| SHARE_SETTINGS.iter().all(|known| known.name != *name)) {
            return Err(ShareError::Setting(format!("a group has no setting {name:.100}")));
        }
        let mut terms = Terms::default();
        for ShareSetting { name, default, takes, apply, .. } in SHARE_SETTINGS {
            let value = Some(own.get(*name).map_or(*default, String::as_str));
            let applied = value.filter(|it| it.len() <= VALUE_BYTES_MAX).and_then(|it| apply(&mut terms, it.trim()));
            applied.ok_or_else(|| ShareError::Setting(format!("{name} takes {takes}")))?;
        }
        if terms.heartbeat_interval >= terms.session_timeout {
            return Err(ShareError::Setting("the heartbeat interval must be less than the session timeout".into()));
        }
        Ok(Self { own, terms })
    }
}

impl From<ShareSettings> for BTreeMap<String, String> {
    fn from(settings: ShareSettings) -> Self {
        settings.own
    }
}

impl ShareSettings {
    pub fn defaults() -> &'static Self {
        static DEFAULTS: LazyLock<ShareSettings> =
            LazyLock::new(|| BTreeMap::new().try_into().expect("each setting takes its default"));
        &DEFAULTS
    }

    /// Those that have been set.
    pub fn own(&self) -> &BTreeMap<String, String> {
        &self.own
    }

    /// These settings with every edit made, unless one of them is refused.
    pub fn edited<'a>(&self, edits: impl IntoIterator<Item = (&'a str, Edit<'a>)>) -> Result<Self, ShareError> {
        let mut own = self.own.clone();
        for (name, edit) in edits {
            match edit {
                Edit::Set(value) => own.insert(name.to_owned(), value.to_owned()),
                Edit::Reset => own.remove(name),
                Edit::Append(_) | Edit::Subtract(_) => {
                    return Err(ShareError::Setting(format!("{name:.100} is not a list")));
                }
            };
        }
        own.try_into()
    }
}

impl Broker {
    pub fn share_settings(&self, id: &str) -> &ShareSettings {
        self.state.shares.settings(id).unwrap_or(ShareSettings::defaults())
    }

    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.state.shares.configured().map(|id| &**id)
    }

    /// The group need not exist yet.
    pub fn configure_share_group(&mut self, id: &str, settings: ShareSettings) -> Result<(), ShareError> {
        check_id(id)?;
        if self.state.shares.settings(id).is_none() && !self.state.shares.has_room() {
            return Err(ShareError::Full);
        }
        self.change(ShareChange::Configured(id.into(), settings));
        Ok(())
    }
}
