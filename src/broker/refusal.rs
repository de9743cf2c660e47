//! Why the broker turned down something asked of an exchange or a queue.

use std::fmt::Display;

/// The texts follow RabbitMQ's, because frameworks match on them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// It is exclusive to another connection.
    #[error("{0}")]
    Locked(String),
    #[error("{0}")]
    Precondition(String),
    /// A stream cannot do it.
    #[error("{0}")]
    Unsupported(String),
}

impl Refusal {
    /// Refuses to declare `subject` again with another value for `setting`.
    pub(super) fn unless_same<T: PartialEq + Display>(
        subject: &impl Display,
        setting: &str,
        received: T,
        current: T,
    ) -> Result<(), Self> {
        if received == current {
            return Ok(());
        }
        Err(Self::inequivalent(subject, setting, &format!("'{received}'"), &format!("'{current}'")))
    }

    pub(super) fn inequivalent(subject: &impl Display, setting: &str, received: &str, current: &str) -> Self {
        Self::Precondition(format!(
            "inequivalent arg '{setting}' for {subject}: received {received} but current is {current}"
        ))
    }
}
