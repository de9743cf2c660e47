//! Borrowing views of the records in a batch.

use bytes::Bytes;

use super::{
    AMQP_HEADER, Batch, BatchError, Offset, ROUTING_KEY_HEADER, Timestamp,
    wire::{Malformed, Reader},
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// Whether Weir built the record, and not a Kafka producer.
    pub native: bool,
}

impl<'a> Record<'a> {
    /// The value of the last header of that name, as Kafka's clients read it.
    pub fn header(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.headers.iter().filter(|(found, _)| *found == name).last()?.1
    }

    /// What bindings and routes match on. An AMQP publisher's routing key is the record's key, whatever its headers.
    #[inline]
    pub fn routing_key(&self) -> &'a [u8] {
        let header = if self.amqp_properties().is_some() { None } else { self.header(ROUTING_KEY_HEADER) };
        header.or(self.key).unwrap_or_default()
    }

    /// The encoded properties, if an AMQP client published the record.
    #[inline]
    pub fn amqp_properties(&self) -> Option<&'a [u8]> {
        self.headers.iter().next().filter(|(name, _)| self.native && *name == AMQP_HEADER)?.1
    }
}

/// A record's headers, in order and with their repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    pub(super) count: u32,
    pub(super) encoded: &'a [u8],
}

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Headers<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Header<'a>> + Clone {
        let mut rest = Reader(self.encoded);
        (0..self.count).map_while(move |_| next_header(&mut rest).ok())
    }

    pub fn size(self) -> usize {
        self.encoded.len()
    }

    #[inline]
    pub(super) fn check(self) -> Result<(), Malformed> {
        let mut rest = Reader(self.encoded);
        (0..self.count).try_for_each(|_| next_header(&mut rest).map(drop))?;
        rest.finish()
    }
}

#[inline]
fn next_header<'a>(rest: &mut Reader<'a>) -> Result<Header<'a>, Malformed> {
    Ok((rest.nullable()?.ok_or(Malformed)?, rest.nullable()?))
}

/// The records of one batch.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: Reader<'a>,
    base: Offset,
    first_timestamp: Timestamp,
    append_time: Option<Timestamp>,
    native: bool,
}

impl<'a> Records<'a> {
    #[inline]
    pub(super) fn new(batch: Batch<'_>, plain: &'a [u8]) -> Self {
        Self {
            rest: Reader(plain),
            base: batch.base(),
            first_timestamp: batch.first_timestamp(),
            append_time: batch.append_time(),
            native: batch.is_native(),
        }
    }

    #[inline]
    pub(super) fn parse_next(&mut self) -> Result<Record<'a>, Malformed> {
        let mut fields = Reader(self.rest.nullable()?.ok_or(Malformed)?);
        let _unused_attributes = fields.u8()?;
        let own_time = self.first_timestamp.wrapping_add(fields.varint()?);
        let delta = u32::try_from(fields.varint()?).map_err(|_| Malformed)?;
        let (key, value) = (fields.nullable()?, fields.nullable()?);
        let count = u32::try_from(fields.varint()?).map_err(|_| Malformed)?;
        Ok(Record {
            offset: self.base + delta.into(),
            timestamp: self.append_time.unwrap_or(own_time),
            key,
            value,
            headers: Headers { count, encoded: fields.0 },
            native: self.native,
        })
    }

    pub(super) fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        // Every record was checked on its way in, so only the end fails to parse.
        self.parse_next().ok()
    }
}

/// A stored batch whose records are ready to read.
#[derive(Clone, Debug)]
pub struct OpenBatch {
    stored: Bytes,
    expanded: Option<Bytes>,
    /// The offset after the last that `seek` returned, and the place in the plain records where it would be.
    bookmark: (Offset, usize),
    /// Each record's offset and place, found by the first `seek` that does not go on from the bookmark.
    places: Vec<(Offset, usize)>,
}

impl OpenBatch {
    /// Decompresses the batch, if it is compressed.
    pub fn new(stored: Bytes) -> Result<Self, BatchError> {
        let batch = Batch::stored(&stored);
        let expanded = batch.codec()?.expand(batch.body())?.map(Bytes::from);
        Ok(Self { bookmark: (batch.base(), 0), stored, expanded, places: Vec::new() })
    }

    /// As `new`, for a batch from the log: it decompressed on its way in, and has passed its checksum since.
    pub fn stored(stored: Bytes) -> Self {
        Self::new(stored).expect("a stored batch decompresses")
    }

    /// What its records' keys and values lie in.
    pub fn memory(&self) -> &Bytes {
        self.expanded.as_ref().unwrap_or(&self.stored)
    }

    pub fn is_read_to_its_end(&self) -> bool {
        self.bookmark.0 >= self.view().end()
    }

    #[inline]
    pub fn view(&self) -> Batch<'_> {
        Batch::stored(&self.stored)
    }

    /// The memory that it holds.
    pub fn weight(&self) -> usize {
        self.stored.len() + self.expanded.as_ref().map_or(0, Bytes::len) + size_of_val(&self.places[..])
    }

    pub fn records(&self) -> Records<'_> {
        Records::new(self.view(), self.expanded.as_deref().unwrap_or(self.view().body()))
    }

    /// The batch with only the records that `keep` chooses, at their own offsets. `None` if it chooses none.
    pub fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Option<Bytes> {
        let (mut records, mut kept, mut count, mut latest) = (self.records(), Vec::new(), 0, Timestamp::MIN);
        while let (before, Some(record)) = (records.rest.0, records.next()) {
            if keep(&record) {
                kept.extend_from_slice(&before[..before.len() - records.rest.0.len()]);
                (count, latest) = (count + 1, latest.max(record.timestamp));
            }
        }
        (count > 0).then(|| {
            if count == self.view().count() {
                self.stored.clone()
            } else {
                self.view().with_records(&kept, count, latest)
            }
        })
    }

    /// The record at `offset`. In whatever order they are asked for, each record is parsed at most twice.
    #[inline]
    pub fn seek(&mut self, offset: Offset) -> Option<Record<'_>> {
        let batch = Batch::stored(&self.stored);
        let plain = self.expanded.as_deref().unwrap_or(batch.body());
        let place_of = |records: &Records<'_>| plain.len() - records.rest.0.len();
        if offset != self.bookmark.0 {
            if self.places.is_empty() {
                let mut records = Records::new(batch, plain);
                let next_place = || Some(place_of(&records)).and_then(|place| Some((records.next()?.offset, place)));
                self.places.extend(std::iter::from_fn(next_place));
            }
            self.bookmark = self.places[self.places.binary_search_by_key(&offset, |place| place.0).ok()?];
        }
        let mut records = Records::new(batch, &plain[self.bookmark.1..]);
        let record = records.next().filter(|record| record.offset == offset)?;
        self.bookmark = (offset + 1, place_of(&records));
        Some(record)
    }
}
