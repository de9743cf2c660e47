//! What is wrong with a file, and where.

use std::{fmt, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {reason}", file.display())]
    Unreadable { file: PathBuf, reason: std::io::Error },
    #[error("{}:{fault}", file.display())]
    Invalid { file: PathBuf, fault: Fault },
}

/// A mistake in the text.
#[derive(Debug)]
pub struct Fault {
    pub line: u64,
    /// As `routes.orders.to[0].sqs`. Empty for a fault in the YAML itself.
    pub key: String,
    /// The cause and the way out.
    pub problem: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => write!(formatter, "{}: {}", self.line, self.problem),
            key => write!(formatter, "{}: {key}: {}", self.line, self.problem),
        }
    }
}
