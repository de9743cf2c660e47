//! Bringing the stored routes into line with the file. No edit loses a place that may be wanted again.

use std::{collections::BTreeMap, sync::Arc};

use super::{Cursor, OutletId, Route, RouteChange, Source};
use crate::{
    broker::Broker,
    config::{Destination, RouteConfig, Start},
    log::PartitionId,
    record::Timestamp,
};

/// How long the cursors of a removed route, or of a topic dropped from one, are kept.
const REMEMBERED_MILLIS: Timestamp = 7 * 24 * 60 * 60 * 1000;

impl Broker {
    pub fn configure_routes(&mut self, routes: &BTreeMap<String, RouteConfig>) {
        for name in self.state.routes.sorted_keys() {
            if !routes.contains_key(&*name) {
                self.remove_route(name);
            }
        }
        routes.iter().for_each(|(name, config)| self.configure_route(name.as_str().into(), config));
    }

    pub fn outlet(&self, route: &str, destination: &Destination) -> Option<OutletId> {
        self.state.routes.get(route)?.outlets.get(&*destination.to_string()).copied()
    }

    fn remove_route(&mut self, name: Arc<str>) {
        let mut route = self.state.routes[&name].clone();
        self.drop_sources(&mut route, &[]);
        if route != self.state.routes[&name] {
            for (destination, &outlet) in &route.outlets {
                let unsent = self.route_lag(outlet);
                tracing::warn!(route = %name, %destination, unsent, "route removed; its place is kept for 7 days");
            }
            self.change(RouteChange::Saved(name, route));
        }
    }

    fn drop_sources(&self, route: &mut Route, kept: &[String]) {
        for (_, source) in route.sources.iter_mut().filter(|(topic, _)| !kept.iter().any(|kept| kept == &***topic)) {
            source.dropped.get_or_insert(self.now.wall);
        }
    }

    fn configure_route(&mut self, name: Arc<str>, config: &RouteConfig) {
        let old = self.state.routes.get(&name).cloned().unwrap_or_default();
        let new = self.edited(&old, config);
        if new == old {
            return;
        }
        for (destination, &outlet) in old.outlets.iter().filter(|(name, _)| !new.outlets.contains_key(*name)) {
            tracing::warn!(route = %name, %destination, unsent = self.route_lag(outlet), "destination removed");
        }
        // Taken before the change, since the slowest destination may be the one that is being corrected.
        let slowest = self.slowest_cursors(&old);
        self.change(RouteChange::Saved(name, new.clone()));
        for &outlet in new.outlets.values().filter(|&id| old.outlets.values().all(|old| old != id)) {
            for (&partition, cursor) in &slowest {
                self.change(RouteChange::Placed(outlet, partition, cursor.clone()));
            }
        }
        for (topic, source) in new.active_sources() {
            // A topic that comes back goes on from its cursors, and what it gained meanwhile is read in full.
            let start = if old.sources.contains_key(topic) { Start::Earliest } else { config.start };
            self.place_missing_cursors(&new, topic, source, start);
        }
    }

    fn edited(&self, old: &Route, config: &RouteConfig) -> Route {
        let mut route = Route { sources: old.sources.clone(), outlets: BTreeMap::new() };
        self.drop_sources(&mut route, &config.from);
        let since = if let Start::At(time) = config.start { Some(time) } else { None };
        for topic in &config.from {
            route.sources.entry(topic.as_str().into()).or_insert(Source { since, dropped: None }).dropped = None;
        }
        for (destination, unused) in config.to.iter().zip(self.state.next.outlet..) {
            let name: Arc<str> = destination.to_string().into();
            let outlet = old.outlets.get(&name).copied().unwrap_or(OutletId(unused));
            route.outlets.insert(name, outlet);
        }
        route
    }

    fn slowest_cursors(&self, route: &Route) -> BTreeMap<PartitionId, Cursor> {
        let mut slowest = BTreeMap::<_, Cursor>::new();
        for (&partition, cursor) in route.outlets.values().flat_map(|id| &self.state.outlets[id].cursors) {
            if slowest.get(&partition).is_none_or(|slowest| cursor.floor() < slowest.floor()) {
                slowest.insert(partition, Cursor::new(cursor.floor(), cursor.since));
            }
        }
        slowest
    }

    fn place_missing_cursors(&mut self, route: &Route, topic: &str, source: &Source, start: Start) {
        for partition in self.topic_named(topic).map(|topic| topic.partitions.clone()).unwrap_or_default() {
            let earliest = self.log.bounds(partition).start;
            let first = if start == Start::Latest { self.next_to_appear(partition).max(earliest) } else { earliest };
            for &outlet in route.outlets.values() {
                if self.state.cursor(outlet, partition).is_none() {
                    self.change(RouteChange::Placed(outlet, partition, Cursor::new(first, source.since)));
                }
            }
        }
    }

    pub(in crate::broker) fn forget_dropped_sources(&mut self) {
        let horizon = self.now.wall - REMEMBERED_MILLIS;
        let is_stale = |source: &Source| source.dropped.is_some_and(|dropped| dropped < horizon);
        let stale = self.state.routes.iter().filter(|(_, route)| route.sources.values().any(is_stale));
        for (name, mut route) in stale.map(|(name, route)| (name.clone(), route.clone())).collect::<BTreeMap<_, _>>() {
            route.sources.retain(|_, source| !is_stale(source));
            self.change(RouteChange::Saved(name, route));
        }
    }
}
