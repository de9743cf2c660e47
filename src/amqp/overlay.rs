//! The headers that RabbitMQ adds to a message in one queue: the story of its deaths, and its delivery count.

use crate::{
    broker::queues::{Death, Overlay, Reason},
    record::{
        properties::{Properties, Property},
        table::{OwnedTable, Value},
    },
};

/// The encoded properties, with what differs in this queue.
pub fn lay_over(encoded: &[u8], overlay: Option<&Overlay>, returns: Option<u32>) -> Vec<u8> {
    let mut properties = Properties::parse(encoded).expect("stored properties were checked when they came");
    let (own, mut added) = (properties.headers(), OwnedTable::default());
    if let Some(Overlay { deaths, first_death: (queue, reason, exchange), .. }) = overlay {
        let tables: Vec<_> = deaths.iter().map(describe).collect();
        added.push_array("x-death", tables.iter().map(|table| Value::Table(table.view())));
        summarize(&mut added, "first", queue, *reason, exchange);
        summarize(&mut added, "last", &deaths[0].queue, deaths[0].reason, &deaths[0].exchange);
        // Or it would expire again.
        properties.set_text(Property::Expiration, None);
    }
    if let Some(returns) = returns {
        added.push("x-delivery-count", Value::Integer(returns.into()));
    }
    let kept = own.fields().filter(|field| added.view().get(field.name).is_none());
    let headers: OwnedTable = kept.chain(added.view().fields()).collect();
    properties.set_headers(headers.view());
    properties.encode()
}

fn summarize(headers: &mut OwnedTable, which: &str, queue: &str, reason: Reason, exchange: &str) {
    for (what, value) in [("exchange", exchange), ("queue", queue), ("reason", reason.name())] {
        headers.push(format!("x-{which}-death-{what}"), value.into());
    }
}

fn describe(death: &Death) -> OwnedTable {
    let mut table = OwnedTable::default()
        .with("count", Value::Integer(death.count as i64))
        .with("reason", death.reason.name())
        .with("queue", &*death.queue)
        .with("time", Value::Seconds(death.seconds))
        .with("exchange", &*death.exchange);
    table.push_array("routing-keys", death.routing_keys.iter().map(|key| Value::Text(key)));
    if let Some(ttl) = death.original_ttl_millis {
        table.push("original-expiration", ttl.to_string().as_str().into());
    }
    table
}
