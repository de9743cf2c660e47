/// Why a group refused a request. Clients choose their next step by it, so each has its own Kafka error code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("the group id is empty or too long")]
    InvalidGroupId,
    #[error("the group does not exist")]
    NotFound,
    #[error("the group still has members")]
    NotEmpty,
    #[error("the session timeout is outside the allowed range")]
    InvalidSessionTimeout,
    #[error("an instance id, protocol type or protocol name is too long")]
    NameTooLong,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("join again as {0}")]
    MemberIdRequired(String),
    #[error("the group does not know this member")]
    UnknownMember,
    #[error("a newer member has taken over this instance id")]
    FencedInstance,
    #[error("another member still has this instance id")]
    UnreleasedInstance,
    #[error("the member's epoch is over: it must give up its partitions and join again")]
    FencedEpoch,
    #[error("the member is in another epoch")]
    StaleEpoch,
    #[error("this version of the request cannot carry a member's epoch")]
    EpochRequired,
    #[error("the id belongs to a group of another protocol, whose members must all leave first")]
    OtherProtocol,
    #[error("the subscription's regular expression is not valid: {0}")]
    InvalidPattern(String),
    #[error("the group is in another generation")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    RebalanceInProgress,
    #[error("there is no room for more members, subscriptions or assignments")]
    Full,
    #[error("the offset's metadata is too long")]
    MetadataTooLarge,
    #[error("there is no room for more committed offsets")]
    OffsetsFull,
    #[error("the group is subscribed to the topic")]
    SubscribedToTopic,
    #[error("the broker is stopping")]
    Stopping,
}
