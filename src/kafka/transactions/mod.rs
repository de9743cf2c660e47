//! The requests about producers and their transactions.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_producers;
pub mod describe_transactions;
pub mod end_txn;
pub mod init_producer_id;
pub mod list_transactions;
pub mod txn_offset_commit;

use kafka_protocol::{ResponseError, messages::ProducerId};

use crate::{
    broker::transactions::{Claim, Dialect, Incarnation, Phase, TransactionError},
    record::Verdict,
};

/// The versions of a request with which each change to the protocol came.
pub struct Since {
    pub producer_fenced: i16,
    pub transaction_abortable: i16,
    pub implicit: i16,
}

const NEVER: i16 = i16::MAX;

pub const PRODUCE: Since = Since { producer_fenced: NEVER, transaction_abortable: 11, implicit: 12 };
const INIT_PRODUCER_ID: Since = Since { producer_fenced: 4, transaction_abortable: 5, implicit: NEVER };
const ADD_TO_TXN: Since = Since { producer_fenced: 2, transaction_abortable: 4, implicit: NEVER };
const TXN_OFFSET_COMMIT: Since = Since { producer_fenced: NEVER, transaction_abortable: 4, implicit: 5 };
const END_TXN: Since = Since { producer_fenced: 2, transaction_abortable: 4, implicit: 5 };

impl Since {
    pub fn dialect(&self, version: i16) -> Dialect {
        if version >= self.implicit { Dialect::Implicit } else { Dialect::Explicit }
    }

    pub fn error(&self, version: i16, error: TransactionError) -> ResponseError {
        match error {
            TransactionError::InvalidId => ResponseError::InvalidRequest,
            TransactionError::InvalidTimeout => ResponseError::InvalidTransactionTimeout,
            TransactionError::UnknownProducer => ResponseError::InvalidProducerIdMapping,
            TransactionError::Fenced if version >= self.producer_fenced => ResponseError::ProducerFenced,
            TransactionError::Fenced => ResponseError::InvalidProducerEpoch,
            TransactionError::NotAdded if version >= self.transaction_abortable => ResponseError::TransactionAbortable,
            TransactionError::NotAdded | TransactionError::NotOpen => ResponseError::InvalidTxnState,
            TransactionError::Full => ResponseError::CoordinatorNotAvailable,
        }
    }

    fn code<T>(&self, version: i16, outcome: &Result<T, TransactionError>) -> i16 {
        outcome.as_ref().err().map_or(0, |&error| self.error(version, error).code())
    }
}

const NOBODY: Incarnation = Incarnation { producer: -1, epoch: -1 };

fn claim(id: &str, ProducerId(producer): ProducerId, epoch: i16) -> Claim<'_> {
    Claim { id, incarnation: Incarnation { producer, epoch } }
}

fn state_name(phase: &Phase) -> &'static str {
    match phase {
        Phase::Fresh => "Empty",
        Phase::Open(_) => "Ongoing",
        Phase::Ended(Verdict::Commit) => "CompleteCommit",
        Phase::Ended(Verdict::Abort) => "CompleteAbort",
    }
}
