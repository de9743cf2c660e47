//! The bindings of one exchange, arranged for its kind of matching.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    HeadersRule, TopicTrie,
    hash::{self, HashRing},
    headers::MessageHeaders,
    remove_one,
};
use crate::record::{Record, table::Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
}

impl ExchangeKind {
    const ALL: [Self; 5] = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }

    pub fn reads_headers(self) -> bool {
        matches!(self, Self::Headers | Self::ConsistentHash)
    }

    /// Why an exchange with these arguments cannot work, if it cannot.
    pub fn check_arguments(self, arguments: Table<'_>) -> Result<(), String> {
        if self == Self::ConsistentHash { hash::hashed_header(arguments).map(drop) } else { Ok(()) }
    }

    /// Why a binding with these arguments cannot work, if it cannot.
    pub fn check_binding(self, key: &[u8], arguments: Table<'_>) -> Result<(), String> {
        match (self, arguments.get("x-match")) {
            (Self::Headers, Some(mode)) if HeadersRule::new(arguments).is_none() => {
                Err(format!("Invalid x-match field value {mode}; expected all, any, all-with-x, or any-with-x"))
            }
            (Self::ConsistentHash, _) if hash::weight(key).is_none() => {
                Err(format!("The binding key must be an integer greater than 0: {}", String::from_utf8_lossy(key)))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug)]
pub enum Bindings<T> {
    Direct(HashMap<Box<[u8]>, Vec<T>>),
    Fanout(Vec<T>),
    Topic(TopicTrie<T>),
    Headers(Vec<(HeadersRule, T)>),
    Hash(HashRing<T>),
}

impl<T: Copy + PartialEq + Into<u64>> Bindings<T> {
    /// `arguments` are the exchange's.
    pub fn new(kind: ExchangeKind, arguments: Table<'_>) -> Self {
        match kind {
            ExchangeKind::Direct => Self::Direct(HashMap::default()),
            ExchangeKind::Fanout => Self::Fanout(Vec::new()),
            ExchangeKind::Topic => Self::Topic(TopicTrie::default()),
            ExchangeKind::Headers => Self::Headers(Vec::new()),
            ExchangeKind::ConsistentHash => Self::Hash(HashRing::new(arguments)),
        }
    }

    pub fn insert(&mut self, key: &[u8], arguments: Table<'_>, target: T) {
        match self {
            Self::Direct(by_key) => by_key.entry(key.into()).or_default().push(target),
            Self::Fanout(targets) => targets.push(target),
            Self::Topic(trie) => trie.insert(key, target),
            Self::Hash(ring) => ring.insert(key, target),
            Self::Headers(rules) => rules.extend(HeadersRule::new(arguments).zip(Some(target))),
        }
    }

    pub fn remove(&mut self, key: &[u8], arguments: Table<'_>, target: T) {
        match self {
            Self::Direct(by_key) => {
                if let Some(targets) = by_key.get_mut(key) {
                    remove_one(targets, &target);
                    if targets.is_empty() {
                        by_key.remove(key);
                    }
                }
            }
            Self::Fanout(targets) => remove_one(targets, &target),
            Self::Topic(trie) => trie.remove(key, &target),
            Self::Hash(ring) => ring.remove(key, target),
            Self::Headers(rules) => {
                if let Some(rule) = HeadersRule::new(arguments) {
                    remove_one(rules, &(rule, target));
                }
            }
        }
    }

    /// Visits the target of each binding that takes `record` under any of `keys`. A target may come more than once.
    pub fn for_each_match(&self, keys: &[&[u8]], record: &Record<'_>, mut visit: impl FnMut(&T)) {
        match self {
            Self::Direct(by_key) => keys.iter().filter_map(|&key| by_key.get(key)).flatten().for_each(visit),
            Self::Fanout(targets) => targets.iter().for_each(visit),
            Self::Topic(trie) => keys.iter().for_each(|key| trie.for_each_match(key, &mut visit)),
            Self::Hash(ring) => ring.choose(keys[0], record).into_iter().for_each(visit),
            Self::Headers(rules) => {
                let headers = MessageHeaders::of(record);
                rules.iter().filter(|(rule, _)| rule.matches(&headers)).for_each(|(_, target)| visit(target));
            }
        }
    }
}
