//! One client's loop: read, hand over to the broker, collect deliveries, write.

use std::{
    io,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::FutureExt;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    channel::{Channel, Step},
    confirms::Confirms,
    consume::Consumer,
    fault::{Code, End, Fault},
    frame::{self, Frame, HEARTBEAT, Next},
    handshake::{Terms, Wire},
    method::{BASIC_PUBLISH, CONNECTION_CLOSE, CONNECTION_CLOSE_OK},
    publish::Gathered,
    reply::Reply,
};
use crate::{
    broker::{
        Bell, Broker, Now, Shard, Shelf,
        queues::{ConsumerId, Mail, SessionId},
    },
    log::CommitId,
    net::{Incoming, Outgoing},
    record::Timestamp,
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a client has to take its last frames and answer a close.
const FAREWELL_TIME: Duration = Duration::from_secs(3);
const TICK_MAX: Duration = Duration::from_secs(5);
/// With this much unsent, no more deliveries are collected.
const DELIVERIES_UNSENT_MAX: usize = 256 << 10;
/// With this much unsent, no more frames are read. It is far above the other, so that acks get in past deliveries.
const UNSENT_MAX: usize = 160 << 20;

/// All that is known of an open connection, but its socket.
pub struct Session {
    pub shard: Arc<Shard>,
    pub id: SessionId,
    pub peer: SocketAddr,
    pub terms: Terms,
    /// When the frames in hand were read.
    pub now: Timestamp,
    pub channels: HashMap<u16, Channel>,
    pub consumers: HashMap<ConsumerId, Consumer>,
    pub gathered: Gathered,
    pub confirms: Confirms,
    pub mail: Vec<Mail>,
    pub has_mail: bool,
    pub shelf: Shelf,
    pub outgoing: Outgoing,
    /// Nothing in `outgoing` leaves until this commit is durable.
    pub output_waits_for: CommitId,
    mail_bell: Bell,
    pub commit_bell: Bell,
    /// For the waits within one method.
    pub errand_bell: Bell,
    /// Whether the client has been told that it is blocked.
    is_blocked: bool,
}

/// Why no more frames can be dealt with for now.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    Input { missing: usize },
    Room,
    Output,
}

pub async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    shard: Arc<Shard>,
    body_max: usize,
    draining: CancellationToken,
) {
    let mut wire = Wire { stream, incoming: Incoming::default(), outgoing: Outgoing::default() };
    let end = match draining.run_until_cancelled(timeout(HANDSHAKE_TIME, wire.handshake(&shard, body_max))).await {
        None => return,
        Some(Err(_)) => End::Lost(io::Error::new(io::ErrorKind::TimedOut, "the handshake took too long")),
        Some(Ok(Err(end))) => end,
        Some(Ok(Ok(terms))) => {
            let mut session = Session::open(shard, peer, terms, std::mem::take(&mut wire.outgoing));
            let Err(end) = session.run(&mut wire.stream, &mut wire.incoming, &draining).await;
            wire.outgoing = session.close(&end).await;
            end
        }
    };
    match &end {
        End::Closed => {}
        End::Fault(fault) if fault.code == Code::ConnectionForced => {}
        End::Fault(fault) => tracing::warn!(%peer, reason = %fault, "closed an AMQP connection"),
        End::Lost(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::TimedOut) => {
            tracing::warn!(%peer, reason = %error, "dropped an AMQP connection");
        }
        End::Lost(error) => tracing::debug!(%peer, %error, "an AMQP connection broke"),
    }
    _ = timeout(FAREWELL_TIME, say_farewell(&mut wire, end)).await;
}

async fn say_farewell(wire: &mut Wire, end: End) -> Result<(), End> {
    match end {
        End::Lost(_) => return Ok(()),
        End::Closed => {}
        End::Fault(fault) => {
            Reply::Close(&fault).put(&mut wire.outgoing.buffer, 0);
            loop {
                let (kind, channel, payload) = &wire.next_frame().await?;
                match (Frame { kind: *kind, channel: *channel, payload }).method_id() {
                    Some(CONNECTION_CLOSE_OK) => break,
                    Some(CONNECTION_CLOSE) => break Reply::Ok(CONNECTION_CLOSE).put(&mut wire.outgoing.buffer, 0),
                    _ => {}
                }
            }
        }
    }
    wire.outgoing.flush(&mut wire.stream).await?;
    // Closing a socket that has unread bytes resets it, and the client could lose the last frames.
    wire.stream.shutdown().await?;
    tokio::io::copy(&mut wire.stream, &mut tokio::io::sink()).await?;
    Ok(())
}

