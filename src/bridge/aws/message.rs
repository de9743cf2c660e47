//! A record, spelled so that SQS and SNS accept it.

use std::{collections::BTreeMap, hash::BuildHasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use serde_json::{Map, Value as Json};

use crate::{
    bridge::destination::{Load, Parcel, SOURCE_HEADER},
    record::{AMQP_HEADER, ROUTING_KEY_HEADER, Record},
};

/// SNS takes more, and then drops the message for its raw SQS subscribers.
const ATTRIBUTES_MAX: usize = 10;
const ENCODING: &str = "weir-encoding";
const PACKED_HEADERS: &str = "weir-headers";

pub(super) struct Message {
    pub body: String,
    pub attributes: BTreeMap<String, Attribute>,
    pub group_id: Option<String>,
    pub deduplication_id: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Attribute {
    Text(String),
    Binary(Vec<u8>),
}

impl Attribute {
    pub fn data_type(&self) -> &'static str {
        match self {
            Self::Text(_) => "String",
            Self::Binary(_) => "Binary",
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

impl Message {
    pub fn new(parcel: &Parcel, fifo: bool) -> Self {
        let record = parcel.record.view();
        let (body, encoding) = spell_body(record.value);
        let mut attributes = BTreeMap::from([(SOURCE_HEADER.into(), Attribute::Text(parcel.source()))]);
        attributes.extend(encoding.map(|encoding| (ENCODING.into(), Attribute::Text(encoding.into()))));
        add_headers(&mut attributes, headers_of(&record));

        // The same on every attempt and after a restart, and never the same for two records.
        let deduplication_id =
            fifo.then(|| format!("{}-{}-{}", parcel.origin.topic_uuid.simple(), parcel.origin.index, record.offset));
        // A record with no key has no order to keep, so it waits for no other.
        let group_id = deduplication_id.as_ref().map(|unique| record.key.map_or_else(|| unique.clone(), spell_group));
        Self { body, attributes, group_id, deduplication_id }
    }

    pub fn load(&self) -> Load {
        let attributes = self.attributes.iter();
        let bytes = attributes.map(|(name, value)| name.len() + value.data_type().len() + value.bytes().len());
        Load {
            bytes: self.body.len() + bytes.sum::<usize>(),
            // Two groups that share a hash only wait for each other.
            group: self.group_id.as_ref().map(|id| foldhash::quality::FixedState::default().hash_one(id)),
        }
    }
}

fn spell_body(value: Option<&[u8]>) -> (String, Option<&'static str>) {
    match value {
        None => ("-".into(), Some("null")),
        Some([]) => ("-".into(), Some("empty")),
        Some(bytes) => match allowed_text(bytes) {
            Some(text) => (text.into(), None),
            None => (BASE64_STANDARD.encode(bytes), Some("base64")),
        },
    }
}

fn spell_group(key: &[u8]) -> String {
    match str::from_utf8(key) {
        Ok(text) if (1..=128).contains(&key.len()) && key.iter().all(u8::is_ascii_graphic) => text.into(),
        _ => format!("weir-{}", hex(Md5::digest(key).into())),
    }
}

/// The last value of each name, and the routing key, which has no other place in a message.
fn headers_of<'a>(record: &Record<'a>) -> BTreeMap<&'a str, Option<&'a [u8]>> {
    let routing_key =
        Some(record.routing_key()).filter(|key| !key.is_empty()).map(|key| (ROUTING_KEY_HEADER, Some(key)));
    (record.headers.iter().filter(|(name, _)| *name != AMQP_HEADER).chain(routing_key))
        .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)))
        .filter(|(name, _)| ![SOURCE_HEADER, ENCODING, PACKED_HEADERS].contains(name))
        .collect()
}

/// Makes attributes of as many headers as can be, and packs the rest into one.
fn add_headers(attributes: &mut BTreeMap<String, Attribute>, headers: BTreeMap<&str, Option<&[u8]>>) {
    let (mut plain, mut packed): (Vec<_>, Vec<_>) = headers.into_iter().partition(|(name, value)| fits(name, *value));
    let room = ATTRIBUTES_MAX - attributes.len();
    if plain.len() > room || !packed.is_empty() {
        // JSON cannot hold what is not text, so those values have first call on the attributes.
        plain.sort_by_key(|(_, value)| value.is_some_and(|bytes| str::from_utf8(bytes).is_ok()));
        packed.extend(plain.drain(plain.len().min(room - 1)..));
        attributes.extend(pack(packed).map(|json| (PACKED_HEADERS.into(), Attribute::Text(json))));
    }
    for (name, value) in plain {
        let bytes = value.unwrap_or_default();
        let value =
            allowed_text(bytes).map_or_else(|| Attribute::Binary(bytes.into()), |text| Attribute::Text(text.into()));
        attributes.insert(name.into(), value);
    }
}

