//! Routes: records leave the log for other places.

pub mod aws;
pub mod destination;
pub mod schedule;
