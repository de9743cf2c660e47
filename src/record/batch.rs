//! A batch's header, and the checks that a producer's batch must pass before it is stored.

use bytes::{Bytes, BytesMut};

use super::{
    Codec, Offset, Records, Timestamp, checksum,
    compression::EXPANDED_BYTES_MAX,
    wire::{Malformed, Reader},
};

// Where each field of the header starts. The checksum covers everything from the attributes on.
const BASE_OFFSET: usize = 0;
pub(super) const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
pub(super) const MAGIC: usize = 16;
const CRC: usize = 17;
pub(super) const ATTRIBUTES: usize = 21;
pub(super) const LAST_OFFSET_DELTA: usize = 23;
pub(super) const FIRST_TIMESTAMP: usize = 27;
pub(super) const MAX_TIMESTAMP: usize = 35;
pub(super) const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
pub(super) const COUNT: usize = 57;
pub(super) const HEADER_BYTES: usize = 61;

const NO_TIMESTAMP: Timestamp = -1;

const CODEC_BITS: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
/// Set in batches that Weir built, whose `weir-` headers can therefore be trusted. Kafka leaves this bit unused.
pub(super) const NATIVE: u16 = 0x4000;
const OPEN_TO_PRODUCERS: u16 = CODEC_BITS | LOG_APPEND_TIME | TRANSACTIONAL;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the batch decompresses to more than {} MiB", EXPANDED_BYTES_MAX >> 20)]
    ExpandsTooFar,
}

impl From<Malformed> for BatchError {
    fn from(_: Malformed) -> Self {
        Self::Invalid("a record is malformed, or fewer were sent than claimed")
    }
}

/// Who wrote an idempotent batch, and its place in that producer's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

/// A view of one whole batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// The batch that `bytes` begin with, if it is all there.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let length = LEADER_EPOCH + Reader(bytes.get(LENGTH..)?).u32().ok()? as usize;
        bytes.get(..length).filter(|_| length >= HEADER_BYTES).map(Self)
    }

    /// The first batch of bytes that came from the log, which stores only whole ones.
    #[inline]
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self::first(bytes).expect("the log holds whole batches")
    }

    #[inline]
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a batch has a whole header")
    }

    #[inline]
    fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(ATTRIBUTES))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn base(self) -> Offset {
        Offset(u64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    /// The offset after its last.
    #[inline]
    pub fn end(self) -> Offset {
        self.base() + u64::from(u32::from_be_bytes(self.field(LAST_OFFSET_DELTA))) + 1
    }

    #[inline]
    pub fn count(self) -> u32 {
        u32::from_be_bytes(self.field(COUNT))
    }

    pub(super) fn first_timestamp(self) -> Timestamp {
        i64::from_be_bytes(self.field(FIRST_TIMESTAMP))
    }

    pub fn max_timestamp(self) -> Timestamp {
        i64::from_be_bytes(self.field(MAX_TIMESTAMP))
    }

    /// The time that stands for every record's own, in a batch stamped by the broker.
    pub(super) fn append_time(self) -> Option<Timestamp> {
        (self.attributes() & LOG_APPEND_TIME != 0).then(|| self.max_timestamp())
    }

    pub fn codec(self) -> Result<Codec, BatchError> {
        Codec::from_bits(self.attributes() & CODEC_BITS).ok_or(BatchError::Corrupt("its codec is unknown"))
    }

    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    /// Whether it is the marker that ends a transaction.
    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub(super) fn is_native(self) -> bool {
        self.attributes() & NATIVE != 0
    }

    pub fn producer(self) -> Option<Producer> {
        let id = i64::from_be_bytes(self.field(PRODUCER_ID));
        let epoch = i16::from_be_bytes(self.field(PRODUCER_EPOCH));
        (id >= 0).then(|| Producer { id, epoch, sequence: i32::from_be_bytes(self.field(BASE_SEQUENCE)) })
    }

    /// The records as they are stored, compressed or not.
    pub(super) fn body(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }

    /// A batch for the same offsets, and with the same codec, that holds these plain records.
    pub(super) fn with_records(self, plain: &[u8], count: u32, max_timestamp: Timestamp) -> Bytes {
        let body = self.codec().expect("it was opened").compress(plain).expect("compressing in memory cannot fail");
        let mut new = NewBatch::unchecked(BytesMut::from(&[&self.0[..HEADER_BYTES], &body].concat()[..]));
        new.put(LENGTH, &((HEADER_BYTES + body.len() - LEADER_EPOCH) as u32).to_be_bytes());
        new.put(MAX_TIMESTAMP, &max_timestamp.to_be_bytes());
        new.put(COUNT, &count.to_be_bytes());
        new.seal();
        new.0.freeze()
    }

    /// Walks every record. Returns the greatest timestamp too.
    fn check_records(self) -> Result<(Survey, Timestamp), BatchError> {
        let expanded = self.codec()?.expand(self.body())?;
        let mut records = Records::new(self, expanded.as_deref().unwrap_or(self.body()));
        let (mut survey, mut latest) = (Survey::BLANK, Timestamp::MIN);
        for place in 0..self.count() {
            let record = records.parse_next()?;
            if record.offset != self.base() + place.into() {
                return Err(BatchError::Invalid("its records' offsets are not consecutive"));
            }
            record.headers.check()?;
            latest = latest.max(record.timestamp);
            survey.lacks_a_key |= record.key.is_none();
            if record.timestamp != NO_TIMESTAMP {
                survey.earliest = survey.earliest.min(record.timestamp);
            }
        }
        if records.is_finished() {
            Ok((survey, latest))
        } else {
            Err(BatchError::Invalid("it has more records than it claims"))
        }
    }
}

/// Each batch in a run of stored batches, sharing the run's memory.
pub fn split_batches(mut run: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || Batch::first(&run).map(|batch| batch.0.len()).map(|length| run.split_to(length)))
}

