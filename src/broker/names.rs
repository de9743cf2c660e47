//! The names of exchanges and queues, and the one rule that gives each its topic.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::TOPIC_NAME_BYTES_MAX;
pub use crate::config::is_legal_topic;

pub const DEFAULT_VHOST: &str = "/";
/// Begins the name of a queue whose client left the naming to the broker.
pub const GENERATED_QUEUE_PREFIX: &str = "amq.gen-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Noun {
    Exchange,
    Queue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub noun: Noun,
    pub vhost: Arc<str>,
    pub name: Arc<str>,
}

impl fmt::Display for Noun {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Exchange => "exchange",
            Self::Queue => "queue",
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} '{}' in vhost '{}'", self.noun, self.name, self.vhost)
    }
}

impl Name {
    pub fn exchange(vhost: &str, name: &str) -> Self {
        Self { noun: Noun::Exchange, vhost: vhost.into(), name: name.into() }
    }

    pub fn queue(vhost: &str, name: &str) -> Self {
        Self { noun: Noun::Queue, vhost: vhost.into(), name: name.into() }
    }

    /// `X` for an exchange and `queue.Q` for a queue, where that is legal and free of doubt. Otherwise
    /// `vhost.V.exchange.X` or `vhost.V.queue.Q`, with each forbidden byte as `_` and two hex digits.
    pub fn topic(&self) -> String {
        let Self { noun, vhost, name } = self;
        let looks_mapped = name.starts_with("vhost.") && (name.contains(".exchange.") || name.contains(".queue."));
        let plain = match noun {
            Noun::Queue => Some(format!("queue.{name}")),
            Noun::Exchange => (!name.starts_with("queue.") && !looks_mapped).then(|| name.to_string()),
        };
        plain.filter(|plain| &**vhost == DEFAULT_VHOST && is_legal_topic(plain)).unwrap_or_else(|| {
            let mapped = format!("vhost.{}.{noun}.{}", escape(vhost, b"-"), escape(name, b".-"));
            if mapped.len() <= TOPIC_NAME_BYTES_MAX {
                return mapped;
            }
            // No escape reads `_h`, so a shortened name is never also a whole one.
            let digest = u128::from_be_bytes(*Sha256::digest(&mapped).first_chunk().expect("SHA-256 has 32 bytes"));
            let suffix = format!(".{noun}._h{digest:032x}");
            mapped[..TOPIC_NAME_BYTES_MAX - suffix.len()].to_owned() + &suffix
        })
    }
}

fn escape(text: &str, kept: &[u8]) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() || kept.contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02X}"),
    };
    text.bytes().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn topic_names_are_readable() {
        assert_eq!(Name::exchange("/", "order_events").topic(), "order_events");
        assert_eq!(Name::queue("/", "email").topic(), "queue.email");
        assert_eq!(Name::exchange("/", "queue.email").topic(), "vhost._2F.exchange.queue.email");
        assert_eq!(Name::queue("shop", "celery@host").topic(), "vhost.shop.queue.celery_40host");
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_name_can_take_anothers_topic(vhost in "/|[a._/]{1,3}|v{255}", name in "[a._:é]{1,4}|[a:]{240,255}", queue: bool) {
            let first = if queue { Name::queue(&vhost, &name) } else { Name::exchange(&vhost, &name) };
            let topic = first.topic();
            prop_assert!(is_legal_topic(&topic));
            for rival in [Name::exchange("/", &topic), Name::queue("/", &topic), Name::queue(&vhost, &format!("{name}a"))] {
                prop_assert!(rival == first || rival.topic() != topic);
            }
        }
    }
}
