//! Virtual hosts, exchanges and bindings.

mod bind;
mod delay;
mod follow;
mod publish;
mod refill;
mod route;
mod sieve;

use std::{collections::BTreeSet, sync::Arc};

pub use bind::Binding;
pub(super) use delay::{Schedule, Turn};
use foldhash::HashMap;
pub use publish::{Envelope, Fate};
pub use refill::Refilled;
pub(super) use refill::{Brought, Refill, RefillId};
pub(super) use route::Targets;
use serde::{Deserialize, Serialize};

use super::{
    Broker, Change, Refusal, State,
    arguments::Arguments,
    names::{DEFAULT_VHOST, Name},
    queues::QueueId,
    topics::{History, TopicId},
};
use crate::{
    record::table::{OwnedTable, Table},
    routing::{Bindings, ExchangeKind},
};

const STANDARD: [(&str, ExchangeKind); 5] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];
const DELAYED: &str = "x-delayed-message";
const DELAYED_TYPE: &str = "x-delayed-type";
const ALTERNATE: &str = "alternate-exchange";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ExchangeId(u64);

/// Where a binding leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Target {
    Exchange(ExchangeId),
    Queue(QueueId),
}

/// The names in one virtual host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Host {
    #[serde(skip)]
    pub exchanges: HashMap<Arc<str>, ExchangeId>,
    #[serde(skip)]
    pub queues: HashMap<Arc<str>, QueueId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: Name,
    pub kind: ExchangeKind,
    /// Whether it holds back a message with an `x-delay` header before routing it.
    pub delays: bool,
    pub durable: bool,
    pub auto_delete: bool,
    /// Only other exchanges may send to it.
    pub internal: bool,
    pub arguments: OwnedTable,
}

#[derive(Debug, Deserialize)]
#[serde(from = "ExchangeSpec")]
pub struct Exchange {
    pub spec: ExchangeSpec,
    topic: Arc<str>,
    alternate: Option<String>,
    outbound: BTreeSet<Arc<Binding>>,
    matcher: Bindings<Target>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ExchangeChange {
    VhostAdded(Arc<str>),
    Declared(ExchangeId, Box<ExchangeSpec>),
    Deleted(ExchangeId),
    Bound(Arc<Binding>),
    Unbound(Arc<Binding>),
    Schedule(delay::ScheduleChange),
    Refill(RefillId, refill::RefillChange),
}

impl From<ExchangeChange> for Change {
    fn from(change: ExchangeChange) -> Self {
        Self::Exchange(change)
    }
}

impl ExchangeSpec {
    /// The `kind` and `delays` that a declared type stands for.
    pub fn read_type(name: &str, arguments: Table<'_>) -> Result<(ExchangeKind, bool), Refusal> {
        let (kind, why) = match name {
            DELAYED => (
                arguments.get(DELAYED_TYPE).and_then(|inner| ExchangeKind::named(&inner.to_string())),
                format!("Invalid argument, '{DELAYED_TYPE}' must be an existing exchange type"),
            ),
            _ => (ExchangeKind::named(name), format!("unknown exchange type '{name}'")),
        };
        Ok((kind.ok_or(Refusal::Precondition(why))?, name == DELAYED))
    }

    pub fn type_name(&self) -> &'static str {
        if self.delays { DELAYED } else { self.kind.name() }
    }
}

/// A number that is the target's for good, for hashing.
impl From<Target> for u64 {
    fn from(target: Target) -> Self {
        match target {
            Target::Exchange(id) => id.0 << 1,
            Target::Queue(id) => id.0 << 1 | 1,
        }
    }
}

impl From<ExchangeSpec> for Exchange {
    fn from(spec: ExchangeSpec) -> Self {
        Self {
            topic: spec.name.topic().into(),
            alternate: spec.arguments.view().get(ALTERNATE).map(|name| name.to_string()),
            outbound: BTreeSet::new(),
            matcher: Bindings::new(spec.kind, spec.arguments.view()),
            spec,
        }
    }
}

/// All but the spec is derived.
impl Serialize for Exchange {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.spec.serialize(serializer)
    }
}

impl Exchange {
    fn history(&self) -> History {
        if self.spec.auto_delete { History::None } else { History::Gift }
    }
}

impl State {
    pub(super) fn apply_to_exchanges(&mut self, change: ExchangeChange) {
        match change {
            ExchangeChange::VhostAdded(name) => self.vhosts.insert(name, Host::default()),
            ExchangeChange::Declared(id, spec) => {
                self.next.exchange = id.0 + 1;
                self.exchanges.insert(id, (*spec).into());
                self.index_exchange(id);
            }
            ExchangeChange::Deleted(id) => {
                let Exchange { spec, topic, .. } = self.exchanges.remove(&id).expect("the exchange exists");
                self.host(&spec.name.vhost).exchanges.remove(&spec.name.name);
                self.faces.remove(&topic);
            }
            ExchangeChange::Bound(binding) => {
                self.bindings.insert(binding.clone(), ());
                self.index_binding(binding);
            }
            ExchangeChange::Schedule(change) => self.schedule.row(&()).apply(change),
            ExchangeChange::Refill(id, change) => self.apply_to_refill(id, change),
            ExchangeChange::Unbound(binding) => {
                self.bindings.remove(&binding);
                self.unindex_binding(&binding);
            }
        }
    }

    pub(super) fn index_exchanges(&mut self) {
        self.schedule.get_or_insert(&(), Schedule::default).index();
        self.exchanges.sorted_keys().into_iter().for_each(|id| self.index_exchange(id));
        self.bindings.sorted_keys().into_iter().for_each(|binding| self.index_binding(binding));
    }

