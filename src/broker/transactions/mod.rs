//! Kafka's transactions. A coordinator keeps a row for each transactional id, and each partition a ledger.
//!
//! Markers, offsets and the coordinator's state share one journal, so a transaction ends in one commit. It is never
//! half ended, and Kafka's `Prepare` states and `CONCURRENT_TRANSACTIONS` have no counterpart.

mod coordinator;
mod error;
mod ledger;
mod limits;
mod offsets;
mod saved;

pub use coordinator::{Claim, Dialect};
pub use error::TransactionError;
pub use ledger::Aborted;
pub(super) use ledger::{LedgerChange, Ledgers};
pub use saved::{Incarnation, Phase, Transactor};
pub(super) use saved::{TransactionChange, Transactors};
