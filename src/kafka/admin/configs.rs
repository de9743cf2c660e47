//! Settings as Kafka's config requests see them: a topic's and a group's can be changed, the broker's only read.

use super::create_topics::DEFAULT_PARTITIONS;
use crate::{
    broker::{
        Broker,
        groups::limits,
        names::is_legal_topic,
        shares::{SHARE_SETTINGS, ShareSettings},
        topics::{DEFINITIONS, Edit, Settings, Topic, TopicError, ValueKind},
    },
    kafka::{Context, NODE_ID, codes::Failure, repeats::distinct},
};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

pub enum Resource<'a> {
    Group(&'a ShareSettings),
    Topic(&'a Topic),
    Broker,
    /// The settings shared by every broker of a cluster, of which Weir has none.
    AllBrokers,
}

/// Where a value comes from, by Kafka's numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Topic = 1,
    /// Given to the daemon at its start. Such a setting has no default behind it.
    Static = 4,
    Default = 5,
    Group = 8,
}

pub struct Entry {
    pub name: &'static str,
    pub kind: ValueKind,
    pub value: String,
    pub source: Source,
    /// The default's value, and the name that the broker has for it.
    pub default: (&'static str, String),
    /// The values that it takes, unless it is read-only.
    pub takes: Option<&'static str>,
}

pub fn resource<'a>(broker: &'a Broker, resource_type: i8, name: &str) -> Result<Resource<'a>, Failure> {
    match resource_type {
        TOPIC if !is_legal_topic(name) => Err(TopicError::IllegalName.into()),
        TOPIC => broker.topic_named(name).map(Resource::Topic).ok_or_else(Failure::unknown_topic),
        BROKER if name.is_empty() => Ok(Resource::AllBrokers),
        BROKER if name.parse() == Ok(*NODE_ID) => Ok(Resource::Broker),
        BROKER => Err(Failure::invalid(format!("the only broker is {}", *NODE_ID))),
        GROUP if name.is_empty() => Err(Failure::invalid("the group id is empty")),
        GROUP => Ok(Resource::Group(broker.share_settings(name))),
        _ => Err(Failure::invalid("only topics, groups and the broker have settings")),
    }
}

pub fn topic_entries(settings: &Settings) -> impl Iterator<Item = Entry> {
    DEFINITIONS.iter().map(|definition| {
        let own = settings.own().get(definition.name);
        Entry {
            name: definition.name,
            kind: definition.kind,
            value: own.map_or(definition.default, String::as_str).to_owned(),
            source: if own.is_some() { Source::Topic } else { Source::Default },
            default: (definition.broker_name, definition.default.to_owned()),
            takes: Some(definition.takes),
        }
    })
}

pub fn group_entries(settings: &ShareSettings) -> impl Iterator<Item = Entry> {
    SHARE_SETTINGS.iter().map(|setting| {
        let own = settings.own().get(setting.name);
        Entry {
            name: setting.name,
            kind: setting.kind,
            value: own.map_or(setting.default, String::as_str).to_owned(),
            source: if own.is_some() { Source::Group } else { Source::Default },
            default: (setting.name, setting.default.to_owned()),
            takes: Some(setting.takes),
        }
    })
}

pub fn broker_entries(context: &Context) -> Vec<Entry> {
    use ValueKind::{Boolean, Int, Text};
    let own = [
        ("advertised.listeners", Text, format!("PLAINTEXT://{}:{}", context.advertised.host, context.advertised.port)),
        ("auto.create.topics.enable", Boolean, true.to_string()),
        ("broker.id", Int, NODE_ID.to_string()),
        ("default.replication.factor", Int, 1.to_string()),
        ("delete.topic.enable", Boolean, true.to_string()),
        ("group.consumer.heartbeat.interval.ms", Int, limits::CONSUMER_HEARTBEAT_INTERVAL.as_millis().to_string()),
        ("group.consumer.max.size", Int, limits::MEMBERS_MAX.to_string()),
        ("group.consumer.session.timeout.ms", Int, limits::CONSUMER_SESSION_TIMEOUT.as_millis().to_string()),
        ("group.initial.rebalance.delay.ms", Int, 0.to_string()),
        ("group.max.session.timeout.ms", Int, limits::SESSION_TIMEOUTS.end().as_millis().to_string()),
        ("group.max.size", Int, limits::MEMBERS_MAX.to_string()),
        ("group.min.session.timeout.ms", Int, limits::SESSION_TIMEOUTS.start().as_millis().to_string()),
        ("log.cleaner.enable", Boolean, true.to_string()),
        ("log.dirs", Text, context.data_dir.to_string()),
        ("node.id", Int, NODE_ID.to_string()),
        ("num.partitions", Int, DEFAULT_PARTITIONS.to_string()),
        ("offset.metadata.max.bytes", Int, limits::OFFSET_METADATA_BYTES_MAX.to_string()),
        ("offsets.retention.minutes", Int, (limits::OFFSET_RETENTION.as_secs() / 60).to_string()),
    ];
    let defaults = Settings::default();
    let for_topics = topic_entries(&defaults).map(|entry| (entry.default.0, entry.kind, entry.value));
    let entries = own.into_iter().chain(for_topics).map(|(name, kind, value)| Entry {
        name,
        kind,
        default: (name, value.clone()),
        value,
        source: if matches!(name, "advertised.listeners" | "log.dirs") { Source::Static } else { Source::Default },
        takes: None,
    });
    entries.collect()
}

/// What a request does to one resource's settings.
pub struct Alteration<'a> {
    pub resource_type: i8,
    pub name: &'a str,
    /// Settings that no edit names go back to their defaults.
    pub replaces_all: bool,
    pub edits: Vec<(&'a str, Edit<'a>)>,
    pub is_trial: bool,
}

impl Alteration<'_> {
    pub fn make(self, broker: &mut Broker) -> Result<(), Failure> {
        if distinct(&self.edits, |(name, _)| name).count() < self.edits.len() {
            return Err(Failure::invalid("the request names a setting more than once"));
        }
        let topic = match resource(broker, self.resource_type, self.name)? {
            Resource::Topic(topic) => topic,
            Resource::Group(present) => {
                let settings =
                    if self.replaces_all { ShareSettings::defaults() } else { present }.edited(self.edits)?;
                return if self.is_trial { Ok(()) } else { Ok(broker.configure_share_group(self.name, settings)?) };
            }
            Resource::Broker | Resource::AllBrokers => {
                return Err(Failure::invalid("the broker's settings are read-only"));
            }
        };
        let base = if self.replaces_all { &Settings::default() } else { &topic.settings };
        let settings = base.edited(self.edits)?;
        broker.check_settings(self.name, &settings)?;
        if !self.is_trial {
            broker.configure_topic(topic.id, settings);
        }
        Ok(())
    }
}
