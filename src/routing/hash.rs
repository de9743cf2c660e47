//! The bindings of a consistent-hash exchange: each message goes to one target, chosen by rendezvous hashing.
//!
//! Every target scores the message, and the best wins. The choice depends on no order of binding, and a target that
//! comes or goes takes or gives up only its own share.

use crate::record::{
    Record, murmur2,
    table::{Table, Value},
};

const PROPERTIES: [(&str, &str); 3] =
    [("correlation_id", "correlation-id"), ("message_id", "message-id"), ("timestamp", "timestamp")];

#[derive(Debug)]
pub struct HashRing<T> {
    /// The record header that is hashed in place of the routing key.
    header: Option<Vec<u8>>,
    targets: Vec<(u32, T)>,
}

/// A binding's key is its weight.
pub(super) fn weight(key: &[u8]) -> Option<u32> {
    str::from_utf8(key).ok()?.parse().ok().filter(|&weight| weight > 0)
}

/// The header that an exchange's arguments ask to hash, or why they make no sense.
pub(super) fn hashed_header(arguments: Table<'_>) -> Result<Option<Vec<u8>>, String> {
    match (arguments.get("hash-header"), arguments.get("hash-property")) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err("hash-header and hash-property are mutually exclusive".into()),
        (Some(Value::Text(name)), None) => Ok(Some(name.into())),
        (Some(_), None) => Err("hash-header must be a string".into()),
        (None, Some(property)) => match PROPERTIES.iter().find(|(name, _)| property == Value::from(*name)) {
            Some((_, header)) => Ok(Some(header.as_bytes().into())),
            None => Err(format!("Unsupported property: {property}")),
        },
    }
}

/// SplitMix64's finalizer.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl<T: Copy + PartialEq + Into<u64>> HashRing<T> {
    pub(super) fn new(arguments: Table<'_>) -> Self {
        Self { header: hashed_header(arguments).unwrap_or_default(), targets: Vec::new() }
    }

    pub(super) fn insert(&mut self, key: &[u8], target: T) {
        self.targets.extend(weight(key).zip(Some(target)));
    }

    pub(super) fn remove(&mut self, key: &[u8], target: T) {
        super::remove_one(&mut self.targets, &(weight(key).unwrap_or(0), target));
    }

    pub(super) fn choose(&self, key: &[u8], record: &Record<'_>) -> Option<&T> {
        let hashed = self.header.as_ref().map_or(key, |name| record.header(name).unwrap_or_default());
        let hash = u64::from(murmur2(hashed));
        let score = |&(weight, target): &(u32, T)| {
            let uniform = ((mix(mix(target.into()) ^ hash) >> 11) + 1) as f64 / (1u64 << 53) as f64;
            uniform.ln() / f64::from(weight)
        };
        let scored = self.targets.iter().map(|entry| (score(entry), &entry.1));
        scored.max_by(|left, right| left.0.total_cmp(&right.0)).map(|(_, target)| target)
    }
}

#[test]
fn shares_follow_the_weights_and_a_new_target_takes_only_its_own() {
    let record = Record::default();
    let deal = |ring: &HashRing<u64>| -> Vec<u64> {
        (0..8000).map(|key| *ring.choose(key.to_string().as_bytes(), &record).unwrap()).collect()
    };
    let mut ring = HashRing::new(Table::default());
    ring.insert(b"1", 1);
    ring.insert(b"3", 2);
    let before = deal(&ring);
    assert!((1800..2200).contains(&before.iter().filter(|&&target| target == 1).count()));
    ring.insert(b"4", 3);
    let moved: Vec<_> = deal(&ring).into_iter().zip(before).filter(|(now, before)| now != before).collect();
    assert!((3700..4300).contains(&moved.len()) && moved.iter().all(|&(now, _)| now == 3));
}
