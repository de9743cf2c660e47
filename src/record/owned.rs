//! A record that outlives its batch.

use super::{Headers, Offset, Record, Timestamp};

/// A copy, so that keeping one record does not keep the whole batch that it came in.
#[derive(Debug)]
pub struct OwnedRecord {
    offset: Offset,
    timestamp: Timestamp,
    key: Option<Box<[u8]>>,
    value: Option<Box<[u8]>>,
    header_count: u32,
    headers: Box<[u8]>,
    native: bool,
}

impl OwnedRecord {
    pub fn view(&self) -> Record<'_> {
        Record {
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: Headers { count: self.header_count, encoded: &self.headers },
            native: self.native,
        }
    }

    /// The memory that it holds.
    pub fn weight(&self) -> usize {
        let parts = [self.key.as_deref(), self.value.as_deref(), Some(&*self.headers)];
        size_of::<Self>() + parts.into_iter().flatten().map(<[u8]>::len).sum::<usize>()
    }
}

impl From<Record<'_>> for OwnedRecord {
    fn from(record: Record<'_>) -> Self {
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(Into::into),
            value: record.value.map(Into::into),
            header_count: record.headers.count,
            headers: record.headers.encoded.into(),
            native: record.native,
        }
    }
}
