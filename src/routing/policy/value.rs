//! The values that a policy compares.

use std::cmp::Ordering;

use serde_json::Value as Json;

/// One value of an attribute, a header or a JSON field.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    /// A header, whose type the log does not keep: text, and also the number or boolean that it spells.
    Untyped(&'a str),
    /// Bytes that are not text. They exist, and equal nothing.
    Opaque,
}

impl<'a> Value<'a> {
    pub fn from_header(value: Option<&'a [u8]>) -> Self {
        value.map_or(Self::Null, |bytes| str::from_utf8(bytes).map_or(Self::Opaque, Self::Untyped))
    }

    /// `None` for an array or an object.
    pub(super) fn from_json(json: &'a Json) -> Option<Self> {
        match json {
            Json::Null => Some(Self::Null),
            Json::Bool(value) => Some(Self::Bool(*value)),
            Json::Number(number) => Number::from_json(number).map(Self::Number),
            Json::String(text) => Some(Self::Text(text)),
            Json::Array(_) | Json::Object(_) => None,
        }
    }

    pub(super) fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::Untyped(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Untyped(text) => Number::parse(text),
            _ => None,
        }
    }

    pub(super) fn boolean(self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(value),
            Self::Untyped(text) => text.parse().ok(),
            _ => None,
        }
    }
}

/// Compared by value. Integers stay exact, since 64-bit ids that differ can be one `f64`.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Real(f64),
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let real = || text.parse().ok().filter(|real: &f64| real.is_finite()).map(Self::Real);
        text.parse().ok().map(Self::Integer).or_else(real)
    }

    pub(super) fn from_json(number: &serde_json::Number) -> Option<Self> {
        number.as_i128().map(Self::Integer).or_else(|| number.as_f64().map(Self::Real))
    }

    fn as_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => left.partial_cmp(right),
            _ => self.as_f64().partial_cmp(&other.as_f64()),
        }
    }
}
