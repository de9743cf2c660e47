//! The methods that a client sends, borrowed from their frames.

use std::borrow::Cow;

use super::fault::{Code, Fault};
use crate::{
    broker::queues::Outcome,
    record::{table::Table, wire::Reader},
};

/// A class and a method in it. The reply to each has the next number.
pub type MethodId = (u16, u16);

pub const CONNECTION_CLOSE: MethodId = (10, 50);
pub const CONNECTION_CLOSE_OK: MethodId = (10, 51);
pub const CHANNEL_CLOSE: MethodId = (20, 40);
pub const CHANNEL_CLOSE_OK: MethodId = (20, 41);
pub const BASIC_PUBLISH: MethodId = (60, 40);
pub const TX_COMMIT: MethodId = (90, 20);

#[derive(Debug)]
pub enum Method<'a> {
    Connection(ConnectionMethod<'a>),
    ChannelOpen,
    ChannelFlow {
        active: bool,
    },
    ChannelClose,
    ChannelCloseOk,
    AccessRequest,
    Topology {
        method: Topology<'a>,
        no_wait: bool,
    },
    Qos {
        prefetch_size: u32,
        prefetch_count: u16,
        global: bool,
    },
    Consume(Consume<'a>),
    Cancel {
        tag: &'a [u8],
        no_wait: bool,
    },
    /// Some clients answer the broker's `basic.cancel`.
    CancelOk,
    Publish(Publish<'a>),
    Get {
        queue: &'a str,
        no_ack: bool,
    },
    Settle {
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    },
    Recover {
        requeue: bool,
        no_wait: bool,
    },
    ConfirmSelect {
        no_wait: bool,
    },
    TxSelect,
    TxCommit,
    TxRollback,
}

#[derive(Debug)]
pub enum ConnectionMethod<'a> {
    StartOk { properties: Table<'a>, mechanism: &'a [u8], response: &'a [u8] },
    TuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 },
    Open { vhost: &'a str },
    UpdateSecret,
    Close,
    CloseOk,
}

#[derive(Debug)]
pub enum Topology<'a> {
    DeclareExchange { name: Cow<'a, str>, kind: &'a str, flags: Flags, arguments: Table<'a> },
    DeleteExchange { name: Cow<'a, str>, if_unused: bool },
    DeclareQueue { name: Cow<'a, str>, flags: Flags, arguments: Table<'a> },
    PurgeQueue { name: &'a str },
    DeleteQueue { name: Cow<'a, str>, if_unused: bool, if_empty: bool },
    Bind(Link<'a>),
    Unbind(Link<'a>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub passive: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub internal: bool,
}

#[derive(Debug)]
pub struct Link<'a> {
    pub destination: Cow<'a, str>,
    pub to_queue: bool,
    pub source: Cow<'a, str>,
    pub key: &'a [u8],
    pub arguments: Table<'a>,
}

#[derive(Debug)]
pub struct Consume<'a> {
    pub queue: &'a str,
    pub tag: &'a [u8],
    pub no_ack: bool,
    pub exclusive: bool,
    pub no_wait: bool,
    pub arguments: Table<'a>,
}

#[derive(Debug)]
pub struct Publish<'a> {
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    pub mandatory: bool,
    pub immediate: bool,
}

#[inline]
fn bits<const N: usize>(from: &mut Reader<'_>) -> Result<[bool; N], Fault> {
    let byte = from.u8()?;
    Ok(std::array::from_fn(|place| byte >> place & 1 == 1))
}

pub fn text(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| Code::FrameError.because("a name is not UTF-8"))
}

fn name<'a>(from: &mut Reader<'a>) -> Result<&'a str, Fault> {
    text(from.short()?)
}

/// Most methods begin with a number that is no longer used.
fn first_name<'a>(from: &mut Reader<'a>) -> Result<&'a str, Fault> {
    from.u16()?;
    name(from)
}

/// RabbitMQ drops line breaks from a name that is declared, deleted or bound, and from no other.
fn one_line(name: &str) -> Cow<'_, str> {
    const BREAKS: [char; 2] = ['\n', '\r'];
    if name.contains(BREAKS) { name.replace(BREAKS, "").into() } else { name.into() }
}

