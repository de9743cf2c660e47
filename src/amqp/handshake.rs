//! From the first byte to `connection.open-ok`.

use std::{io, sync::Arc, time::Duration};

use tokio::net::TcpStream;

use super::{
    fault::{Code, End},
    frame::{Frame, HEARTBEAT, METHOD, Next},
    method::{CONNECTION_CLOSE, ConnectionMethod, Method},
    reply::Reply,
};
use crate::{
    auth,
    broker::Shard,
    net::{Incoming, Outgoing},
    record::table::{OwnedTable, Table, Value},
};

const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
/// The 0-9 header, which py-amqp still sends and RabbitMQ takes as 0-9-1.
const OLDER_HEADER: &[u8; 8] = b"AMQP\x01\x01\0\x09";
const CHANNEL_MAX: u16 = 2047;
pub const FRAME_MAX: u32 = 128 << 10;
const FRAME_MIN: u32 = 4096;
const HEARTBEAT_SECONDS: u16 = 60;
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What the two sides have agreed.
pub struct Terms {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub channel_max: u16,
    pub frame_max: usize,
    pub body_max: usize,
    pub heartbeat: Option<Duration>,
    pub hears_cancels: bool,
    pub hears_blocked: bool,
}

/// A socket with its buffers.
pub struct Wire {
    pub stream: TcpStream,
    pub incoming: Incoming,
    pub outgoing: Outgoing,
}

fn lost(why: impl Into<String>) -> End {
    io::Error::new(io::ErrorKind::InvalidData, why.into()).into()
}

