//! The methods that the broker sends.

use bytes::BufMut;

use super::{
    fault::Fault,
    frame::put_method,
    method::{CHANNEL_CLOSE, CONNECTION_CLOSE, MethodId},
};
use crate::record::{
    table::Table,
    wire::{put_short, put_sized},
};

pub enum Reply<'a> {
    Start {
        properties: Table<'a>,
        mechanisms: &'a str,
    },
    Tune {
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
    },
    OpenOk,
    /// Of the connection on channel 0, and otherwise of the channel.
    Close(&'a Fault),
    Blocked(&'a str),
    Unblocked,
    ChannelOpenOk,
    FlowOk,
    AccessOk,
    /// The answer to this method, where that has no arguments.
    Ok(MethodId),
    QueueDeclareOk {
        name: &'a str,
        messages: u64,
        consumers: usize,
    },
    /// The answer to a purge or a delete.
    Counted(MethodId, u64),
    ConsumeOk(&'a [u8]),
    Cancel(&'a [u8]),
    CancelOk(&'a [u8]),
    Return {
        exchange: &'a str,
        key: &'a [u8],
    },
    GetEmpty,
    Confirm {
        tag: u64,
        multiple: bool,
        ack: bool,
    },
}

pub fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Reply<'_> {
    fn id(&self, channel: u16) -> MethodId {
        match *self {
            Self::Start { .. } => (10, 10),
            Self::Tune { .. } => (10, 30),
            Self::OpenOk => (10, 41),
            Self::Close(_) if channel == 0 => CONNECTION_CLOSE,
            Self::Close(_) => CHANNEL_CLOSE,
            Self::Blocked(_) => (10, 60),
            Self::Unblocked => (10, 61),
            Self::ChannelOpenOk => (20, 11),
            Self::FlowOk => (20, 21),
            Self::AccessOk => (30, 11),
            // The one answer that does not have its method's next number is `exchange.unbind-ok`.
            Self::Ok((40, 40)) => (40, 51),
            Self::Ok((class, method)) | Self::Counted((class, method), _) => (class, method + 1),
            Self::QueueDeclareOk { .. } => (50, 11),
            Self::ConsumeOk(_) => (60, 21),
            Self::Cancel(_) => (60, 30),
            Self::CancelOk(_) => (60, 31),
            Self::Return { .. } => (60, 50),
            Self::GetEmpty => (60, 72),
            Self::Confirm { ack: true, .. } => (60, 80),
            Self::Confirm { ack: false, .. } => (60, 120),
        }
    }

    pub fn put(&self, out: &mut Vec<u8>, channel: u16) {
        put_method(out, channel, self.id(channel), |out| match *self {
            Self::Start { properties, mechanisms } => {
                out.put_slice(&[0, 9]);
                for field in [properties.bytes(), mechanisms.as_bytes(), b"en_US"] {
                    put_sized(out, |out| out.put_slice(field));
                }
            }
            Self::Tune { channel_max, frame_max, heartbeat } => {
                out.put_u16(channel_max);
                out.put_u32(frame_max);
                out.put_u16(heartbeat);
            }
            Self::Close(fault) => {
                let text = fault.to_string();
                out.put_u16(fault.code as u16);
                put_short(out, &text.as_bytes()[..text.floor_char_boundary(255)]);
                out.put_u16(fault.culprit.0);
                out.put_u16(fault.culprit.1);
            }
            Self::OpenOk | Self::GetEmpty => put_short(out, b""),
            Self::Blocked(reason) => put_short(out, reason.as_bytes()),
            Self::Unblocked | Self::Ok(_) => {}
            Self::ChannelOpenOk => put_sized(out, |_| {}),
            Self::FlowOk => out.put_u8(true.into()),
            Self::AccessOk => out.put_u16(1),
            Self::QueueDeclareOk { name, messages, consumers } => {
                put_short(out, name.as_bytes());
                out.put_u32(count(messages));
                out.put_u32(count(consumers as u64));
            }
            Self::Counted(_, messages) => out.put_u32(count(messages)),
            Self::ConsumeOk(tag) | Self::CancelOk(tag) => put_short(out, tag),
            Self::Cancel(tag) => {
                let no_wait = true;
                put_short(out, tag);
                out.put_u8(no_wait.into());
            }
            Self::Return { exchange, key } => {
                out.put_u16(312);
                [b"NO_ROUTE", exchange.as_bytes(), key].into_iter().for_each(|field| put_short(out, field));
            }
            Self::Confirm { tag, multiple, .. } => {
                out.put_u64(tag);
                out.put_u8(multiple.into());
            }
        });
    }
}
