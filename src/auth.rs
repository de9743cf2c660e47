//! Who may log in. There is one user, as in a new RabbitMQ.

use std::sync::Arc;

/// The user's name, if the password is theirs.
pub fn log_in(user: &[u8], password: &[u8]) -> Option<Arc<str>> {
    (user == b"guest" && password == b"guest").then(|| "guest".into())
}
