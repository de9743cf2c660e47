//! The batches that one reader of references has at hand. It opens them, and reads the missing, outside the lock.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;

use super::{Broker, Shard};
use crate::{
    log::{self, PartitionId, Query},
    record::{Batch, Offset, OpenBatch},
};

/// How much is read at once for a reference that is not in memory.
const READ_BYTES: usize = 64 << 10;
/// How much stays open, so that a consumer who takes one message at a time does not decompress its batch each time.
const OPEN_BYTES: usize = 4 << 20;
/// A smaller batch is as quickly opened again as kept.
const WORTH_KEEPING_RECORDS: u32 = 16;

/// A batch goes by its partition and its end.
type Shelved<T> = BTreeMap<(PartitionId, Offset), T>;

#[derive(Default)]
pub struct Shelf {
    stocked: Shelved<Bytes>,
    /// What the last read of the disk brought.
    loaded: Shelved<Bytes>,
    open: Shelved<OpenBatch>,
    open_bytes: usize,
}

fn key_of<T>(
    shelved: &Shelved<T>,
    partition: PartitionId,
    offset: Offset,
    view: impl Fn(&T) -> Batch<'_>,
) -> Option<(PartitionId, Offset)> {
    let (&key, batch) = shelved.range((partition, offset + 1)..).next()?;
    (key.0 == partition && view(batch).base() <= offset).then_some(key)
}

impl Shelf {
    /// Takes hold of those of these records that are in memory, while the caller has the lock anyway.
    pub fn stock(&mut self, broker: &Broker, partition: PartitionId, mut offsets: Range<Offset>) {
        while !offsets.is_empty()
            && let Some(batch) = broker.log.recent(partition, offsets.start)
        {
            offsets.start = Batch::stored(batch).end();
            self.stocked.entry((partition, offsets.start)).or_insert_with(|| batch.clone());
        }
    }

    /// The batch that holds a record. `None` if it is gone, as it may be once its queue is deleted.
    pub async fn batch(
        &mut self,
        shard: &Shard,
        partition: PartitionId,
        offset: Offset,
    ) -> log::Result<Option<&mut OpenBatch>> {
        let mut key = key_of(&self.open, partition, offset, OpenBatch::view).or_else(|| self.open(partition, offset));
        if key.is_none() {
            let found = shard.read(Query::new(partition, offset..Offset::MAX, READ_BYTES)).await?;
            self.loaded = found.split().map(|batch| ((partition, Batch::stored(&batch).end()), batch)).collect();
            key = self.open(partition, offset);
        }
        Ok(key.and_then(|key| self.open.get_mut(&key)))
    }

    fn open(&mut self, partition: PartitionId, offset: Offset) -> Option<(PartitionId, Offset)> {
        let mut sources = [&self.stocked, &self.loaded].into_iter();
        let (key, batch) = sources.find_map(|shelved| {
            let key = key_of(shelved, partition, offset, |bytes| Batch::stored(bytes))?;
            Some((key, OpenBatch::stored(shelved[&key].clone())))
        })?;
        if self.open_bytes > OPEN_BYTES {
            (self.open, self.open_bytes) = Default::default();
        }
        self.open_bytes += batch.weight();
        self.open.insert(key, batch);
        Some(key)
    }

    /// Lets go of what will not be needed again soon.
    pub fn tidy(&mut self) {
        self.stocked.clear();
        self.open.retain(|_, batch| batch.view().count() >= WORTH_KEEPING_RECORDS && !batch.is_read_to_its_end());
        self.open_bytes = self.open.values().map(OpenBatch::weight).sum();
    }
}
