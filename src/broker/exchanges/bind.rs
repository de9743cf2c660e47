//! Making and removing bindings, and the exchanges that go with their last one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Exchange, ExchangeChange, ExchangeId, Refilled, Target};
use crate::{
    broker::{Broker, Refusal, State},
    record::table::{OwnedTable, Table},
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Binding {
    pub(super) source: ExchangeId,
    pub(super) target: Target,
    pub(super) key: Vec<u8>,
    pub(super) arguments: OwnedTable,
}

impl Binding {
    pub fn new(source: ExchangeId, target: Target, key: &[u8], arguments: Table<'_>) -> Self {
        Self { source, target, key: key.into(), arguments: arguments.sorted() }
    }
}

impl State {
    fn source_of(&mut self, binding: &Binding) -> &mut Exchange {
        self.exchanges.get_unsaved(&binding.source).expect("a binding goes before its source")
    }

    pub(super) fn index_binding(&mut self, binding: Arc<Binding>) {
        let source = self.source_of(&binding);
        source.matcher.insert(&binding.key, binding.arguments.view(), binding.target);
        source.outbound.insert(binding.clone());
        self.inbound.entry(binding.target).or_default().insert(binding);
    }

    pub(super) fn unindex_binding(&mut self, binding: &Binding) {
        let source = self.source_of(binding);
        source.matcher.remove(&binding.key, binding.arguments.view(), binding.target);
        source.outbound.remove(binding);
        if let Some(inbound) = self.inbound.get_mut(&binding.target) {
            inbound.remove(binding);
            if inbound.is_empty() {
                self.inbound.remove(&binding.target);
            }
        }
    }
}

impl Broker {
    /// Whether it outlasts a restart, and with it the bindings to it.
    pub fn lasts(&self, target: Target) -> bool {
        match target {
            Target::Queue(id) => self.state.queues[&id].spec.lasts(),
            Target::Exchange(id) => self.state.exchanges[&id].spec.durable,
        }
    }

    /// Binding twice makes one binding. A queue that was declared with `x-start` begins to be refilled.
    pub fn bind(&mut self, binding: Binding) -> Result<Option<Refilled>, Refusal> {
        let kind = self.state.exchanges[&binding.source].spec.kind;
        kind.check_binding(&binding.key, binding.arguments.view()).map_err(Refusal::Precondition)?;
        if self.state.bindings.get(&binding).is_some() {
            return Ok(None);
        }
        let binding = Arc::new(binding);
        self.changing(self.lasts(binding.target), |broker| broker.change(ExchangeChange::Bound(binding.clone())));
        Ok(self.refill_for(&binding))
    }

    pub fn unbind(&mut self, binding: Binding) {
        if self.state.bindings.get(&binding).is_some() {
            self.changing(self.lasts(binding.target), |broker| broker.remove_bindings(vec![binding.into()]));
        }
    }

    pub(in crate::broker) fn remove_bindings_to(&mut self, target: Target) {
        self.remove_bindings(self.bindings_to(target).collect());
    }

    pub(super) fn remove_exchange(&mut self, id: ExchangeId) {
        let orphaned = self.remove_exchange_alone(id);
        self.remove_auto_deleted(orphaned);
    }

    fn bindings_to(&self, target: Target) -> impl Iterator<Item = Arc<Binding>> {
        self.state.inbound.get(&target).into_iter().flatten().cloned()
    }

    fn remove_bindings(&mut self, bindings: Vec<Arc<Binding>>) {
        let sources = bindings.iter().map(|binding| binding.source).collect();
        bindings.into_iter().for_each(|binding| self.change(ExchangeChange::Unbound(binding)));
        self.remove_auto_deleted(sources);
    }

    /// Returns the exchanges that lose a binding by it.
    fn remove_exchange_alone(&mut self, id: ExchangeId) -> Vec<ExchangeId> {
        let inbound = self.bindings_to(Target::Exchange(id)).filter(|binding| binding.source != id);
        let bindings: Vec<_> = inbound.chain(self.state.exchanges[&id].outbound.iter().cloned()).collect();
        let sources = bindings.iter().map(|binding| binding.source).collect();
        bindings.into_iter().for_each(|binding| self.change(ExchangeChange::Unbound(binding)));
        self.change(ExchangeChange::Deleted(id));
        sources
    }

    /// Removes those of `sources` that are auto-delete and have no binding left, and so on up the chain.
    fn remove_auto_deleted(&mut self, mut sources: Vec<ExchangeId>) {
        while let Some(id) = sources.pop() {
            if self.state.exchanges.get(&id).is_some_and(|source| source.spec.auto_delete && source.outbound.is_empty())
            {
                sources.extend(self.remove_exchange_alone(id));
            }
        }
    }
}
