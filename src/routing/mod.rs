//! Who gets a message: the matching behind exchanges and routes.

mod bindings;
mod hash;
mod headers;
pub mod policy;
mod rule;
mod topic;

pub use bindings::{Bindings, ExchangeKind};
use headers::HeadersRule;
pub use rule::Rule;
pub use topic::TopicTrie;

fn remove_one<T: PartialEq>(values: &mut Vec<T>, value: &T) {
    if let Some(place) = values.iter().position(|found| found == value) {
        values.remove(place);
    }
}
