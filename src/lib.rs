//! Weir: one log behind Kafka, AMQP and SQS/SNS. `docs/architecture.md` is the map.

pub mod admin;
pub mod amqp;
pub mod auth;
pub mod bridge;
pub mod broker;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod kafka;
pub mod log;
pub mod metrics;
pub mod moment;
pub mod net;
pub mod record;
pub mod routing;

/// Settings for a property test that tries the same `cases` on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