impl<'a> Method<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Fault> {
        let from = &mut Reader(payload);
        let requeued_if = |requeue| if requeue { Outcome::Requeue } else { Outcome::Reject };
        Ok(match (from.u16()?, from.u16()?) {
            BASIC_PUBLISH => {
                let (_, exchange, key, [mandatory, immediate]) =
                    (from.u16()?, from.short()?, from.short()?, bits(from)?);
                Self::Publish(Publish { exchange, key, mandatory, immediate })
            }
            (60, 80) => Self::Settle { tag: from.u64()?, multiple: bits::<1>(from)?[0], outcome: Outcome::Ack },
            (60, 90) => Self::Settle { tag: from.u64()?, multiple: false, outcome: requeued_if(bits::<1>(from)?[0]) },
            (60, 120) => {
                let (tag, [multiple, requeue]) = (from.u64()?, bits(from)?);
                Self::Settle { tag, multiple, outcome: requeued_if(requeue) }
            }
            id => Self::parse_rare(id, from)?,
        })
    }

    fn parse_rare(id: MethodId, from: &mut Reader<'a>) -> Result<Self, Fault> {
        Ok(match id {
            (10, _) => Self::Connection(ConnectionMethod::parse(id, from)?),
            (20, 10) => Self::ChannelOpen,
            (20, 20) => Self::ChannelFlow { active: bits::<1>(from)?[0] },
            CHANNEL_CLOSE => Self::ChannelClose,
            CHANNEL_CLOSE_OK => Self::ChannelCloseOk,
            (30, 10) => Self::AccessRequest,
            (40 | 50, _) => Topology::parse(id, from).map(|(method, no_wait)| Self::Topology { method, no_wait })?,
            (60, 10) => {
                Self::Qos { prefetch_size: from.u32()?, prefetch_count: from.u16()?, global: bits::<1>(from)?[0] }
            }
            (60, 20) => {
                // RabbitMQ does not implement no-local either.
                let (queue, tag, [_no_local, no_ack, exclusive, no_wait]) =
                    (first_name(from)?, from.short()?, bits(from)?);
                Self::Consume(Consume { queue, tag, no_ack, exclusive, no_wait, arguments: from.table()? })
            }
            (60, 30) => Self::Cancel { tag: from.short()?, no_wait: bits::<1>(from)?[0] },
            (60, 31) => Self::CancelOk,
            (60, 70) => Self::Get { queue: first_name(from)?, no_ack: bits::<1>(from)?[0] },
            (60, 100 | 110) => Self::Recover { requeue: bits::<1>(from)?[0], no_wait: id.1 == 100 },
            (85, 10) => Self::ConfirmSelect { no_wait: bits::<1>(from)?[0] },
            (90, 10) => Self::TxSelect,
            TX_COMMIT => Self::TxCommit,
            (90, 30) => Self::TxRollback,
            _ => return Err(unknown(id)),
        })
    }
}

fn unknown((class, method): MethodId) -> Fault {
    Code::CommandInvalid.because(format!("unimplemented method {method} of class {class}"))
}

impl<'a> ConnectionMethod<'a> {
    fn parse(id: MethodId, from: &mut Reader<'a>) -> Result<Self, Fault> {
        Ok(match id {
            (_, 11) => Self::StartOk { properties: from.table()?, mechanism: from.short()?, response: from.long()? },
            (_, 31) => Self::TuneOk { channel_max: from.u16()?, frame_max: from.u32()?, heartbeat: from.u16()? },
            (_, 40) => Self::Open { vhost: name(from)? },
            (_, 70) => Self::UpdateSecret,
            CONNECTION_CLOSE => Self::Close,
            CONNECTION_CLOSE_OK => Self::CloseOk,
            _ => return Err(unknown(id)),
        })
    }
}

impl<'a> Topology<'a> {
    /// Returns the method, and whether the client wants no reply.
    fn parse(id: MethodId, from: &mut Reader<'a>) -> Result<(Self, bool), Fault> {
        let (first, to_queue) = (first_name(from)?, id.0 == 50);
        let link = |from: &mut Reader<'a>, has_bits: bool| {
            let (source, key) = (one_line(name(from)?), from.short()?);
            let no_wait = has_bits && bits::<1>(from)?[0];
            Ok::<_, Fault>((
                Link { destination: one_line(first), to_queue, source, key, arguments: from.table()? },
                no_wait,
            ))
        };
        Ok(match id {
            (40, 10) => {
                let (kind, [passive, durable, auto_delete, internal, no_wait]) = (name(from)?, bits(from)?);
                let flags = Flags { passive, durable, auto_delete, internal, ..Flags::default() };
                (Self::DeclareExchange { name: one_line(first), kind, flags, arguments: from.table()? }, no_wait)
            }
            (40, 20) => bits(from)
                .map(|[if_unused, no_wait]| (Self::DeleteExchange { name: one_line(first), if_unused }, no_wait))?,
            (40, 30) | (50, 20) => link(from, true).map(|(link, no_wait)| (Self::Bind(link), no_wait))?,
            (40, 40) | (50, 50) => link(from, !to_queue).map(|(link, no_wait)| (Self::Unbind(link), no_wait))?,
            (50, 10) => {
                let [passive, durable, exclusive, auto_delete, no_wait] = bits(from)?;
                let flags = Flags { passive, durable, exclusive, auto_delete, ..Flags::default() };
                (Self::DeclareQueue { name: one_line(first), flags, arguments: from.table()? }, no_wait)
            }
            (50, 30) => (Self::PurgeQueue { name: first }, bits::<1>(from)?[0]),
            (50, 40) => {
                let [if_unused, if_empty, no_wait] = bits(from)?;
                (Self::DeleteQueue { name: one_line(first), if_unused, if_empty }, no_wait)
            }
            _ => return Err(unknown(id)),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2048))]

        #[test]
        fn a_method_that_parses_still_does_with_bytes_after_it(
            class in prop::sample::select(&[10u8, 20, 40, 50, 60, 85, 90]),
            method in (1..13u8).prop_map(|tens| tens * 10),
            arguments in prop::collection::vec(prop_oneof![4 => 0..2u8, 1 => any::<u8>()], 0..24),
        ) {
            let payload = [&[0, class, 0, method], &arguments[..]].concat();
            if let Ok(parsed) = Method::parse(&payload) {
                let longer = [&payload[..], &[0xff]].concat();
                prop_assert_eq!(format!("{parsed:?}"), format!("{:?}", Method::parse(&longer).unwrap()));
            }
        }
    }
}
