//! Kafka's error code for each way in which the broker refuses a group or an administrator.

use kafka_protocol::{ResponseError, protocol::StrBytes};

use crate::broker::{
    groups::{GroupError, Outcomes},
    topics::TopicError,
};

/// An error, or an outcome that may be one.
pub trait Coded {
    fn code(&self) -> i16;
}

impl<T, E: Coded> Coded for Result<T, E> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, E::code)
    }
}

impl Coded for ResponseError {
    fn code(&self) -> i16 {
        ResponseError::code(self)
    }
}

impl Coded for GroupError {
    fn code(&self) -> i16 {
        match self {
            Self::InvalidGroupId => ResponseError::InvalidGroupId,
            Self::NotFound | Self::OtherProtocol => ResponseError::GroupIdNotFound,
            Self::NotEmpty => ResponseError::NonEmptyGroup,
            Self::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
            Self::NameTooLong => ResponseError::InvalidRequest,
            Self::InconsistentProtocol => ResponseError::InconsistentGroupProtocol,
            Self::MemberIdRequired(_) => ResponseError::MemberIdRequired,
            Self::UnknownMember => ResponseError::UnknownMemberId,
            Self::FencedInstance => ResponseError::FencedInstanceId,
            Self::UnreleasedInstance => ResponseError::UnreleasedInstanceId,
            Self::FencedEpoch => ResponseError::FencedMemberEpoch,
            Self::StaleEpoch => ResponseError::StaleMemberEpoch,
            Self::EpochRequired => ResponseError::UnsupportedVersion,
            Self::InvalidPattern(_) => ResponseError::InvalidRegularExpression,
            Self::IllegalGeneration => ResponseError::IllegalGeneration,
            Self::RebalanceInProgress => ResponseError::RebalanceInProgress,
            Self::Full => ResponseError::GroupMaxSizeReached,
            Self::MetadataTooLarge => ResponseError::OffsetMetadataTooLarge,
            Self::OffsetsFull => ResponseError::InvalidCommitOffsetSize,
            Self::SubscribedToTopic => ResponseError::GroupSubscribedToTopic,
            Self::Stopping => ResponseError::CoordinatorNotAvailable,
        }
        .code()
    }
}

impl Coded for TopicError {
    fn code(&self) -> i16 {
        Failure::from(self.clone()).code()
    }
}

/// A refusal with its reason in words, for the responses that have a place for one.
#[derive(Clone, Debug)]
pub struct Failure {
    error: ResponseError,
    reason: StrBytes,
}

impl Failure {
    pub fn new(error: ResponseError, reason: impl Into<StrBytes>) -> Self {
        Self { error, reason: reason.into() }
    }

    pub fn invalid(reason: impl Into<StrBytes>) -> Self {
        Self::new(ResponseError::InvalidRequest, reason)
    }

    pub fn unknown_topic() -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, "the topic does not exist")
    }
}

impl Coded for Failure {
    fn code(&self) -> i16 {
        self.error.code()
    }
}

impl From<TopicError> for Failure {
    fn from(error: TopicError) -> Self {
        let code = match error {
            TopicError::IllegalName => ResponseError::InvalidTopicException,
            TopicError::Exists => ResponseError::TopicAlreadyExists,
            TopicError::Partitions(_) => ResponseError::InvalidPartitions,
            TopicError::Setting(_) => ResponseError::InvalidConfig,
            TopicError::OnlyCompacted => ResponseError::PolicyViolation,
            TopicError::OffsetOutOfRange => ResponseError::OffsetOutOfRange,
        };
        Self::new(code, error.to_string())
    }
}

impl From<GroupError> for Failure {
    fn from(error: GroupError) -> Self {
        Self::new(ResponseError::try_from_code(error.code()).expect("an error's code is not 0"), error.to_string())
    }
}

/// The error message that goes with an outcome.
pub fn reason<T>(outcome: &Result<T, Failure>) -> Option<StrBytes> {
    outcome.as_ref().err().map(|failure| failure.reason.clone())
}

/// Spreads the broker's outcomes over a request's items, of which it was shown only those that were `found`.
pub fn item_codes<T>(found: &[Result<T, ResponseError>], outcomes: Outcomes) -> Vec<i16> {
    let mut outcomes = outcomes.map(Vec::into_iter);
    let code = |item: &Result<T, ResponseError>| match (item, &mut outcomes) {
        (Err(missing), _) => missing.code(),
        (Ok(_), Err(refusal)) => refusal.code(),
        (Ok(_), Ok(outcomes)) => outcomes.next().expect("an outcome for each item").code(),
    };
    found.iter().map(code).collect()
}
