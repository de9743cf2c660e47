//! What lasts of a route: the topics that it reads, and how far each destination has come in them.
//!
//! Filters and addresses stay in the config file, and the sending is in `bridge`.

mod configure;
mod cursor;
mod metrics;
mod progress;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use cursor::Cursor;
pub use progress::{Stretch, Tally};
use serde::{Deserialize, Serialize};

use super::{Change, State, topics::Owed};
use crate::{
    log::PartitionId,
    record::{Offset, Timestamp},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OutletId(u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// By the topic's name, so that a topic made later, or made again, is read too.
    sources: BTreeMap<Arc<str>, Source>,
    /// By the destination's name.
    outlets: BTreeMap<Arc<str>, OutletId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Source {
    /// The route's start, if that is a time.
    since: Option<Timestamp>,
    /// When the topic, or its whole route, left the file. Its cursors then rest, and hold no retention.
    dropped: Option<Timestamp>,
}

/// One destination of one route.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outlet {
    cursors: BTreeMap<PartitionId, Cursor>,
    #[serde(skip)]
    live: progress::Live,
}

/// An outlet that reads some topic.
#[derive(Clone, Copy)]
pub struct Reader {
    outlet: OutletId,
    since: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RouteChange {
    /// Outlets and cursors that the route no longer names go with it, and so does a route with no sources.
    Saved(Arc<str>, Route),
    Placed(OutletId, PartitionId, Cursor),
    Settled(OutletId, PartitionId, Vec<Range<Offset>>),
}

impl From<RouteChange> for Change {
    fn from(change: RouteChange) -> Self {
        Self::Route(change)
    }
}

impl Route {
    fn active_sources(&self) -> impl Iterator<Item = (&Arc<str>, &Source)> {
        self.sources.iter().filter(|(_, source)| source.dropped.is_none())
    }
}

impl State {
    pub(super) fn apply_to_routes(&mut self, change: RouteChange) {
        match change {
            RouteChange::Saved(name, route) => self.save_route(name, route),
            RouteChange::Placed(outlet, partition, cursor) => {
                self.outlets.row(&outlet).cursors.insert(partition, cursor);
            }
            RouteChange::Settled(outlet, partition, settled) => {
                let cursor = self.outlets.row(&outlet).cursors.get_mut(&partition).expect("the cursor exists");
                settled.into_iter().for_each(|offsets| cursor.settle(offsets));
            }
        }
    }

    fn save_route(&mut self, name: Arc<str>, mut route: Route) {
        if route.sources.is_empty() {
            route.outlets.clear();
        }
        for (destination, id) in self.routes.remove(&name).unwrap_or_default().outlets {
            if !route.outlets.contains_key(&destination) {
                self.outlets.remove(&id);
            }
        }
        for id in route.outlets.values() {
            self.next.outlet = self.next.outlet.max(id.0 + 1);
            let mut cursors = std::mem::take(&mut self.outlets.get_or_insert(id, Outlet::default).cursors);
            cursors.retain(|&id, _| self.topic_of(id).is_some_and(|topic| route.sources.contains_key(&topic.name)));
            self.outlets.row(id).cursors = cursors;
        }
        if !route.sources.is_empty() {
            self.routes.insert(name, route);
        }
        self.index_routes();
    }

    pub(super) fn index_routes(&mut self) {
        self.route_readers.clear();
        for route in self.routes.values() {
            for (topic, &Source { since, .. }) in route.active_sources() {
                let readers = route.outlets.values().map(|&outlet| Reader { outlet, since });
                self.route_readers.entry(topic.clone()).or_default().extend(readers);
            }
        }
    }

    /// A partition that is younger than a route is read from its first record.
    pub(super) fn add_route_cursors(&mut self, partition: PartitionId) {
        for Reader { outlet, since } in self.readers_of(partition).to_vec() {
            self.outlets.row(&outlet).cursors.insert(partition, Cursor::new(Offset(0), since));
        }
    }

    pub(super) fn remove_route_cursors(&mut self, partition: PartitionId) {
        let holders = self.outlets.iter().filter(|(_, outlet)| outlet.cursors.contains_key(&partition));
        for id in holders.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.outlets.row(&id).cursors.remove(&partition);
        }
    }

    pub(super) fn add_owed_to_routes(&self, owed: &mut Owed) {
        for (partition, cursor) in self.outlets.iter().flat_map(|(&id, _)| self.active_cursors(id)) {
            cursor.owed(Offset(0)..Offset::MAX).for_each(|offsets| owed.add(partition, offsets));
        }
    }

    fn readers_of(&self, partition: PartitionId) -> &[Reader] {
        self.topic_of(partition).and_then(|topic| self.route_readers.get(&topic.name)).map_or(&[], Vec::as_slice)
    }

    /// Those in the topics that the file has the route read. A deleted topic counts until it has been sent.
    fn active_cursors(&self, outlet: OutletId) -> impl Iterator<Item = (PartitionId, &Cursor)> {
        let cursors = self.outlets.get(&outlet).into_iter().flat_map(|outlet| &outlet.cursors);
        cursors
            .map(|(&partition, cursor)| (partition, cursor))
            .filter(move |&(partition, _)| self.readers_of(partition).iter().any(|reader| reader.outlet == outlet))
    }

    fn cursor(&self, outlet: OutletId, partition: PartitionId) -> Option<&Cursor> {
        self.outlets.get(&outlet)?.cursors.get(&partition)
    }
}
