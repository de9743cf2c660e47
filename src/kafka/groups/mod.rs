//! The requests about consumer groups and their offsets.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod sync_group;

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::Context;
use crate::broker::{
    Broker,
    groups::{GroupError, Identity, Reply, consumer::Partitions},
};

pub(super) fn identity<'a>(member_id: &'a StrBytes, instance_id: &'a Option<StrBytes>) -> Identity<'a> {
    Identity { member_id, instance_id: instance_id.as_deref() }
}

/// As Java prints an address.
pub(super) fn client_host(context: &Context) -> String {
    format!("/{}", context.peer.ip())
}

fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|&(topic, index)| topics.entry(topic).or_default().push(index));
    topics.into_iter()
}

/// Asks something that a group may answer only when other members have spoken, and waits until the answer is durable.
async fn await_answer<T>(context: &Context, ask: impl FnOnce(&mut Broker, Reply<T>)) -> Result<T, GroupError> {
    let (reply, answer) = oneshot::channel();
    ask(&mut context.shard.lock(), reply);
    let Some(Ok(answer)) = context.draining.run_until_cancelled(answer).await else { return Err(GroupError::Stopping) };
    context.shard.call(|_| answer).await
}
