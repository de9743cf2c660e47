//! Kafka's transactions.

mod ledger;

pub use ledger::Aborted;
pub(super) use ledger::{LedgerChange, Ledgers};
