//! The headers that RabbitMQ adds to a message in one queue, laid over the shared record when it is delivered.

use super::{Death, Overlay, Reason, Run};
use crate::record::{
    Offset,
    properties::{Properties, Property},
    table::{OwnedTable, Value},
};

#[derive(Clone, Copy, Debug)]
pub struct Marks<'a> {
    overlay: Option<&'a Overlay>,
    was_delayed: bool,
    pub returns: Option<u32>,
    pub stream_offset: Option<Offset>,
}

impl<'a> Marks<'a> {
    #[inline]
    pub fn of(run: &'a Run) -> Self {
        Self { overlay: run.overlay.as_deref(), was_delayed: run.was_delayed, returns: None, stream_offset: None }
    }

    /// The encoded properties with these marks, unless there are none.
    #[inline]
    pub fn lay_over(self, encoded: &[u8]) -> Option<Vec<u8>> {
        let has_any =
            self.overlay.is_some() || self.was_delayed || self.returns.is_some() || self.stream_offset.is_some();
        has_any.then(|| mark(encoded, self))
    }
}

fn mark(encoded: &[u8], Marks { overlay, was_delayed, returns, stream_offset }: Marks<'_>) -> Vec<u8> {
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
    if let Some(offset) = stream_offset {
        added.push("x-stream-offset", Value::Integer(offset.0 as i64));
    }
    // As with RabbitMQ's plugin, a delay that has been served is negative, so that it is not served again.
    if let Some(delay) =
        own.get("x-delay").filter(|_| was_delayed).and_then(|delay| delay.to_string().parse::<f64>().ok())
    {
        added.push("x-delay", Value::Integer(-delay as i64));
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
