//! What members ask of a classic group, and what they are told.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::broker::groups::GroupError;

/// Where the answer to a request that may have to wait is sent.
pub type Reply<T> = oneshot::Sender<Result<T, GroupError>>;

/// A caller that has hung up keeps its place in the group, so an answer that nobody hears is no error.
pub fn answer<T>(reply: Reply<T>, outcome: Result<T, GroupError>) {
    let _ = reply.send(outcome);
}

/// Who a request says it is from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity<'a> {
    /// Empty for a caller that is not a member.
    pub member_id: &'a str,
    /// The lasting name of a static member.
    pub instance_id: Option<&'a str>,
}

/// One way of sharing out work that a member can follow. Only members read the metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }
}

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty on a first join.
    pub member_id: String,
    /// Makes the id unique, if this join is given one.
    pub nonce: Uuid,
    pub protocol_type: String,
    pub profile: Profile,
    /// The client understands [`GroupError::MemberIdRequired`], so a first join that it repeats leaves no ghost.
    pub takes_id_first: bool,
    /// The client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Joined {
    pub member_id: String,
    pub generation: Generation,
    /// Every member, if this one leads; otherwise none.
    pub members: Vec<MemberSummary>,
    /// The leader is a static member that came back to a stable group, whose assignment stands.
    pub skip_assignment: bool,
}

/// What a round of joins settled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    /// Empty until the group has had a member.
    pub protocol_type: String,
    /// Empty, as the leader is, in a generation without members.
    pub protocol: String,
    pub leader: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberSummary {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Debug)]
pub struct Sync<'a> {
    pub identity: Identity<'a>,
    pub generation: i32,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader's count.
    pub assignments: HashMap<&'a str, Bytes>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    /// Under the consumer protocol: the targets are out of date.
    Assigning,
    /// Under the consumer protocol: some member has yet to reach its target.
    Reconciling,
    Stable,
}

/// A group as an operator sees it. The protocol, metadata and assignments are empty unless it is stable.
#[derive(Debug)]
pub struct Description {
    pub state: GroupState,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<MemberSummary>,
}
