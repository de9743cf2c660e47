//! Declaring, binding, purging and deleting.

use std::time::Duration;

use super::{
    connection::Session,
    consume::REPLY_TO,
    fault::{Code, Fault},
    generated_name,
    method::{Flags, Link, MethodId, Topology},
    reply::Reply,
};
use crate::{
    broker::{
        Broker, Refusal,
        exchanges::{Binding, ExchangeSpec, Refilled, Target},
        names::{GENERATED_QUEUE_PREFIX, Name},
        queues::{QueueId, QueueSpec},
    },
    record::table::Table,
};

/// How long the answer to a bind waits for the history that it brings. A longer one goes on behind the answer.
const REFILL_PATIENCE: Duration = Duration::from_secs(2);

/// What a method has done, for its reply.
enum Done {
    Plain,
    Counted(u64),
    Refilling(Refilled),
    Queue { name: String, messages: u64, consumers: usize },
}

/// Whether a restart must remember it, so that the reply waits for the sync.
type Lasting = bool;

/// Removing what is not there succeeds.
fn unless_absent<T>(found: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    found.map(Some).or_else(|refusal| if matches!(refusal, Refusal::NotFound(_)) { Ok(None) } else { Err(refusal) })
}

impl Session {
    pub async fn change_topology(
        &mut self,
        number: u16,
        id: MethodId,
        method: Topology<'_>,
        no_wait: bool,
    ) -> Result<(), Fault> {
        let shard = self.shard.clone();
        let mut done = {
            let mut broker = shard.lock_routed(&self.errand_bell).await;
            let (done, lasting) = self.carry_out(&mut broker, number, method)?;
            if no_wait {
                return Ok(());
            }
            if lasting {
                self.hold_output(&mut broker);
            }
            done
        };
        if let Done::Refilling(refilled) = &mut done {
            _ = tokio::time::timeout(REFILL_PATIENCE, refilled).await;
        }
        let reply = match &done {
            Done::Plain | Done::Refilling(_) => Reply::Ok(id),
            Done::Counted(messages) => Reply::Counted(id, *messages),
            Done::Queue { name, messages, consumers } => {
                Reply::QueueDeclareOk { name, messages: *messages, consumers: *consumers }
            }
        };
        self.reply(number, &reply);
        Ok(())
    }

    fn carry_out(&mut self, broker: &mut Broker, number: u16, method: Topology<'_>) -> Result<(Done, Lasting), Fault> {
        let vhost = &*self.terms.vhost;
        Ok(match method {
            Topology::DeclareExchange { name, flags: Flags { passive: true, .. }, .. } => {
                broker.find_exchange(vhost, &name).map(|_| (Done::Plain, false))?
            }
            Topology::DeclareExchange {
                name,
                kind,
                flags: Flags { durable, auto_delete, internal, .. },
                arguments,
            } => {
                let (name, (kind, delays)) = (Name::exchange(vhost, &name), ExchangeSpec::read_type(kind, arguments)?);
                broker.declare_exchange(ExchangeSpec {
                    name,
                    kind,
                    delays,
                    durable,
                    auto_delete,
                    internal,
                    arguments: arguments.sorted(),
                })?;
                (Done::Plain, durable)
            }
            Topology::DeleteExchange { name, if_unused } => {
                broker.delete_exchange(vhost, &name, if_unused).map(|()| (Done::Plain, true))?
            }
            Topology::DeclareQueue { name, .. } if name.starts_with(REPLY_TO) => {
                // Servers ask in this way whether a requester is still there, and frameworks whether the feature is.
                let is_there =
                    name == REPLY_TO || !matches!(broker.find_queue(vhost, &name, None), Err(Refusal::NotFound(_)));
                if !is_there {
                    return Err(Code::NotFound.because(format!("no {}", Name::queue(vhost, &name))));
                }
                (Done::Queue { name: name.into(), messages: 0, consumers: 1 }, false)
            }
            Topology::DeclareQueue { name, flags, arguments } => {
                let id = self.declare_queue(broker, &name, flags, arguments)?;
                let queue = broker.queue(id).expect("it has just been declared");
                let name = queue.spec.name.name.to_string();
                self.channel(number).last_queue = Some(name.clone());
                (
                    Done::Queue { name, messages: broker.depth(id), consumers: queue.consumer_count() },
                    !flags.passive && broker.lasts(Target::Queue(id)),
                )
            }
            Topology::PurgeQueue { name } => {
                let queue = self.find_queue(broker, number, name)?;
                (Done::Counted(broker.purge_queue(queue)?), broker.lasts(Target::Queue(queue)))
            }
            Topology::DeleteQueue { name, if_unused, if_empty } => {
                match unless_absent(broker.find_queue(vhost, self.queue_name(number, &name)?, Some(self.id)))? {
                    None => (Done::Counted(0), true),
                    Some(queue) => {
                        let lasting = broker.lasts(Target::Queue(queue));
                        (Done::Counted(broker.delete_queue(queue, if_unused, if_empty)?), lasting)
                    }
                }
            }
            Topology::Bind(link) => {
                let (binding, lasting) = self.binding(broker, &self.spell_out(number, link)?)?;
                (broker.bind(binding)?.map_or(Done::Plain, Done::Refilling), lasting)
            }
            Topology::Unbind(link) => match unless_absent(self.binding(broker, &self.spell_out(number, link)?))? {
                None => (Done::Plain, true),
                Some((binding, lasting)) => {
                    broker.unbind(binding);
                    (Done::Plain, lasting)
                }
            },
        })
    }

