//! Requests that name the same thing more than once.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

use super::codes::Failure;

/// Each item once. A reader that answered every repeat would let a small request ask for a huge response.
pub fn distinct<'a, T, K: Hash + Eq>(items: &'a [T], key: impl Fn(&'a T) -> K) -> impl Iterator<Item = &'a T> {
    let mut seen = HashSet::new();
    items.iter().filter(move |&item| seen.insert(key(item)))
}

/// Each item once, and a refusal for one that is repeated: nothing says which of two orders should win.
pub fn unambiguous<'a, T, K: Hash + Eq>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (&'a T, Result<(), Failure>)> {
    let mut counts = HashMap::<K, usize>::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    items.iter().filter_map(move |item| match counts.remove(&key(item))? {
        1 => Some((item, Ok(()))),
        _ => Some((item, Err(Failure::invalid("the request names this more than once")))),
    })
}
