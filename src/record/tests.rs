use std::io::Write;

use bytes::BytesMut;
use proptest::prelude::*;

use super::{
    batch::{ATTRIBUTES, HEADER_BYTES, LENGTH},
    properties::{Properties, Property},
    table::{OwnedTable, Table, Value},
    *,
};
use crate::seeded;

type Blob = Option<Vec<u8>>;
type Sample = (Timestamp, Blob, Blob, Vec<(Vec<u8>, Blob)>);

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..200);
    let blob = move || prop::option::of(bytes());
    prop::collection::vec((any::<i64>(), blob(), blob(), prop::collection::vec((bytes(), blob()), 0..3)), 1..20)
}

fn build(samples: &[Sample]) -> NewBatch {
    let mut builder = BatchBuilder::default();
    for (timestamp, key, value, headers) in samples {
        let mut encoded = EncodedHeaders::default();
        headers.iter().for_each(|(name, value)| encoded.push(name, value.as_deref()));
        builder.push(*timestamp, key.as_deref(), value.as_deref(), encoded.view());
    }
    builder.finish().unwrap()
}

/// What a Kafka producer would send, with its records passed through `rewrite`.
fn produced(samples: &[Sample], codec: u8, rewrite: impl Fn(&[u8]) -> Vec<u8>) -> BytesMut {
    let built = build(samples);
    let mut bytes = BytesMut::from(&built.view().bytes()[..HEADER_BYTES]);
    bytes.extend(rewrite(built.view().body()));
    let length = bytes.len() as u32 - 12;
    bytes[LENGTH..][..4].copy_from_slice(&length.to_be_bytes());
    bytes[ATTRIBUTES..][..2].copy_from_slice(&[0, codec]);
    NewBatch::sealed(bytes).view().bytes().into()
}

fn compress(codec: u8, plain: &[u8]) -> Vec<u8> {
    match codec {
        0 => plain.to_vec(),
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::encode_all(plain, 1).unwrap(),
    }
}

fn sample_of(record: Record<'_>) -> Sample {
    let headers = record.headers.iter().map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect();
    (record.timestamp, record.key.map(Vec::from), record.value.map(Vec::from), headers)
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn records_come_back_through_every_codec(samples in samples(), codec in 0..5u8, picks in any::<[u8; 8]>()) {
        let batch = NewBatch::validate(produced(&samples, codec, |plain| compress(codec, plain))).unwrap();
        let mut open = OpenBatch::new(batch.place(Offset(70))).unwrap();
        prop_assert_eq!(&open.records().map(sample_of).collect::<Vec<_>>(), &samples);
        for pick in picks.map(|pick| usize::from(pick) % samples.len()) {
            prop_assert_eq!(&sample_of(open.seek(Offset(70 + pick as u64)).unwrap()), &samples[pick]);
        }
    }

    #[test]
    fn a_thinned_batch_keeps_its_codec_and_its_offsets(samples in samples(), codec in 0..5u8) {
        let batch = NewBatch::validate(produced(&samples, codec, |plain| compress(codec, plain))).unwrap();
        let whole = OpenBatch::stored(batch.place(Offset(70)));
        let thin = OpenBatch::stored(whole.retain(|record| record.offset.0 % 2 == 0).unwrap());
        prop_assert_eq!((thin.view().codec(), thin.view().end()), (whole.view().codec(), whole.view().end()));
        prop_assert!(thin.records().map(sample_of).eq(samples.iter().step_by(2).cloned()));
        prop_assert_eq!(thin.records().map(|record| record.timestamp).max(), Some(thin.view().max_timestamp()));
    }

    #[test]
    fn a_mangled_batch_is_refused_or_reads_whole(samples in samples(), at: prop::sample::Index, byte: u8) {
        let mangle = |plain: &[u8]| {
            let mut plain = plain.to_vec();
            *at.get_mut(&mut plain) = byte;
            plain
        };
        if let Ok(batch) = NewBatch::validate(produced(&samples, 0, mangle)) {
            let open = OpenBatch::new(batch.place(Offset(0))).unwrap();
            prop_assert!(open.records().map(|record| record.offset.0).eq(0..samples.len() as u64));
            prop_assert_eq!(open.records().map(|record| record.timestamp).max(), Some(open.view().max_timestamp()));
        }
    }

    #[test]
    fn properties_that_parse_encode_to_the_same_bytes(flags: u16, rest in prop::collection::vec(0..4u8, 0..12)) {
        let encoded = [&flags.to_be_bytes()[..], &rest].concat();
        if let Ok(properties) = Properties::parse(&encoded) {
            prop_assert_eq!(properties.encode(), encoded);
        }
    }

    #[test]
    fn any_headers_translate_to_sound_properties(samples in samples()) {
        let open = OpenBatch::new(build(&samples).place(Offset(0))).unwrap();
        for record in open.records() {
            prop_assert!(Properties::parse(&properties::of_record(&record)).is_ok());
        }
    }
}

#[test]
fn a_compression_bomb_is_refused() {
    let claims_4_gib = |_: &[u8]| vec![0xff, 0xff, 0xff, 0xff, 0x0f];
    let bomb = produced(&[(0, None, None, Vec::new())], 2, claims_4_gib);
    assert_eq!(NewBatch::validate(bomb).unwrap_err(), BatchError::ExpandsTooFar);
}

#[test]
fn a_kafka_producer_cannot_forge_amqp_properties() {
    let header = |name: &str, value: &[u8]| (name.as_bytes().to_vec(), Some(value.to_vec()));
    let headers = vec![header("weir-amqp", b"\0\x10\x05admin"), header("user-id", b"admin"), header("priority", b"7")];
    let batch = NewBatch::validate(produced(&[(0, None, None, headers)], 0, <[u8]>::to_vec)).unwrap();
    let original = OpenBatch::new(batch.place(Offset(0))).unwrap();
    let mut copier = BatchBuilder::default();
    copier.push_copy(&original.records().next().unwrap(), &[]);
    for open in [original, OpenBatch::new(copier.finish().unwrap().place(Offset(0))).unwrap()] {
        let encoded = properties::of_record(&open.records().next().unwrap());
        let properties = Properties::parse(&encoded).unwrap();
        assert_eq!((properties.get(Property::UserId), properties.get(Property::Priority)), (None, Some(&[7][..])));
    }
}

#[test]
fn typed_values_have_plain_text() {
    let mut inner = OwnedTable::default().with("price", Value::Float(0.1));
    inner.push_array("tags", ["a".into(), Value::Void]);
    assert_eq!(Value::Table(inner.view()).to_string(), r#"{"price":0.1,"tags":["a",null]}"#);
    assert_eq!(Value::Decimal { scale: 3, digits: -25 }.to_string(), "-0.025");
}

#[test]
fn tables_nest_only_so_deep() {
    let nested = |depth| {
        (1..depth).fold(OwnedTable::default(), |inner, _| OwnedTable::default().with("in", Value::Table(inner.view())))
    };
    assert!(Table::parse(nested(64).view().bytes()).is_ok());
    assert!(Table::parse(nested(65).view().bytes()).is_err());
}

#[test]
fn keys_hash_as_in_kafkas_own_partitioner() {
    let keys: [&[u8]; 6] = [b"", b"a", b"ab", b"abc", b"123456789", b"\0 "];
    assert_eq!(keys.map(|key| partition_of(key, 1000)), [681, 524, 434, 107, 566, 742]);
}
