//! A map that remembers which rows changed, so that a checkpoint writes only those.

use std::{borrow::Borrow, hash::Hash};

use foldhash::HashMap;
use serde::{Serialize, de::DeserializeOwned};

use super::{Image, Result};

#[derive(Debug)]
pub struct Tracked<K, V> {
    rows: HashMap<K, Row<V>>,
    changed: Vec<K>,
}

#[derive(Debug)]
struct Row<V> {
    value: V,
    changed: bool,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { rows: HashMap::default(), changed: Vec::new() }
    }
}

impl<K: Hash + Eq + Clone, V> Tracked<K, V> {
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).map(|row| &row.value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let row = self.rows.get_mut(key)?;
        if !std::mem::replace(&mut row.changed, true) {
            self.changed.push(key.clone());
        }
        Some(&mut row.value)
    }

    /// For changing only those fields of a row that a checkpoint skips.
    #[inline]
    pub fn get_unsaved(&mut self, key: &K) -> Option<&mut V> {
        self.rows.get_mut(key).map(|row| &mut row.value)
    }

    #[inline]
    pub fn get_or_insert(&mut self, key: &K, make: impl FnOnce() -> V) -> &mut V {
        let row = self.rows.entry(key.clone()).or_insert_with(|| Row { value: make(), changed: false });
        if !std::mem::replace(&mut row.changed, true) {
            self.changed.push(key.clone());
        }
        &mut row.value
    }

    /// As `get_mut`, for a row that must be there.
    #[inline]
    #[track_caller]
    pub fn row(&mut self, key: &K) -> &mut V {
        self.get_mut(key).expect("the row exists")
    }

    /// As `get_unsaved`, for a row that must be there.
    #[inline]
    #[track_caller]
    pub fn unsaved_row(&mut self, key: &K) -> &mut V {
        self.get_unsaved(key).expect("the row exists")
    }

    pub fn insert(&mut self, key: K, value: V) {
        if !self.rows.insert(key.clone(), Row { value, changed: true }).is_some_and(|old| old.changed) {
            self.changed.push(key);
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let row = self.rows.remove(key)?;
        if !row.changed {
            self.changed.push(key.clone());
        }
        Some(row.value)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.rows.iter().map(|(key, row)| (key, &row.value))
    }

    pub fn sorted_keys(&self) -> Vec<K>
    where
        K: Ord,
    {
        let mut keys: Vec<_> = self.rows.keys().cloned().collect();
        keys.sort_unstable();
        keys
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.rows.values().map(|row| &row.value)
    }

    /// As `get_unsaved`, for every row.
    pub fn iter_unsaved(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.rows.iter_mut().map(|(key, row)| (key, &mut row.value))
    }

    /// Puts the rows that changed since the last call into `image`.
    pub fn save(&mut self, table: u8, image: &mut Image)
    where
        K: Serialize,
        V: Serialize,
    {
        self.drain_changes(|key, value| image.put(table, key, value));
    }

    pub(super) fn drain_changes(&mut self, mut visit: impl FnMut(&K, Option<&V>)) {
        for key in std::mem::take(&mut self.changed) {
            let row = self.rows.get_mut(&key);
            let value = row.map(|row| {
                row.changed = false;
                &row.value
            });
            visit(&key, value);
        }
    }

    pub fn load(table: u8, image: &Image) -> Result<Self>
    where
        K: DeserializeOwned,
        V: DeserializeOwned,
    {
        image.rows(table).collect()
    }
}

/// Rows that are as the last checkpoint has them.
impl<K: Hash + Eq, V> FromIterator<(K, V)> for Tracked<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(rows: I) -> Self {
        let rows = rows.into_iter().map(|(key, value)| (key, Row { value, changed: false })).collect();
        Self { rows, changed: Vec::new() }
    }
}

impl<K: Hash + Eq, V> std::ops::Index<&K> for Tracked<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: &K) -> &V {
        &self.rows[key].value
    }
}
