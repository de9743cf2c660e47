//! Gathers messages that came singly into a batch.

use bytes::BytesMut;

use super::{
    Headers, NewBatch, Record, Timestamp,
    batch::{
        ATTRIBUTES, COUNT, FIRST_TIMESTAMP, HEADER_BYTES, LAST_OFFSET_DELTA, LENGTH, MAGIC, MAX_TIMESTAMP, NATIVE,
        PRODUCER_ID,
    },
    varint,
};

const KEPT_BYTES: usize = 256 << 10;

/// Headers being put together for a record.
#[derive(Clone, Debug, Default)]
pub struct EncodedHeaders {
    count: u32,
    bytes: Vec<u8>,
}

impl EncodedHeaders {
    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        self.count += 1;
        varint::put_nullable(&mut self.bytes, Some(name));
        varint::put_nullable(&mut self.bytes, value);
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.bytes.clear();
    }

    #[inline]
    pub fn view(&self) -> Headers<'_> {
        Headers { count: self.count, encoded: &self.bytes }
    }
}

#[derive(Debug, Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: u32,
    first_timestamp: Timestamp,
    max_timestamp: Timestamp,
}

impl BatchBuilder {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the batch so far, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record. Readers trust a first header named `weir-amqp`, so a Kafka producer's must never come first.
    #[inline]
    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>, headers: Headers<'_>) {
        if self.is_empty() {
            self.bytes.resize(HEADER_BYTES, 0);
            (self.first_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        let (time_delta, offset_delta) = (timestamp.wrapping_sub(self.first_timestamp), self.count.into());
        let numbers = varint::size(time_delta) + varint::size(offset_delta) + varint::size(headers.count.into());
        let length = 1 + numbers + varint::nullable_size(key) + varint::nullable_size(value) + headers.encoded.len();
        let out = &mut self.bytes;
        out.reserve(length + 5);
        varint::put(out, length as i64);
        out.push(0);
        varint::put(out, time_delta);
        varint::put(out, offset_delta);
        varint::put_nullable(out, key);
        varint::put_nullable(out, value);
        varint::put(out, headers.count.into());
        out.extend_from_slice(headers.encoded);
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    /// Adds a copy of a stored record, with `extra` headers in place of any of its own that have those names.
    pub fn push_copy(&mut self, record: &Record<'_>, extra: &[(&[u8], &[u8])]) {
        let mut headers = EncodedHeaders::default();
        for (name, value) in record.headers.iter() {
            let forged = name == super::AMQP_HEADER && !record.native;
            if !forged && extra.iter().all(|(replaced, _)| *replaced != name) {
                headers.push(name, value);
            }
        }
        extra.iter().for_each(|(name, value)| headers.push(name, Some(value)));
        self.push(record.timestamp, record.key, record.value, headers.view());
    }

    /// The batch, unless nothing was added. The builder is then empty again.
    pub fn finish(&mut self) -> Option<NewBatch> {
        let last = std::mem::take(&mut self.count).checked_sub(1)?;
        let length = (self.bytes.len() - LENGTH - 4) as u32;
        let mut put = |at: usize, field: &[u8]| self.bytes[at..at + field.len()].copy_from_slice(field);
        put(LENGTH, &length.to_be_bytes());
        put(MAGIC, &[2]);
        put(ATTRIBUTES, &NATIVE.to_be_bytes());
        put(LAST_OFFSET_DELTA, &last.to_be_bytes());
        put(FIRST_TIMESTAMP, &self.first_timestamp.to_be_bytes());
        put(MAX_TIMESTAMP, &self.max_timestamp.to_be_bytes());
        put(PRODUCER_ID, &[0xff; COUNT - PRODUCER_ID]);
        put(COUNT, &(last + 1).to_be_bytes());
        // The log counts memory by length, so a batch carries no spare capacity. The builder keeps its own for the next.
        let batch = NewBatch::sealed(BytesMut::from(&self.bytes[..]));
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        Some(batch)
    }
}
