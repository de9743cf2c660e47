//! AMQP's message properties, and the record headers that stand for them in every other protocol.

use std::borrow::Cow;

use bytes::BufMut;

use super::{
    AMQP_HEADER, EXCHANGE_HEADER, EncodedHeaders, ROUTING_KEY_HEADER, Record,
    table::{OwnedTable, Table, Value},
    wire::{Malformed, Reader, put_short, put_sized},
};

/// In the order of their flags, from the highest bit down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Text,
    Table,
    Octet,
    Seconds,
}

const LAYOUT: [(&str, Shape); 14] = [
    ("content-type", Shape::Text),
    ("content-encoding", Shape::Text),
    ("headers", Shape::Table),
    ("delivery-mode", Shape::Octet),
    ("priority", Shape::Octet),
    ("correlation-id", Shape::Text),
    ("reply-to", Shape::Text),
    ("expiration", Shape::Text),
    ("message-id", Shape::Text),
    ("timestamp", Shape::Seconds),
    ("type", Shape::Text),
    ("user-id", Shape::Text),
    ("app-id", Shape::Text),
    ("cluster-id", Shape::Text),
];

/// What headers made from a Kafka record's leave free in a frame, for the other properties and a queue's marks.
const FRAME_RESERVE: usize = 3 << 10;
const USUAL_FRAME_BYTES: usize = 128 << 10;

fn flag(place: usize) -> u16 {
    0x8000 >> place
}

/// The property that a record header of this name stands for.
fn place_of(name: &[u8]) -> Option<usize> {
    LAYOUT.iter().position(|(known, shape)| known.as_bytes() == name && *shape != Shape::Table)
}

/// Each property's bytes, without their length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a> {
    fields: [Option<&'a [u8]>; LAYOUT.len()],
    headers: Table<'a>,
}

impl<'a> Properties<'a> {
    /// Reads the flags and the list that follow the body size in a content header.
    pub fn parse(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let (mut rest, mut parsed) = (Reader(encoded), Self::default());
        let flags = rest.u16()?;
        if flags & 0b11 != 0 {
            return Err(Malformed);
        }
        for (place, (_, shape)) in LAYOUT.iter().enumerate().filter(|(place, _)| flags & flag(*place) != 0) {
            parsed.fields[place] = Some(match shape {
                Shape::Text => rest.short()?,
                Shape::Octet => rest.take(1)?,
                Shape::Seconds => rest.take(8)?,
                Shape::Table => {
                    parsed.headers = rest.table()?;
                    parsed.headers.bytes()
                }
            });
        }
        rest.finish().map(|()| parsed)
    }

    pub fn get(&self, property: Property) -> Option<&'a [u8]> {
        self.fields[property as usize]
    }

    pub fn headers(&self) -> Table<'a> {
        self.headers
    }

    /// Replaces or removes a text property. The text has at most 255 bytes.
    pub fn set_text(&mut self, property: Property, text: Option<&'a [u8]>) {
        assert!(LAYOUT[property as usize].1 == Shape::Text);
        self.fields[property as usize] = text;
    }

    pub fn set_headers(&mut self, headers: Table<'a>) {
        self.headers = headers;
        self.fields[Property::Headers as usize] = Some(headers.bytes());
    }

    fn present(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        self.fields.into_iter().enumerate().filter_map(|(place, bytes)| Some((place, bytes?)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u16(self.present().map(|(place, _)| flag(place)).sum());
        for (place, bytes) in self.present() {
            match LAYOUT[place].1 {
                Shape::Text => put_short(&mut out, bytes),
                Shape::Table => put_sized(&mut out, |out| out.put_slice(bytes)),
                Shape::Octet | Shape::Seconds => out.put_slice(bytes),
            }
        }
        out
    }

    /// Writes the headers of the record that stores a message with these properties, which `encoded` spells.
    pub fn to_headers(&self, encoded: &[u8], out: &mut EncodedHeaders) {
        out.push(AMQP_HEADER, Some(encoded));
        for field in self.headers.fields() {
            let shadowed = match place_of(field.name) {
                Some(place) => self.fields[place].is_some() || place == Property::UserId as usize,
                None => field.name == ROUTING_KEY_HEADER || field.name.starts_with(b"weir-"),
            };
            if !shadowed {
                out.push(field.name, field.value.plain().as_deref());
            }
        }
        for (place, bytes) in self.present() {
            let (name, shape) = LAYOUT[place];
            let number = || bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)).to_string();
            match shape {
                Shape::Text => out.push(name.as_bytes(), Some(bytes)),
                Shape::Octet | Shape::Seconds => out.push(name.as_bytes(), Some(number().as_bytes())),
                Shape::Table => {}
            }
        }
    }
}

/// The encoded properties with which an AMQP client receives `record`.
#[inline]
pub fn of_record<'a>(record: &Record<'a>) -> Cow<'a, [u8]> {
    of_record_within(record, USUAL_FRAME_BYTES)
}

/// As `of_record`. Properties cannot span frames, so a Kafka record's headers are left out where they would not fit one.
#[inline]
pub fn of_record_within<'a>(record: &Record<'a>, frame_max: usize) -> Cow<'a, [u8]> {
    record.amqp_properties().map_or_else(|| translate(record, frame_max - FRAME_RESERVE).into(), Cow::Borrowed)
}

/// Headers named for a property become it; the rest fill the table. What AMQP cannot spell is left out.
fn translate(record: &Record<'_>, table_max: usize) -> Vec<u8> {
    // The last of each name wins, as it does for Kafka's clients.
    let mut headers: Vec<_> = record.headers.iter().collect();
    headers.reverse();
    headers.sort_by_key(|(name, _)| *name);
    headers.dedup_by_key(|(name, _)| *name);

    let mut fields: [Option<Cow<'_, [u8]>>; LAYOUT.len()] = Default::default();
    let mut table = OwnedTable::default();
    for (name, value) in headers {
        if let Some((place, spelled)) = place_of(name).and_then(|place| Some((place, spell(place, value?)?))) {
            fields[place] = Some(spelled);
            continue;
        }
        let fits = table.view().bytes().len() + name.len() + value.map_or(0, <[u8]>::len) <= table_max;
        if fits && name.len() <= 255 && ![ROUTING_KEY_HEADER, AMQP_HEADER, EXCHANGE_HEADER, b"BCC"].contains(&name) {
            let typed = |bytes| if str::from_utf8(bytes).is_ok() { Value::Text(bytes) } else { Value::Bytes(bytes) };
            table.push(name, value.map_or(Value::Void, typed));
        }
    }
    let mut properties = Properties { fields: fields.each_ref().map(Option::as_deref), ..Properties::default() };
    if !table.view().bytes().is_empty() {
        properties.set_headers(table.view());
    }
    properties.encode()
}

/// A header's value as the property at `place`, if it can be one.
fn spell(place: usize, value: &[u8]) -> Option<Cow<'_, [u8]>> {
    let text = str::from_utf8(value).ok()?;
    match LAYOUT[place].1 {
        // Consumers trust `user-id`, because the broker checks it against the publisher's login.
        _ if place == Property::UserId as usize => None,
        Shape::Text => (value.len() <= 255).then_some(value.into()),
        Shape::Octet => Some(vec![text.parse().ok()?].into()),
        // A count of milliseconds is no AMQP timestamp, and clients fail on dates past the year 9999.
        Shape::Seconds => {
            Some(text.parse::<u64>().ok().filter(|&seconds| seconds < 253_402_300_800)?.to_be_bytes().to_vec().into())
        }
        Shape::Table => None,
    }
}
