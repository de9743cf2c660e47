//! Channels: their state, their opening and closing, and which method goes where.

use foldhash::HashMap;

use super::{
    connection::Session,
    fault::{Code, End, Fault},
    frame::{BODY, Frame, HEADER, HEARTBEAT, METHOD},
    method::{CHANNEL_CLOSE, CHANNEL_CLOSE_OK, CONNECTION_CLOSE, ConnectionMethod, Method, MethodId},
    publish::Publishing,
    reply::Reply,
    transaction::Transaction,
    unacked::Unacked,
};
use crate::broker::{
    Broker,
    queues::{ConsumerId, Outcome},
};

#[derive(Default)]
pub struct Channel {
    /// The broker has sent `channel.close`, and ignores all but the answer.
    pub closing: bool,
    pub mode: Mode,
    pub publishing: Publishing,
    pub consumers: HashMap<Box<[u8]>, ConsumerId>,
    pub unacked: Unacked,
    pub last_delivery_tag: u64,
    /// For the consumers to come.
    pub prefetch: u16,
    /// What the empty name stands for.
    pub last_queue: Option<String>,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Plain,
    Confirming {
        published: u64,
    },
    Transacting(Transaction),
}

/// What is left to do about a frame once the frequent cases have been dealt with.
pub enum Step<'a> {
    Done,
    Call(MethodId, Method<'a>),
}

fn out_of_place(Frame { kind, channel, .. }: Frame<'_>) -> Fault {
    match kind {
        HEADER | BODY | HEARTBEAT => Code::UnexpectedFrame.because(format!("type {kind} on channel {channel}")),
        _ => Code::FrameError.because(format!("type {kind}: unknown_frame")),
    }
}

impl Session {
    pub fn channel(&mut self, number: u16) -> &mut Channel {
        self.channels.get_mut(&number).expect("the channel is open")
    }

    pub fn reply(&mut self, channel: u16, reply: &Reply<'_>) {
        reply.put(&mut self.outgoing.buffer, channel);
    }