    /// The empty name stands for the queue last declared on the channel.
    fn queue_name<'a>(&'a self, number: u16, name: &'a str) -> Result<&'a str, Fault> {
        let name = if name.is_empty() { self.channels[&number].last_queue.as_deref() } else { Some(name) };
        name.ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }

    pub fn find_queue(&self, broker: &Broker, number: u16, name: &str) -> Result<QueueId, Fault> {
        Ok(broker.find_queue(&self.terms.vhost, self.queue_name(number, name)?, Some(self.id))?)
    }

    fn declare_queue(
        &self,
        broker: &mut Broker,
        name: &str,
        flags: Flags,
        arguments: Table<'_>,
    ) -> Result<QueueId, Fault> {
        let Flags { passive, durable, exclusive, auto_delete, .. } = flags;
        if passive {
            return Ok(broker
                .find_queue(&self.terms.vhost, name, Some(self.id))
                .inspect(|&queue| broker.touch(queue))?);
        }
        if name.starts_with("amq.") {
            return Err(Code::AccessRefused.because(format!("queue name '{name}' contains reserved prefix 'amq.*'")));
        }
        let name = if name.is_empty() { &generated_name(GENERATED_QUEUE_PREFIX) } else { name };
        let (name, arguments) = (Name::queue(&self.terms.vhost, name), arguments.sorted());
        Ok(broker.declare_queue(QueueSpec { name, durable, exclusive, auto_delete, arguments }, Some(self.id))?)
    }

    /// Where the queue's name is empty, an empty key stands for that name too.
    fn spell_out<'a>(&'a self, number: u16, link: Link<'a>) -> Result<Link<'a>, Fault> {
        if !link.to_queue || !link.destination.is_empty() {
            return Ok(link);
        }
        let queue = self.queue_name(number, "")?;
        Ok(Link {
            destination: queue.into(),
            key: if link.key.is_empty() { queue.as_bytes() } else { link.key },
            ..link
        })
    }

    fn binding(&self, broker: &Broker, link: &Link<'_>) -> Result<(Binding, Lasting), Refusal> {
        let vhost = &self.terms.vhost;
        let source = broker.find_exchange(vhost, &link.source)?;
        let (target, lasting) = if link.to_queue {
            let queue = broker.find_queue(vhost, &link.destination, Some(self.id))?;
            (Target::Queue(queue), broker.lasts(Target::Queue(queue)))
        } else {
            (Target::Exchange(broker.find_exchange(vhost, &link.destination)?), true)
        };
        Ok((Binding::new(source, target, link.key, link.arguments), lasting))
    }
}
