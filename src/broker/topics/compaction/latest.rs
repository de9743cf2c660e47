//! The offset of each key's latest record, in bounded memory.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;

use crate::record::Offset;

/// As many as a table of 25 MiB holds. A partition with more new keys takes more passes.
const KEYS_MAX: usize = if cfg!(test) { 7 } else { 7 << 17 };

/// Keys are known by 128 bits of SipHash. Its seeds are secret, so no producer can make two keys collide.
#[derive(Default)]
pub struct Latest {
    seeds: [RandomState; 2],
    offsets: HashMap<[u64; 2], Offset>,
}

impl Latest {
    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.seeds.each_ref().map(|seed| seed.hash_one(key))
    }

    /// Returns whether there was room.
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.digest(key);
        if let Some(latest) = self.offsets.get_mut(&digest) {
            *latest = offset;
        } else if self.offsets.len() < KEYS_MAX {
            self.offsets.insert(digest, offset);
        } else {
            return false;
        }
        true
    }

    pub fn of(&self, key: &[u8]) -> Option<Offset> {
        self.offsets.get(&self.digest(key)).copied()
    }
}