    /// Takes in publishes and acks, which are only gathered here and never wait.
    #[inline]
    pub fn gather<'a>(&mut self, frame: Frame<'a>) -> Result<Step<'a>, Fault> {
        let Frame { kind, channel: number, payload } = frame;
        let id = frame.method_id().unwrap_or_default();
        let parse = || Method::parse(payload).map_err(|fault| fault.blaming(id));
        let Some(channel) = self.channels.get_mut(&number) else {
            return match (kind, number) {
                (HEARTBEAT, 0) => Ok(Step::Done),
                (METHOD, _) => Ok(Step::Call(id, parse()?)),
                _ => Err(out_of_place(frame)),
            };
        };
        match kind {
            _ if channel.closing && id != CHANNEL_CLOSE && id != CHANNEL_CLOSE_OK => {}
            METHOD if channel.publishing.is_under_way() => {
                return Err(Code::UnexpectedFrame.because("expected content, got a method instead").blaming(id));
            }
            METHOD => match parse()? {
                Method::Publish(publish) => channel.publishing.begin(&publish)?,
                Method::Settle { tag, multiple, outcome } => {
                    self.gathered.settle(number, channel, tag, multiple, outcome).map_err(|fault| fault.blaming(id))?;
                }
                method => return Ok(Step::Call(id, method)),
            },
            HEADER | BODY => self.gathered.add_content(number, channel, frame, &self.terms, self.now)?,
            _ => return Err(out_of_place(frame)),
        }
        Ok(Step::Done)
    }

    /// Carries out any other method, after all that was gathered before it.
    pub async fn call(&mut self, number: u16, id: MethodId, method: Method<'_>) -> Result<(), End> {
        self.hand_over().await?;
        let is_closing = self.channels.get(&number).map(|channel| channel.closing);
        match (method, is_closing) {
            (Method::Connection(ConnectionMethod::Close), None) if number == 0 => {
                self.release_everything();
                self.reply(0, &Reply::Ok(CONNECTION_CLOSE));
                return Err(End::Closed);
            }
            // A login by password never expires, so there is nothing to renew. RabbitMQ answers the same.
            (Method::Connection(ConnectionMethod::UpdateSecret), None) if number == 0 => self.reply(0, &Reply::Ok(id)),
            (Method::ChannelOpen, None) if self.channels.len() >= self.terms.channel_max.into() => {
                let most = self.terms.channel_max;
                let why = format!("number of channels opened ({most}) has reached the negotiated channel_max ({most})");
                return Err(Code::NotAllowed.because(why).into());
            }
            (Method::ChannelOpen, None) if number > 0 => {
                self.channels.insert(number, Channel::default());
                self.reply(number, &Reply::ChannelOpenOk);
            }
            // Both sides closed the channel at once, and each answers the other.
            (Method::ChannelCloseOk, None) if number > 0 => {}
            (Method::ChannelCloseOk, Some(true)) => _ = self.channels.remove(&number),
            (Method::ChannelClose, Some(true)) => self.reply(number, &Reply::Ok(id)),
            (Method::ChannelClose, Some(false)) => {
                let shard = self.shard.clone();
                self.release_channel(&mut shard.lock(), number);
                self.channels.remove(&number);
                self.reply(number, &Reply::Ok(id));
            }
            (_, Some(true)) => {}
            (_, None) if number == 0 => {
                return Err(Code::ChannelError.because("unexpected method in connection state running").into());
            }
            (_, None) => return Err(Code::ChannelError.because("expected 'channel.open'").into()),
            (method, Some(false)) => self.call_on_open_channel(number, id, method).await?,
        }
        Ok(())
    }

    async fn call_on_open_channel(&mut self, number: u16, id: MethodId, method: Method<'_>) -> Result<(), Fault> {
        let no_wait = match method {
            Method::Topology { method, no_wait } => return self.change_topology(number, id, method, no_wait).await,
            Method::Consume(consume) => return self.consume(number, consume).await,
            Method::Cancel { tag, no_wait } => return self.cancel(number, tag, no_wait).await,
            Method::Get { queue, no_ack } => return self.get(number, queue, no_ack).await,
            Method::Qos { prefetch_size, prefetch_count, global } => {
                self.qos(number, prefetch_size, prefetch_count, global).map(|()| false)?
            }
            Method::Recover { requeue, no_wait } => self.recover(number, requeue).map(|()| no_wait)?,
            Method::ConfirmSelect { no_wait } => self.channel(number).select_confirms().map(|()| no_wait)?,
            Method::TxSelect => self.channel(number).select_transactions().map(|()| false)?,
            Method::TxCommit => self.commit(number).await.map(|()| false)?,
            Method::TxRollback => self.channel(number).roll_back().map(|()| false)?,
            Method::CancelOk => true,
            Method::AccessRequest => {
                self.reply(number, &Reply::AccessOk);
                return Ok(());
            }
            Method::ChannelFlow { active: true } => {
                self.reply(number, &Reply::FlowOk);
                return Ok(());
            }
            Method::ChannelFlow { active: false } => return Err(Code::NotImplemented.because("active=false")),
            Method::ChannelOpen => return Err(Code::ChannelError.because("second 'channel.open' seen")),
            _ => return Err(Code::CommandInvalid.because(format!("unexpected method on channel {number}"))),
        };
        if !no_wait {
            self.reply(number, &Reply::Ok(id));
        }
        Ok(())
    }

    /// Tells the client why the channel closes.
    pub fn fail_channel(&mut self, broker: &mut Broker, number: u16, fault: &Fault) {
        if self.channels.get(&number).is_some_and(|channel| !channel.closing) {
            tracing::info!(peer = %self.peer, channel = number, reason = %fault, "closed an AMQP channel");
            self.release_channel(broker, number);
            self.channel(number).closing = true;
            self.reply(number, &Reply::Close(fault));
        }
    }

    /// Ends the channel's consumers and returns what it holds. Its last confirms go out ahead of whatever follows.
    pub fn release_channel(&mut self, broker: &mut Broker, number: u16) {
        let mut channel = std::mem::take(self.channel(number));
        _ = channel.roll_back();
        self.gathered.forget_content(&channel.publishing);
        for consumer in channel.consumers.into_values() {
            self.consumers.remove(&consumer);
            broker.cancel(consumer);
        }
        broker.recall_mail(self.id, |consumer| !self.consumers.contains_key(&consumer));
        broker.share_prefetch(self.id, number, 0);
        channel.unacked.take(0, true, |tagged| broker.settle(tagged.lease, Outcome::Requeue));
        self.hold_output(broker);
        self.confirms.hold(|| self.output_waits_for);
        self.confirms.release(self.output_waits_for, &mut self.outgoing.buffer);
    }
}
