//! Which topics a group's members read: the one reason for the broker to look inside their metadata.

use std::collections::HashSet;

use bytes::Buf;

use super::{ClassicGroup, GroupState};

pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

#[derive(Debug, PartialEq)]
pub enum Subscriptions<'a> {
    Topics(HashSet<&'a str>),
    /// The members are consumers, but their metadata cannot be read.
    Unreadable,
    /// The members speak a protocol of their own, as Kafka Connect's workers do.
    NotConsumers,
}

impl Subscriptions<'_> {
    pub fn may_include(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Unreadable | Self::NotConsumers => true,
        }
    }
}

impl ClassicGroup {
    pub fn subscriptions(&self) -> Subscriptions<'_> {
        if self.state != GroupState::Empty && self.generation.protocol_type != CONSUMER_PROTOCOL_TYPE {
            return Subscriptions::NotConsumers;
        }
        let mut all = HashSet::new();
        for member in self.members.values() {
            match member.profile.metadata(&self.generation.protocol).and_then(|metadata| topics(metadata)) {
                Some(topics) => all.extend(topics),
                None => return Subscriptions::Unreadable,
            }
        }
        Subscriptions::Topics(all)
    }
}

/// Every version of a consumer's subscription starts with the version and the list of topics.
fn topics(mut metadata: &[u8]) -> Option<Vec<&str>> {
    let _version = metadata.try_get_i16().ok()?;
    let count = metadata.try_get_u32().ok()?;
    let topic = |_| {
        let length = usize::from(metadata.try_get_u16().ok()?);
        str::from_utf8(metadata.split_off(..length)?).ok()
    };
    (0..count).map(topic).collect()
}
