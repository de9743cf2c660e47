//! Queues: ordered references into the log, with state of their own only for messages that have left the line.

mod dead_letters;
mod dispatch;
mod enqueue;
mod list;
mod nameless;
mod overlay;
mod paging;
mod queue;
mod rules;
mod run;
mod runs;
mod sessions;
mod stream;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

pub(super) use dead_letters::keys_of;
use dead_letters::{Death, Overlay, Reason};
pub use dispatch::{Got, Outcome};
pub use enqueue::Enqueuer;
use foldhash::HashMap;
pub(super) use list::spans_of;
pub use overlay::Marks;
pub(super) use paging::read_page;
use queue::{LaneId, Move, Status};
pub use queue::{Queue, QueueChange, QueueSpec, Ticket};
use rules::Rules;
pub use rules::{QueueType, TTL_MILLIS_MAX, read_age};
pub use run::Run;
pub(super) use runs::Runs;
use serde::{Deserialize, Serialize};
pub use sessions::{ConsumerId, ConsumerTerms, Delivery, Lease, Mail, Origin, SessionId};
pub use stream::StreamStart;

use super::{
    Broker, Refusal, State,
    exchanges::{Brought, Target},
    names::Name,
    topics::{History, TRANSIT, TopicId},
};
use crate::{log::PartitionId, record::Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub(super) u64);

/// What is going on around the queues. None of it outlasts the process.
#[derive(Default)]
pub(super) struct Activity {
    next_id: u64,
    sessions: HashMap<SessionId, sessions::Session>,
    consumers: HashMap<ConsumerId, sessions::Consumer>,
    /// Queues that changed while the lock was held, to be attended to before it is released.
    stirred: Vec<QueueId>,
    alarms: BTreeSet<(Timestamp, QueueId)>,
    /// The streams that have records on their way to the disk, by partition.
    growing_streams: HashMap<PartitionId, QueueId>,
    wanting_pages: VecDeque<QueueId>,
    with_dead_letters: VecDeque<QueueId>,
    /// Set while the daemon closes its connections, which then take no auto-delete queue with them.
    draining: bool,
}

impl State {
    #[inline]
    pub(super) fn queue_named(&self, vhost: &str, name: &str) -> Option<QueueId> {
        self.vhosts.get(vhost)?.queues.get(name).copied()
    }
}

impl Broker {
    /// Ends the queues that do not outlast a restart, and takes back what the others had out.
    pub(super) fn start_queues(&mut self) {
        for id in self.state.queues.sorted_keys() {
            let queue = &self.state.queues[&id];
            if !queue.spec.lasts() {
                self.remove_queue(id);
                continue;
            }
            let was_being_read = queue.being_read;
            for (ticket, count) in queue.held_as(Status::Out).collect::<Vec<_>>() {
                self.settle(Lease { queue: id, ticket, count, consumer: None }, Outcome::Requeue);
            }
            if was_being_read {
                self.change(QueueChange::Moved(id, Move::Interrupted));
            }
            self.touch(id);
        }
    }

    /// From now on, a connection that closes is the daemon's doing and not its client's.
    pub fn begin_draining(&mut self) {
        self.activity.draining = true;
    }

