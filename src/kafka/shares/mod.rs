//! The requests about share groups.

mod acknowledgements;
pub mod alter_share_group_offsets;
pub mod delete_share_group_offsets;
pub mod describe_share_group_offsets;
pub mod share_acknowledge;
pub mod share_fetch;
pub mod share_group_describe;
pub mod share_group_heartbeat;

use kafka_protocol::{
    ResponseError,
    messages::{GroupId, list_groups_response::ListedGroup},
    protocol::StrBytes,
};
use uuid::Uuid;

use super::{codes::Failure, partition_in, wire::TopicKey};
use crate::{
    broker::{
        Broker,
        shares::{ShareError, Sharer, Step},
    },
    log::PartitionId,
};

const GROUP_TYPE: &str = "share";

/// A partition as clients name it.
type Address = (Uuid, i32);

impl From<ShareError> for Failure {
    fn from(error: ShareError) -> Self {
        let code = match error {
            ShareError::Invalid(_) => ResponseError::InvalidRequest,
            ShareError::InvalidGroupId => ResponseError::InvalidGroupId,
            ShareError::Setting(_) => ResponseError::InvalidConfig,
            ShareError::NotFound => ResponseError::GroupIdNotFound,
            ShareError::NotEmpty => ResponseError::NonEmptyGroup,
            ShareError::Full => ResponseError::GroupMaxSizeReached,
            ShareError::UnknownMember => ResponseError::UnknownMemberId,
            ShareError::FencedEpoch => ResponseError::FencedMemberEpoch,
            ShareError::NoSession => ResponseError::ShareSessionNotFound,
            ShareError::SessionEpoch => ResponseError::InvalidShareSessionEpoch,
            ShareError::SessionsFull => ResponseError::ShareSessionLimitReached,
            ShareError::NotHeld => ResponseError::InvalidRecordState,
            ShareError::UnknownPartition => ResponseError::UnknownTopicOrPartition,
            ShareError::Storage => ResponseError::KafkaStorageError,
        };
        Self::new(code, error.to_string())
    }
}

/// The share groups' part of ListGroups.
pub fn listed(broker: &Broker) -> impl Iterator<Item = ListedGroup> {
    broker.share_groups().map(|id| {
        ListedGroup::default()
            .with_group_id(GroupId(id.to_owned().into()))
            .with_protocol_type(GROUP_TYPE.into())
            .with_group_state(state_of(broker, id).into())
            .with_group_type(GROUP_TYPE.into())
    })
}

/// Nobody waits for an assignment, so a share group never rebalances.
fn state_of(broker: &Broker, id: &str) -> &'static str {
    if broker.share_members(id).next().is_some() { "Stable" } else { "Empty" }
}

fn sharer(group: Option<&GroupId>, member: Option<&StrBytes>) -> Sharer {
    Sharer { group: group.map_or("", |id| id).into(), member: member.map_or("", |id| id).into() }
}

fn step(session_epoch: i32) -> Step {
    match session_epoch {
        0 => Step::First,
        -1 => Step::Last,
        epoch => Step::Next(epoch),
    }
}

fn find(broker: &Broker, topic: TopicKey<'_>, index: i32) -> Result<PartitionId, Failure> {
    partition_in(topic.find(broker), index).map_err(|code| Failure::new(code, "the topic or partition does not exist"))
}

fn lock_millis(broker: &Broker, who: &Sharer) -> i32 {
    broker.share_settings(&who.group).terms.lock_duration.as_millis() as i32
}

/// Gathers answers under their topics. Those for one topic must be neighbours.
fn by_topic<K: PartialEq, T>(answers: impl IntoIterator<Item = (K, T)>) -> impl Iterator<Item = (K, Vec<T>)> {
    let mut topics = Vec::<(K, Vec<T>)>::new();
    for (topic, answer) in answers {
        match topics.last_mut().filter(|(last, _)| *last == topic) {
            Some((_, answers)) => answers.push(answer),
            None => topics.push((topic, vec![answer])),
        }
    }
    topics.into_iter()
}