/// Text with a character that AWS forbids is better packed, where it stays text, than sent as binary.
fn fits(name: &str, value: Option<&[u8]>) -> bool {
    let legal_part =
        |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    let reserved = |(first, _): (&str, &str)| first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon");
    name.len() <= 256
        && name.split('.').all(legal_part)
        && !name.split_once('.').is_some_and(reserved)
        && value.is_some_and(|bytes| !bytes.is_empty() && str::from_utf8(bytes).ok().is_none_or(is_allowed))
}

fn pack(headers: Vec<(&str, Option<&[u8]>)>) -> Option<String> {
    let object: Map<_, _> = (headers.into_iter())
        .filter_map(|(name, value)| Some((name.into(), value.map(str::from_utf8).transpose().ok()?.into())))
        .collect();
    // JSON escapes every character that AWS forbids but these two.
    let escape = |json: String| json.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff");
    (!object.is_empty()).then(|| escape(Json::Object(object).to_string()))
}

fn allowed_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| is_allowed(text))
}

fn is_allowed(text: &str) -> bool {
    // With no early exit, the compiler checks many bytes at a time.
    let has_control =
        text.bytes().fold(false, |found, byte| found | (byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r')));
    !has_control && (text.is_ascii() || !text.contains(['\u{fffe}', '\u{ffff}']))
}

pub(super) fn hex(digest: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(digest))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use uuid::Uuid;

    use super::*;
    use crate::{
        bridge::destination::Origin,
        log::PartitionId,
        record::{EncodedHeaders, Offset},
    };

    fn parcel(uuid: u128, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[(&str, &[u8])]) -> Parcel {
        let mut encoded = EncodedHeaders::default();
        headers.iter().for_each(|(name, value)| encoded.push(name.as_bytes(), Some(value)));
        let record = Record { offset: Offset(7), timestamp: 0, key, value, headers: encoded.view(), native: true };
        let origin =
            Origin { partition: PartitionId(9), topic: "orders".into(), topic_uuid: Uuid::from_u128(uuid), index: 2 };
        Parcel { origin: Arc::new(origin), record: record.into() }
    }

    #[test]
    fn a_body_that_aws_cannot_carry_says_how_it_was_spelled() {
        assert_eq!(spell_body(Some("tab\t😀".as_bytes())), ("tab\t😀".into(), None));
        assert_eq!(spell_body(Some(b"\0")), ("AA==".into(), Some("base64")));
        assert_eq!(spell_body(Some("\u{ffff}".as_bytes())).1, Some("base64"));
        assert_eq!(spell_body(Some(b"")), ("-".into(), Some("empty")));
        assert_eq!(spell_body(None), ("-".into(), Some("null")));
    }

    #[test]
    fn the_key_travels_and_weirs_own_headers_cannot_be_forged() {
        let headers: [(_, &[u8]); 3] = [("weir-amqp", b"\x80\0"), ("weir-encoding", b"base64"), ("id", b"\xff")];
        let message = Message::new(&parcel(1, Some(b"order.new"), Some(b"m"), &headers), false);
        let expected = [
            ("id".into(), Attribute::Binary(vec![0xff])),
            ("routing-key".into(), Attribute::Text("order.new".into())),
            ("weir-source".into(), Attribute::Text("orders/2/7".into())),
        ];
        assert_eq!(message.attributes, expected.into());
        assert_eq!(message.load().bytes, 1 + (2 + 6 + 1) + (11 + 6 + 9) + (11 + 6 + 10));
        assert_eq!((message.group_id, message.deduplication_id), (None, None));
    }

    #[test]
    fn fifo_ids_are_legal_and_tell_a_remade_topic_from_the_old_one() {
        let fifo = |uuid, key| Message::new(&parcel(uuid, key, None, &[]), true);
        assert_eq!(fifo(1, Some(b"k")).group_id.unwrap(), "k");
        assert_eq!(fifo(1, Some(b"")).group_id.unwrap(), "weir-d41d8cd98f00b204e9800998ecf8427e");
        assert_eq!(fifo(1, None).group_id, fifo(1, None).deduplication_id);
        assert_ne!(fifo(1, None).deduplication_id, fifo(2, None).deduplication_id);
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn every_text_header_arrives_once_in_at_most_ten_legal_attributes(
            headers in prop::collection::btree_map("[a-f]{1,2}|(AWS)?[ab. ]{0,3}", "[xé\"]{1,2}|[\0\u{ffff}]?", 0..14),
            value in prop::option::of(Just(&b"m"[..])),
        ) {
            let listed: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
            let mut attributes = Message::new(&parcel(1, None, value, &listed), false).attributes;
            prop_assert!(attributes.len() <= ATTRIBUTES_MAX);
            prop_assert!(attributes.iter().all(|(name, value)| fits(name, Some(value.bytes()))));

            let packed = attributes.remove(PACKED_HEADERS);
            let mut arrived: BTreeMap<String, String> =
                packed.map(|json| serde_json::from_slice(json.bytes()).unwrap()).unwrap_or_default();
            for (name, value) in attributes.into_iter().filter(|(name, _)| !name.starts_with("weir-")) {
                prop_assert!(arrived.insert(name, String::from_utf8(value.bytes().into()).unwrap()).is_none());
            }
            prop_assert_eq!(arrived, headers);
        }
    }
}
