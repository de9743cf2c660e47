use super::limits::TIMEOUTS_MILLIS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    #[error("the transactional id is empty or too long")]
    InvalidId,
    #[error("a transaction's timeout is from 1 to {} ms", TIMEOUTS_MILLIS.end())]
    InvalidTimeout,
    #[error("the transactional id is unknown, or belongs to another producer id")]
    UnknownProducer,
    #[error("the transaction timed out, or a newer producer has taken the transactional id")]
    Fenced,
    #[error("the partition or group was not added to the transaction")]
    NotAdded,
    #[error("no transaction is open, and the last did not end that way")]
    NotOpen,
    #[error("there is no room for more open or aborted transactions")]
    Full,
}