    /// Records that every delivery is accounted for, so that the next start marks no other message `redelivered`.
    pub(super) fn stop_queues(&mut self) {
        for id in self.state.queues.sorted_keys() {
            if self.state.queues[&id].being_read {
                self.change(QueueChange::Moved(id, Move::BeingRead(false)));
            }
        }
    }

    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.state.queues.get(&id)
    }

    /// The queue of this name, if `session` may use it.
    pub fn find_queue(&self, vhost: &str, name: &str, session: Option<SessionId>) -> Result<QueueId, Refusal> {
        let absent = || Refusal::NotFound(format!("no {}", Name::queue(vhost, name)));
        let id = self.state.queue_named(vhost, name).ok_or_else(absent)?;
        let queue = &self.state.queues[&id];
        if queue.live.owner.is_some_and(|owner| Some(owner) != session) {
            Err(locked(&queue.spec.name))
        } else {
            Ok(id)
        }
    }

    /// Makes the queue, or checks that the one that exists is the same. An exclusive one belongs to `session`.
    pub fn declare_queue(&mut self, spec: QueueSpec, session: Option<SessionId>) -> Result<QueueId, Refusal> {
        let id = match self.find_queue(&spec.name.vhost, &spec.name.name, session) {
            Err(Refusal::NotFound(_)) => {
                spec.check()?;
                if spec.kind()? == QueueType::Stream {
                    self.check_stream_topic(&spec.name.topic())?;
                }
                self.changing(spec.lasts(), |broker| broker.add_queue(spec, session))
            }
            found => {
                let id = found?;
                self.state.queues[&id].check_equivalent(&spec)?;
                id
            }
        };
        self.touch(id);
        Ok(id)
    }

    fn add_queue(&mut self, spec: QueueSpec, session: Option<SessionId>) -> QueueId {
        let (id, owner) = (QueueId(self.state.next.queue), session.filter(|_| spec.exclusive));
        self.change(QueueChange::Declared(id, spec.into()));
        self.topic_of_queue(id);
        self.state.queues.unsaved_row(&id).live.owner = owner;
        if let Some(session) = owner.and_then(|owner| self.activity.sessions.get_mut(&owner)) {
            session.exclusive_queues.insert(id);
        }
        id
    }

    /// Where what is sent straight to the queue is kept.
    pub(super) fn topic_of_queue(&mut self, id: QueueId) -> TopicId {
        let queue = &self.state.queues[&id];
        let history = if queue.spec.auto_delete { History::None } else { History::Gift };
        match queue.live.topic.clone() {
            None => TRANSIT,
            Some(topic) if queue.kind() == QueueType::Stream => self.topic_of_stream(id, &topic),
            Some(topic) => self.topic_behind(&topic, "", history),
        }
    }

    /// The queue's topic, unless its history has been promised.
    fn gift_of(&self, id: QueueId) -> Option<TopicId> {
        let topic = self.topic_named(self.state.queues[&id].live.topic.as_ref()?)?;
        (topic.history < History::Promise).then_some(topic.id)
    }

    pub(super) fn note_brought(&mut self, id: QueueId, binding: Arc<Brought>) {
        self.change(QueueChange::Moved(id, Move::Started(binding)));
    }

    /// Notes that the queue is in use, which puts off `x-expires`, and brings its counts up to date.
    pub fn touch(&mut self, id: QueueId) {
        self.state.queues.unsaved_row(&id).live.last_used = self.now.wall;
        self.attend_to(id);
    }

    /// Drops the messages that are ready, and the queue's gift of history. Returns how many there were.
    pub fn purge_queue(&mut self, id: QueueId) -> Result<u64, Refusal> {
        self.state.queues[&id].refuse_if_stream("queue.purge")?;
        self.attend_to(id);
        let ready = self.state.queues[&id].ready();
        self.change(QueueChange::Moved(id, Move::Purged));
        if let Some(topic) = self.gift_of(id) {
            self.hide_history(topic);
        }
        self.stir(id);
        Ok(ready)
    }

    /// Returns how many messages were ready.
    pub fn delete_queue(&mut self, id: QueueId, if_unused: bool, if_empty: bool) -> Result<u64, Refusal> {
        self.attend_to(id);
        let queue = &self.state.queues[&id];
        let ready = self.depth(id);
        if if_unused && queue.consumer_count() > 0 {
            return Err(Refusal::Precondition(format!("{} in use", queue.spec.name)));
        }
        if if_empty && ready > 0 {
            return Err(Refusal::Precondition(format!("{} not empty", queue.spec.name)));
        }
        self.remove_queue(id);
        Ok(ready)
    }

    pub(super) fn remove_queue(&mut self, id: QueueId) {
        self.changing(self.state.queues[&id].spec.lasts(), |broker| broker.dismantle(id));
    }

    fn dismantle(&mut self, id: QueueId) {
        self.dismiss_readers(id);
        self.remove_bindings_to(Target::Queue(id));
        if let Some(topic) = self.gift_of(id) {
            self.delete_topic(topic);
        }
        if let Some(alarm) = self.state.queues[&id].live.alarm {
            self.activity.alarms.remove(&(alarm, id));
        }
        self.change(QueueChange::Deleted(id));
    }
}

fn locked(queue: &Name) -> Refusal {
    Refusal::Locked(format!(
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another connection or \
         the exclusive property value does not match that of the original declaration."
    ))
}