impl Session {
    fn open(shard: Arc<Shard>, peer: SocketAddr, terms: Terms, outgoing: Outgoing) -> Self {
        let mail_bell = Bell::default();
        let id = shard.lock().open_session(mail_bell.clone());
        Self {
            shard,
            id,
            peer,
            terms,
            now: 0,
            channels: HashMap::default(),
            consumers: HashMap::default(),
            gathered: Gathered::default(),
            confirms: Confirms::default(),
            mail: Vec::new(),
            has_mail: false,
            shelf: Shelf::default(),
            outgoing,
            output_waits_for: CommitId::default(),
            mail_bell,
            commit_bell: Bell::default(),
            errand_bell: Bell::default(),
            is_blocked: false,
        }
    }

    async fn run(
        &mut self,
        stream: &mut TcpStream,
        incoming: &mut Incoming,
        draining: &CancellationToken,
    ) -> Result<std::convert::Infallible, End> {
        let ((mut reader, mut writer), mut drained) = (stream.split(), pin!(draining.cancelled()));
        let mut ticks = interval(self.terms.heartbeat.map_or(TICK_MAX, |heartbeat| TICK_MAX.min(heartbeat / 2)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut pulse = Pulse::new();
        loop {
            let pause = self.take_frames(incoming).await?;
            self.hand_over().await?;
            self.note_blocked(pause);
            self.shard.until_durable(self.output_waits_for, &self.commit_bell).await;
            self.confirms.release(self.shard.durable(), &mut self.outgoing.buffer);
            if !self.outgoing.is_empty() {
                pulse.has_written = true;
                self.outgoing.write(&mut writer).now_or_never().transpose()?;
            }

            let missing = if let Pause::Input { missing } = pause { Some(missing) } else { None };
            let has_work = self.wants_mail()
                || !self.gathered.settlements.is_empty()
                || (pause == Pause::Output && self.outgoing.is_empty());
            tokio::select! {
                is_open = incoming.fill(&mut reader, missing.unwrap_or(0)), if missing.is_some() => {
                    pulse.has_read = true;
                    if !is_open? {
                        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                    }
                }
                written = self.outgoing.write(&mut writer), if !self.outgoing.is_empty() => written?,
                () = self.commit_bell.notified(), if self.confirms.is_waiting() => {}
                () = self.mail_bell.notified(), if !self.consumers.is_empty() => self.has_mail = true,
                () = tokio::task::coop::consume_budget(), if has_work => {}
                () = self.shard.until_room(), if pause == Pause::Room => {}
                _ = ticks.tick() => {
                    // A client cannot be heard while the broker is not listening.
                    pulse.has_read |= missing.is_none();
                    self.tick(&mut pulse)?;
                }
                () = &mut drained => return Err(Code::ConnectionForced.because("broker forced connection closure with reason 'shutdown'").into()),
            }
        }
    }

    async fn take_frames(&mut self, incoming: &mut Incoming) -> Result<Pause, End> {
        if !incoming.unparsed().is_empty() {
            self.now = Now::read().wall;
        }
        let has_room = self.shard.has_room();
        loop {
            let frame = match Frame::next(incoming.unparsed(), self.terms.frame_max)? {
                Next::Whole(frame) => frame,
                Next::Partial { missing } => return Ok(Pause::Input { missing }),
            };
            if !has_room && frame.method_id() == Some(BASIC_PUBLISH) {
                return Ok(Pause::Room);
            }
            if self.outgoing.len() > UNSENT_MAX {
                return Ok(Pause::Output);
            }
            let (size, number) = (frame.size(), frame.channel);
            let outcome = match self.gather(frame) {
                Ok(Step::Done) => Ok(()),
                Ok(Step::Call(id, method)) => Box::pin(self.call(number, id, method)).await.map_err(|end| match end {
                    End::Fault(fault) => fault.blaming(id).into(),
                    end => end,
                }),
                Err(fault) => Err(fault.into()),
            };
            incoming.consume(size);
            match outcome {
                Err(End::Fault(fault)) if fault.code.closes_only_the_channel() => {
                    self.hand_over().await?;
                    let shard = self.shard.clone();
                    self.fail_channel(&mut shard.lock(), number, &fault);
                }
                outcome => outcome?,
            }
        }
    }

    fn wants_mail(&self) -> bool {
        self.has_mail && self.outgoing.len() < DELIVERIES_UNSENT_MAX
    }

    /// Takes the lock once, to give the broker what has been gathered and to collect what it has for this connection.
    pub async fn hand_over(&mut self) -> Result<(), Fault> {
        self.gathered.seal();
        if self.gathered.publications.is_empty() && self.gathered.settlements.is_empty() && !self.wants_mail() {
            return Ok(());
        }
        let shard = self.shard.clone();
        {
            let mut broker = match self.gathered.publications.is_empty() {
                true => shard.lock(),
                false => shard.lock_routed(&self.errand_bell).await,
            };
            self.apply_gathered(&mut broker);
            if self.consumers.is_empty() || self.outgoing.len() >= DELIVERIES_UNSENT_MAX {
                self.has_mail &= !self.consumers.is_empty();
                return Ok(());
            }
            self.collect_mail(&mut broker);
        }
        self.deliver_mail().await
    }

    /// Lets nothing more leave until all that the broker has decided so far is durable.
    pub fn hold_output(&mut self, broker: &mut Broker) {
        self.output_waits_for = broker.commit_and_ring(&self.commit_bell);
    }

    /// A short wait for the disk to catch up is only back-pressure. The client hears of a disk that is full.
    fn note_blocked(&mut self, pause: Pause) {
        let is_blocked =
            self.terms.hears_blocked && pause == Pause::Room && (self.is_blocked || self.shard.lock().is_disk_full());
        if std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked {
            self.reply(0, &if is_blocked { Reply::Blocked("low on disk") } else { Reply::Unblocked });
        }
    }

    fn tick(&mut self, pulse: &mut Pulse) -> Result<(), End> {
        let now = Instant::now();
        if std::mem::take(&mut pulse.has_read) {
            pulse.last_read = now;
        }
        if std::mem::take(&mut pulse.has_written) {
            pulse.last_written = now;
        } else if self.outgoing.is_empty() {
            self.outgoing.shrink();
            self.gathered.shrink();
            self.shelf = Shelf::default();
        }
        if let Some(heartbeat) = self.terms.heartbeat {
            if now - pulse.last_read > 2 * heartbeat {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the client missed two heartbeats").into());
            }
            if now - pulse.last_written + TICK_MAX >= heartbeat / 2 {
                frame::put(&mut self.outgoing.buffer, HEARTBEAT, 0, |_| {});
            }
        }
        let overdue = self.channels.iter().filter(|(_, channel)| channel.unacked.is_overdue(now));
        for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
            let why = format!(
                "delivery acknowledgement on channel {number} timed out. The queue's x-consumer-timeout sets the limit"
            );
            let shard = self.shard.clone();
            self.fail_channel(&mut shard.lock(), number, &Code::PreconditionFailed.because(why));
        }
        Ok(())
    }

    /// Gives back all that the connection holds in the broker.
    pub fn release_everything(&mut self) {
        let shard = self.shard.clone();
        let mut broker = shard.lock();
        self.apply_gathered(&mut broker);
        for number in self.channels.keys().copied().collect::<Vec<_>>() {
            self.release_channel(&mut broker, number);
        }
        broker.close_session(self.id);
    }

    /// Returns what is left to send, once it may leave.
    async fn close(mut self, end: &End) -> Outgoing {
        if !matches!(end, End::Closed) {
            // The whole messages that came before the end still count.
            self.gathered.seal();
            drop(self.shard.lock_routed(&self.errand_bell).await);
            self.release_everything();
        }
        self.shard.until_durable(self.output_waits_for, &self.commit_bell).await;
        self.outgoing
    }
}

/// Signs of life in each direction. The clock is read only at a tick.
struct Pulse {
    has_read: bool,
    has_written: bool,
    last_read: Instant,
    last_written: Instant,
}

impl Pulse {
    fn new() -> Self {
        Self { has_read: false, has_written: false, last_read: Instant::now(), last_written: Instant::now() }
    }
}
