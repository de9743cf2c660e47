//! How far behind each destination is, and how it fares.

use super::OutletId;
use crate::{
    broker::Broker,
    metrics::{Family, Scrape},
};

const LABELS: &[&str] = &["route", "destination"];

impl Broker {
    /// The records that the outlet has neither sent nor passed over.
    pub fn route_lag(&self, outlet: OutletId) -> u64 {
        let cursors = self.state.active_cursors(outlet);
        cursors.map(|(partition, cursor)| cursor.count_owed(self.log.bounds(partition).durable)).sum()
    }

    pub(in crate::broker) fn collect_routes(&self, scrape: &mut Scrape) {
        let fill = |family: &mut Family, value: &dyn Fn(OutletId) -> f64| {
            for (name, route) in self.state.routes.iter().filter(|(_, route)| route.active_sources().next().is_some()) {
                for (destination, &outlet) in &route.outlets {
                    family.add([name.clone(), destination.clone()], value(outlet));
                }
            }
        };
        let tally = |outlet| self.state.outlets[&outlet].live.tally;
        let age_millis = |outlet| tally(outlet).oldest.map_or(0, |oldest| self.now.wall.saturating_sub(oldest).max(0));

        let family = scrape.gauge("weir_route_lag_records", "Records not yet sent, or not yet filtered.", LABELS);
        fill(family, &|outlet| self.route_lag(outlet) as f64);
        let family = scrape.gauge("weir_route_lag_seconds", "The age of the oldest record waiting to be sent.", LABELS);
        fill(family, &|outlet| age_millis(outlet) as f64 / 1000.0);
        let family = scrape.counter("weir_route_delivered_total", "Records that the destination took.", LABELS);
        fill(family, &|outlet| tally(outlet).delivered as f64);
        let family = scrape.counter("weir_route_dead_letters_total", "Records refused for good.", LABELS);
        fill(family, &|outlet| tally(outlet).dead_letters as f64);
        let family = scrape.counter("weir_route_failed_calls_total", "Calls to repeat, in whole or in part.", LABELS);
        fill(family, &|outlet| tally(outlet).failed_calls as f64);
    }
}
