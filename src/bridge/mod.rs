//! Routes at work. `docs/routes.md` is their manual, and `broker::routes` keeps their cursors.
//!
//! Each destination has a task, in which a `feed` reads and filters. Records for Weir's own queues and topics go
//! `inward`. The rest go `outward`: a `schedule` forms the calls, a `destination` makes them, a `ledger` books them.

mod aws;
mod destination;
mod feed;
mod health;
mod inward;
mod ledger;
mod outward;
mod schedule;
mod supervisor;
#[cfg(test)]
mod tests;

pub use supervisor::Routes;
