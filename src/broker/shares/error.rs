/// Why a share group refused a request. Each has its own Kafka error code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShareError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the group id is empty or too long")]
    InvalidGroupId,
    #[error("{0}")]
    Setting(String),
    #[error("there is no share group with this id")]
    NotFound,
    #[error("the group still has members")]
    NotEmpty,
    #[error("there is no room for more share groups, members or partitions")]
    Full,
    #[error("the group does not know this member")]
    UnknownMember,
    #[error("the member's epoch is not the one that the group gave it")]
    FencedEpoch,
    #[error("the member has no share session")]
    NoSession,
    #[error("the share session expects another epoch")]
    SessionEpoch,
    #[error("there is no room for more share sessions")]
    SessionsFull,
    #[error("the member does not hold the records: their lock may have timed out")]
    NotHeld,
    #[error("the partition does not exist")]
    UnknownPartition,
    #[error("the partition cannot be read")]
    Storage,
}