impl Wire {
    async fn fill(&mut self) -> io::Result<()> {
        let is_open = self.incoming.fill(&mut self.stream, 0).await?;
        if is_open { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Sends what is waiting, and returns the next frame's type, channel and payload.
    pub async fn next_frame(&mut self) -> Result<(u8, u16, Vec<u8>), End> {
        self.outgoing.flush(&mut self.stream).await?;
        loop {
            match Frame::next(self.incoming.unparsed(), FRAME_MAX as usize)? {
                Next::Partial { .. } => self.fill().await?,
                Next::Whole(frame) => {
                    let (size, whole) = (frame.size(), (frame.kind, frame.channel, frame.payload.to_vec()));
                    self.incoming.consume(size);
                    return Ok(whole);
                }
            }
        }
    }

    /// Reads the next method, which must be the one that `pick` takes.
    async fn expect<T>(&mut self, name: &str, pick: impl FnOnce(ConnectionMethod<'_>) -> Option<T>) -> Result<T, End> {
        let unexpected = || Code::CommandInvalid.because(format!("expected {name}")).into();
        let payload = loop {
            match self.next_frame().await? {
                (HEARTBEAT, ..) => {}
                (METHOD, 0, payload) => break payload,
                _ => return Err(unexpected()),
            }
        };
        match Method::parse(&payload)? {
            Method::Connection(ConnectionMethod::Close) => {
                Reply::Ok(CONNECTION_CLOSE).put(&mut self.outgoing.buffer, 0);
                Err(End::Closed)
            }
            Method::Connection(method) => pick(method).ok_or_else(unexpected),
            _ => Err(unexpected()),
        }
    }

    async fn agree_on_protocol(&mut self) -> Result<(), End> {
        let header = loop {
            match self.incoming.unparsed().first_chunk::<8>() {
                Some(&header) => break header,
                None => self.fill().await?,
            }
        };
        self.incoming.consume(header.len());
        let why = match &header {
            PROTOCOL_HEADER | OLDER_HEADER => return Ok(()),
            [b'A', b'M', b'Q', b'P', _, 1, 0, 0] => "the client speaks AMQP 1.0, and Weir only AMQP 0-9-1",
            [b'A', b'M', b'Q', b'P', ..] => "the client speaks another version of AMQP than 0-9-1",
            [0x16, 3, ..] => "the client began TLS, which this listener does not speak",
            _ => "the client does not speak AMQP",
        };
        // The specification's way to say which version is spoken here.
        self.outgoing.buffer.extend_from_slice(PROTOCOL_HEADER);
        self.outgoing.flush(&mut self.stream).await?;
        Err(lost(why))
    }

    pub async fn handshake(&mut self, shard: &Shard, body_max: usize) -> Result<Terms, End> {
        self.agree_on_protocol().await?;
        let properties = server_properties();
        Reply::Start { properties: properties.view(), mechanisms: "PLAIN AMQPLAIN" }.put(&mut self.outgoing.buffer, 0);
        let start_ok = self.expect("connection.start-ok", |method| match method {
            ConnectionMethod::StartOk { properties, mechanism, response } => {
                let hears = |name| matches!(properties.get("capabilities"), Some(Value::Table(all)) if all.get(name) == Some(Value::Bool(true)));
                let mechanism = String::from_utf8_lossy(mechanism).into_owned();
                Some((log_in(&mechanism, response), mechanism, hears("consumer_cancel_notify"), hears("connection.blocked")))
            }
            _ => None,
        });
        let (user, mechanism, hears_cancels, hears_blocked) = start_ok.await?;
        let refused =
            || format!("Login was refused using authentication mechanism {mechanism}. The login is guest/guest.");
        let user = user.ok_or_else(|| Code::AccessRefused.because(refused()))?;

        let tune = Reply::Tune { channel_max: CHANNEL_MAX, frame_max: FRAME_MAX, heartbeat: HEARTBEAT_SECONDS };
        tune.put(&mut self.outgoing.buffer, 0);
        let tune_ok = self.expect("connection.tune-ok", |method| match method {
            ConnectionMethod::TuneOk { channel_max, frame_max, heartbeat } => Some((channel_max, frame_max, heartbeat)),
            _ => None,
        });
        // 0 means that the client sets no limit of its own.
        let (channel_max, frame_max, heartbeat) = tune_ok.await?;
        let channel_max = if channel_max == 0 { CHANNEL_MAX } else { channel_max };
        let frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max };
        if channel_max > CHANNEL_MAX || !(FRAME_MIN..=FRAME_MAX).contains(&frame_max) {
            let why = format!("channel_max may be up to {CHANNEL_MAX}, and frame_max from {FRAME_MIN} to {FRAME_MAX}");
            return Err(Code::NotAllowed.because(why).blaming((10, 31)).into());
        }

        let open = self.expect("connection.open", |method| match method {
            ConnectionMethod::Open { vhost } => Some(Arc::<str>::from(vhost)),
            _ => None,
        });
        let vhost = open.await?;
        if !shard.lock().has_vhost(&vhost) {
            return Err(Code::NotAllowed.because(format!("vhost {vhost} not found")).blaming((10, 40)).into());
        }
        Reply::OpenOk.put(&mut self.outgoing.buffer, 0);
        let heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
        Ok(Terms {
            user,
            vhost,
            channel_max,
            frame_max: frame_max as usize,
            body_max,
            heartbeat,
            hears_cancels,
            hears_blocked,
        })
    }
}

/// The user, if the response proves one.
fn log_in(mechanism: &str, response: &[u8]) -> Option<Arc<str>> {
    let (user, password) = match mechanism {
        "PLAIN" => match response.split(|&byte| byte == 0).collect::<Vec<_>>()[..] {
            [_acting_as, user, password] => (user, password),
            _ => return None,
        },
        "AMQPLAIN" => match ["LOGIN", "PASSWORD"].map(|name| Table::parse(response).ok()?.get(name)) {
            [Some(Value::Text(user)), Some(Value::Text(password))] => (user, password),
            _ => return None,
        },
        _ => return None,
    };
    auth::log_in(user, password)
}

/// Frameworks choose their behaviour by `product` and `version`: Celery's prefetch, for one. So these name the broker
/// whose behaviour Weir follows, and `platform` names Weir.
fn server_properties() -> OwnedTable {
    let capabilities = CAPABILITIES.iter().fold(OwnedTable::default(), |all, name| all.with(name, Value::Bool(true)));
    OwnedTable::default()
        .with("capabilities", Value::Table(capabilities.view()))
        .with("product", "RabbitMQ")
        .with("version", "4.2.0")
        .with("platform", concat!("Weir ", env!("CARGO_PKG_VERSION")))
        .with("information", "This is Weir, which follows the behaviour of RabbitMQ 4.2 and is not affiliated with it.")
}
