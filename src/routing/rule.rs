//! A route's `when`: which records it takes.

use std::fmt;

use serde_json::Value as Json;

use super::{
    TopicTrie,
    policy::{FilterError, Policy, Scope, Value},
};
use crate::record::Record;

/// Every part that is given must match. The default has none, and takes every record.
#[derive(Default)]
pub struct Rule {
    source: Json,
    routing_keys: Option<TopicTrie<()>>,
    headers: Option<Policy>,
    body: Option<Policy>,
}

impl Rule {
    pub fn compile(source: Json) -> Result<Self, FilterError> {
        let parts = source
            .as_object()
            .ok_or_else(|| FilterError::new("expected a mapping with any of routing_key, headers and body"))?;
        let mut rule = Self::default();
        for (key, part) in parts {
            rule.compile_part(key, part).map_err(|error| error.under(key))?;
        }
        Ok(Self { source, ..rule })
    }

    fn compile_part(&mut self, key: &str, part: &Json) -> Result<(), FilterError> {
        match key {
            "routing_key" => self.routing_keys = Some(compile_patterns(part)?),
            "headers" => self.headers = Some(Policy::compile(part, Scope::Attributes)?),
            "body" => self.body = Some(Policy::compile(part, Scope::Body)?),
            _ => return Err(FilterError::new("unknown key: expected one of routing_key, headers, body")),
        }
        Ok(())
    }

    /// The cheapest part goes first, so a body is parsed only when all else has matched.
    pub fn matches(&self, record: &Record<'_>) -> bool {
        let headers = || record.headers.iter().map(|(name, value)| (name, Value::from_header(value)));
        self.routing_keys.as_ref().is_none_or(|patterns| any_matches(patterns, record.routing_key()))
            && self.headers.as_ref().is_none_or(|policy| policy.matches_attributes(&headers))
            && self.body.as_ref().is_none_or(|policy| policy.matches_body(record.value.unwrap_or_default()))
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Rule({})", self.source)
    }
}

fn compile_patterns(source: &Json) -> Result<TopicTrie<()>, FilterError> {
    let patterns =
        source.as_array().filter(|list| !list.is_empty()).map_or(std::slice::from_ref(source), Vec::as_slice);
    let mut trie = TopicTrie::default();
    for pattern in patterns {
        let pattern = pattern.as_str().ok_or_else(|| {
            FilterError::new(format!("expected a pattern in quotes, as \"order.*\", or a list of them, not {pattern}"))
        })?;
        trie.insert(pattern.as_bytes(), ());
    }
    Ok(trie)
}

fn any_matches(patterns: &TopicTrie<()>, routing_key: &[u8]) -> bool {
    let mut matched = false;
    patterns.for_each_match(routing_key, |()| matched = true);
    matched
}
