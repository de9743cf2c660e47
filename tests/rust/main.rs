//! Rust's AMQP clients, on their default settings, against the built daemon.

mod daemon;
mod with_amqprs;
mod with_lapin;

/// An empty body, small ones, and one that spans frames.
fn bodies() -> Vec<Vec<u8>> {
    (0..50).chain([500_000]).map(|size| vec![size as u8; size]).collect()
}