    fn index_exchange(&mut self, id: ExchangeId) {
        let Exchange { spec, topic, .. } = &self.exchanges[&id];
        let Name { vhost, name, .. } = spec.name.clone();
        self.faces.insert(topic.clone(), Target::Exchange(id));
        self.host(&vhost).exchanges.insert(name, id);
    }

    pub(super) fn host(&mut self, vhost: &Arc<str>) -> &mut Host {
        self.vhosts.get_unsaved(vhost).expect("the virtual host exists")
    }

    #[inline]
    pub(super) fn exchange_named(&self, vhost: &str, name: &str) -> Option<ExchangeId> {
        self.vhosts.get(vhost)?.exchanges.get(name).copied()
    }

    /// Whether a record appended to the topic of this name might reach a queue.
    pub(super) fn leads_anywhere(&self, topic: &str) -> bool {
        self.faces.get(topic).is_some_and(|face| match face {
            Target::Queue(_) => true,
            Target::Exchange(id) => !self.exchanges[id].outbound.is_empty() || self.exchanges[id].alternate.is_some(),
        })
    }
}

fn refuse_default(name: &str) -> Result<(), Refusal> {
    if name.is_empty() {
        Err(Refusal::Forbidden("operation not permitted on the default exchange".into()))
    } else {
        Ok(())
    }
}

impl Broker {
    /// Makes the default virtual host, and ends the exchanges that do not outlast a restart.
    pub(super) fn start_exchanges(&mut self) {
        self.add_vhost(DEFAULT_VHOST).expect("the default name is legal");
        for id in self.state.exchanges.sorted_keys() {
            if self.state.exchanges.get(&id).is_some_and(|exchange| !exchange.spec.durable) {
                self.remove_exchange(id);
            }
        }
    }

    pub fn has_vhost(&self, vhost: &str) -> bool {
        self.state.vhosts.get(vhost).is_some()
    }

    /// Makes a virtual host with its standard exchanges. Returns whether it was absent.
    pub fn add_vhost(&mut self, vhost: &str) -> Result<bool, Refusal> {
        if !(1..=255).contains(&vhost.len()) {
            return Err(Refusal::Precondition("the name of a virtual host has 1 to 255 bytes".into()));
        }
        if self.has_vhost(vhost) {
            return Ok(false);
        }
        self.change(ExchangeChange::VhostAdded(vhost.into()));
        for (name, kind) in STANDARD {
            let (name, arguments, [delays, auto_delete, internal]) =
                (Name::exchange(vhost, name), OwnedTable::default(), [false; 3]);
            self.add_exchange(ExchangeSpec { name, kind, delays, durable: true, auto_delete, internal, arguments });
        }
        Ok(true)
    }

    pub fn find_exchange(&self, vhost: &str, name: &str) -> Result<ExchangeId, Refusal> {
        refuse_default(name)?;
        let absent = || Refusal::NotFound(format!("no {}", Name::exchange(vhost, name)));
        self.state.exchange_named(vhost, name).ok_or_else(absent)
    }

    /// Makes the exchange and its topic, or checks that the one that exists is the same.
    pub fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<ExchangeId, Refusal> {
        let subject = &spec.name;
        let arguments = Arguments { subject, table: spec.arguments.view() };
        refuse_default(&subject.name)?;
        if let Some(id) = self.state.exchange_named(&subject.vhost, &subject.name) {
            let current = &self.state.exchanges[&id].spec;
            Refusal::unless_same(subject, "type", spec.type_name(), current.type_name())?;
            Refusal::unless_same(subject, DELAYED_TYPE, spec.kind.name(), current.kind.name())?;
            Refusal::unless_same(subject, "durable", spec.durable, current.durable)?;
            Refusal::unless_same(subject, "auto_delete", spec.auto_delete, current.auto_delete)?;
            Refusal::unless_same(subject, "internal", spec.internal, current.internal)?;
            arguments.check_same(ALTERNATE, current.arguments.view())?;
            return Ok(id);
        }
        if subject.name.starts_with("amq.") {
            return Err(Refusal::Forbidden(format!(
                "exchange name '{}' contains reserved prefix 'amq.*'",
                subject.name
            )));
        }
        arguments.exchange(ALTERNATE)?;
        spec.kind.check_arguments(spec.arguments.view()).map_err(Refusal::Precondition)?;
        let id = self.add_exchange(spec);
        self.topic_of_exchange(id);
        Ok(id)
    }

    fn add_exchange(&mut self, spec: ExchangeSpec) -> ExchangeId {
        let id = ExchangeId(self.state.next.exchange);
        self.change(ExchangeChange::Declared(id, spec.into()));
        id
    }

    fn topic_of_exchange(&mut self, id: ExchangeId) -> TopicId {
        let exchange = &self.state.exchanges[&id];
        let (topic, name, history) = (exchange.topic.clone(), exchange.spec.name.name.clone(), exchange.history());
        self.topic_behind(&topic, &name, history)
    }

    /// Leaves the exchange's records to retention. Deleting one that is absent succeeds.
    pub fn delete_exchange(&mut self, vhost: &str, name: &str, if_unused: bool) -> Result<(), Refusal> {
        refuse_default(name)?;
        if name.starts_with("amq.") {
            return Err(Refusal::Forbidden(format!("deletion of system {} not allowed", Name::exchange(vhost, name))));
        }
        let Some(id) = self.state.exchange_named(vhost, name) else { return Ok(()) };
        if if_unused && !self.state.exchanges[&id].outbound.is_empty() {
            return Err(Refusal::Precondition(format!("{} in use", Name::exchange(vhost, name))));
        }
        self.remove_exchange(id);
        Ok(())
    }
}
