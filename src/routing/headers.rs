//! The bindings of a headers exchange.

use crate::record::{
    Record,
    properties::Properties,
    table::{Field, OwnedTable, Table, Value},
};

#[derive(Clone, Debug, PartialEq)]
pub struct HeadersRule {
    any: bool,
    wanted: OwnedTable,
}

/// A message's headers. Those from a Kafka producer have no types, so a binding is compared with them as text.
pub(super) enum MessageHeaders<'a> {
    Typed(Table<'a>),
    Text(&'a Record<'a>),
}

impl<'a> MessageHeaders<'a> {
    pub(super) fn of(record: &'a Record<'a>) -> Self {
        let properties = record.amqp_properties().and_then(|encoded| Properties::parse(encoded).ok());
        properties.map_or(Self::Text(record), |properties| Self::Typed(properties.headers()))
    }

    /// A void value asks only that the header be there.
    fn has(&self, wanted: Field<'_>) -> bool {
        match (self, wanted.value) {
            (Self::Typed(table), Value::Void) => table.get(wanted.name).is_some(),
            (Self::Typed(table), value) => table.get(wanted.name).is_some_and(|found| found.same_as(value)),
            (Self::Text(record), Value::Void) => record.headers.iter().any(|(name, _)| name == wanted.name),
            (Self::Text(record), value) => record.header(wanted.name) == value.plain().as_deref(),
        }
    }
}

impl HeadersRule {
    /// `None` if `x-match` is not one of its four modes.
    pub fn new(arguments: Table<'_>) -> Option<Self> {
        let (any, with_x) = match arguments.get("x-match") {
            None | Some(Value::Text(b"all")) => (false, false),
            Some(Value::Text(b"any")) => (true, false),
            Some(Value::Text(b"all-with-x")) => (false, true),
            Some(Value::Text(b"any-with-x")) => (true, true),
            Some(_) => return None,
        };
        let counts = |field: &Field<'_>| field.name != b"x-match" && (with_x || !field.name.starts_with(b"x-"));
        Some(Self { any, wanted: arguments.fields().filter(counts).collect() })
    }

    pub(super) fn matches(&self, headers: &MessageHeaders<'_>) -> bool {
        let mut wanted = self.wanted.view().fields();
        if self.any { wanted.any(|field| headers.has(field)) } else { wanted.all(|field| headers.has(field)) }
    }
}
