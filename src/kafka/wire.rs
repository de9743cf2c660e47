//! Kafka's field encodings, for Produce and Fetch. Those two are written by hand, so that records are not copied.

use bytes::BufMut;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::{
    broker::{Broker, topics::Topic},
    record::wire::{Malformed, Reader},
};

/// Later versions are "flexible": lengths are varints, and each structure ends with tagged fields.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub flexible: bool,
}

impl Dialect {
    /// A length or a count, which the older versions spell as `classic` reads it. `None` is null.
    fn length(
        self,
        from: &mut Reader<'_>,
        classic: fn(&mut Reader<'_>) -> Result<i32, Malformed>,
    ) -> Result<Option<usize>, Malformed> {
        Ok(if self.flexible {
            (from.unsigned_varint()? as usize).checked_sub(1)
        } else {
            classic(from)?.try_into().ok()
        })
    }

    pub fn count(self, from: &mut Reader<'_>) -> Result<usize, Malformed> {
        Ok(self.length(from, |from| from.i32())?.unwrap_or(0))
    }

    pub fn bytes<'a>(self, from: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
        self.count(from).and_then(|length| from.take(length))
    }

    pub fn string<'a>(self, from: &mut Reader<'a>) -> Result<Option<&'a str>, Malformed> {
        let length = self.length(from, |from| from.i16().map(i32::from))?;
        length.map(|length| str::from_utf8(from.take(length)?).map_err(|_| Malformed)).transpose()
    }

    pub fn skip_tags(self, from: &mut Reader<'_>) -> Result<(), Malformed> {
        for _ in 0..if self.flexible { from.unsigned_varint()? } else { 0 } {
            let (_tag, length) = (from.unsigned_varint()?, from.unsigned_varint()?);
            from.take(length as usize)?;
        }
        Ok(())
    }

    pub fn put_count(self, out: &mut Vec<u8>, count: usize) {
        if !self.flexible {
            return out.put_i32(count as i32);
        }
        let mut rest = count + 1;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    pub fn put_string(self, out: &mut Vec<u8>, text: Option<&str>) {
        match (self.flexible, text) {
            (true, None) => out.push(0),
            (true, Some(text)) => self.put_count(out, text.len()),
            (false, text) => out.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        out.put_slice(text.unwrap_or_default().as_bytes());
    }

    pub fn put_no_tags(self, out: &mut Vec<u8>) {
        out.extend(self.flexible.then_some(0));
    }
}

/// The later versions of most requests name a topic by its id.
#[derive(Clone, Copy, Debug)]
pub enum TopicKey<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> TopicKey<'a> {
    /// For a request that has a field for each, and leaves one of them empty.
    pub fn either(name: &'a str, id: Uuid) -> Self {
        if id.is_nil() { Self::Name(name) } else { Self::Id(id) }
    }

    pub fn find(self, broker: &Broker) -> Result<&Topic, ResponseError> {
        match self {
            Self::Name(name) => broker.topic_named(name).ok_or(ResponseError::UnknownTopicOrPartition),
            Self::Id(id) => broker.topic_with_uuid(id).ok_or(ResponseError::UnknownTopicId),
        }
    }

    pub fn put(self, dialect: Dialect, out: &mut Vec<u8>) {
        match self {
            Self::Name(name) => dialect.put_string(out, Some(name)),
            Self::Id(id) => out.put_slice(id.as_bytes()),
        }
    }
}
