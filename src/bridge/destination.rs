//! What the delivery loop asks of a place outside Weir: measure, send, and say whose fault a failure was.

use std::sync::Arc;

use uuid::Uuid;

use crate::{log::PartitionId, record::OwnedRecord};

pub const SOURCE_HEADER: &str = "weir-source";

pub trait Destination: Send + Sync + 'static {
    const CAPACITY: Capacity;

    fn measure(&self, parcel: &Parcel) -> Load;

    /// Makes one attempt. The loop times it out and repeats it.
    fn send(&self, parcels: &[&Parcel]) -> impl Future<Output = Outcome> + Send;
}

/// What one call may carry.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub entries: usize,
    pub bytes: usize,
}

/// What one record asks of a call.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// As the destination counts them.
    pub bytes: usize,
    /// Records of one group must arrive in order.
    pub group: Option<u64>,
}

/// A verdict for each entry, in the order sent, or one for the whole call.
pub type Outcome = Result<Vec<Result<(), Failure>>, Failure>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The fault of the destination or of the way there, or nobody knows. It is waited out.
    #[error("{0}")]
    TryAgain(String),
    /// The fault of the record, or of some record in the call.
    #[error("{0}")]
    Never(String),
}

/// A record on its way out.
#[derive(Debug)]
pub struct Parcel {
    pub origin: Arc<Origin>,
    pub record: OwnedRecord,
}

/// The partition that a record was read from.
#[derive(Debug)]
pub struct Origin {
    pub partition: PartitionId,
    pub topic: Arc<str>,
    /// Tells the topic from an earlier one of the same name.
    pub topic_uuid: Uuid,
    /// The partition's number in its topic.
    pub index: u32,
}

impl Parcel {
    /// The value of `weir-source`.
    pub fn source(&self) -> String {
        format!("{}/{}/{}", self.origin.topic, self.origin.index, self.record.view().offset)
    }
}