/// What checking a producer's records found, so that a topic's rules need no second look at them.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    pub lacks_a_key: bool,
    /// The least timestamp among the records that have one.
    pub earliest: Timestamp,
}

impl Survey {
    const BLANK: Self = Self { lacks_a_key: false, earliest: Timestamp::MAX };
}

/// A sound batch that has no offset yet.
#[derive(Clone, Debug)]
pub struct NewBatch(BytesMut, Survey);

impl NewBatch {
    /// Checks what a producer sent for one partition: exactly one batch, true to its header in every record.
    pub fn validate(bytes: BytesMut) -> Result<Self, BatchError> {
        if bytes.get(MAGIC).is_some_and(|&magic| magic != 2) {
            return Err(BatchError::Invalid("only the record format of Kafka 0.11 and later is supported"));
        }
        let batch = Batch::first(&bytes).ok_or(BatchError::Corrupt("it is cut short"))?;
        if batch.field(CRC) != checksum(&batch.0[ATTRIBUTES..]).to_be_bytes() {
            return Err(BatchError::Corrupt("its checksum is wrong"));
        }
        let flaw = if batch.0.len() != bytes.len() {
            Some("a request may hold only one batch for a partition")
        } else if batch.attributes() & !OPEN_TO_PRODUCERS != 0 {
            Some("it has attributes that only a broker may set")
        } else if batch.count().checked_sub(1) != Some(u32::from_be_bytes(batch.field(LAST_OFFSET_DELTA))) {
            Some("its last offset disagrees with its count")
        } else if batch.producer().is_some_and(|producer| producer.sequence < 0 || producer.epoch < 0) {
            Some("it has a producer id but no epoch or sequence")
        } else {
            None
        };
        if let Some(flaw) = flaw {
            return Err(BatchError::Invalid(flaw));
        }
        let mut new = Self::unchecked(bytes);
        new.put(BASE_OFFSET, &[0; 8]);
        new.put(LEADER_EPOCH, &[0; 4]);
        // Some clients leave the greatest timestamp unset, and the time index relies on it.
        let latest;
        (new.1, latest) = new.view().check_records()?;
        if latest != new.view().max_timestamp() {
            new.put(MAX_TIMESTAMP, &latest.to_be_bytes());
            new.seal();
        }
        Ok(new)
    }

    fn unchecked(bytes: BytesMut) -> Self {
        Self(bytes, Survey::BLANK)
    }

    /// It finds no fault with a batch that Weir built.
    pub fn survey(&self) -> Survey {
        self.1
    }

    /// Takes bytes whose header is complete but for the checksum.
    pub(super) fn sealed(bytes: BytesMut) -> Self {
        let mut new = Self::unchecked(bytes);
        new.seal();
        new
    }

    #[inline]
    pub fn view(&self) -> Batch<'_> {
        Batch(&self.0)
    }

    /// The key of the first record, in a batch that Weir built.
    pub fn first_key(&self) -> Option<&[u8]> {
        Records::new(self.view(), self.view().body()).next()?.key
    }

    pub(super) fn into_control(self, id: i64, epoch: i16) -> Self {
        self.signed(TRANSACTIONAL | CONTROL, Producer { id, epoch, sequence: -1 })
    }

    #[cfg(test)]
    pub fn into_transactional(self, producer: Producer) -> Self {
        self.signed(TRANSACTIONAL, producer)
    }

    fn signed(mut self, attributes: u16, producer: Producer) -> Self {
        self.put(ATTRIBUTES, &attributes.to_be_bytes());
        self.put(PRODUCER_ID, &producer.id.to_be_bytes());
        self.put(PRODUCER_EPOCH, &producer.epoch.to_be_bytes());
        self.put(BASE_SEQUENCE, &producer.sequence.to_be_bytes());
        Self::sealed(self.0)
    }

    /// Makes `now` the timestamp of every record.
    pub fn stamp_append_time(&mut self, now: Timestamp) {
        self.put(ATTRIBUTES, &(self.view().attributes() | LOG_APPEND_TIME).to_be_bytes());
        self.put(MAX_TIMESTAMP, &now.to_be_bytes());
        self.seal();
    }

    /// The batch as it is stored at `base`.
    pub fn place(mut self, base: Offset) -> Bytes {
        self.put(BASE_OFFSET, &base.0.to_be_bytes());
        self.0.freeze()
    }

    fn put(&mut self, at: usize, field: &[u8]) {
        self.0[at..at + field.len()].copy_from_slice(field);
    }

    fn seal(&mut self) {
        self.put(CRC, &checksum(&self.0[ATTRIBUTES..]).to_be_bytes());
    }
}
