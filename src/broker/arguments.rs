//! Reading the arguments of a queue, an exchange or a consumer. Refusals are worded as RabbitMQ words them.

use std::{fmt::Display, sync::Arc};

use super::{Refusal, names::Name};
use crate::record::table::{Field, Table, Value};

/// Names and routing keys travel as AMQP's short strings.
const SHORT_BYTES_MAX: usize = 255;

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub subject: &'a Name,
    pub table: Table<'a>,
}

fn unacceptable(field: Field<'_>) -> String {
    format!("{{unacceptable_type,{}}}", field.type_name())
}

impl<'a> Arguments<'a> {
    pub fn invalid(self, name: &str, why: impl Display) -> Refusal {
        Refusal::Precondition(format!("invalid arg '{name}' for {}: {why}", self.subject))
    }

    pub fn read<T>(self, name: &str, parse: impl Fn(Field<'a>) -> Result<T, String>) -> Result<Option<T>, Refusal> {
        self.table.field(name).map(parse).transpose().map_err(|why| self.invalid(name, why))
    }

    pub fn integer(self, name: &str) -> Result<Option<i64>, Refusal> {
        self.read(name, |field| match field.value {
            Value::Integer(number) => Ok(number),
            _ => Err(format!("\"expected integer, got {}\"", field.type_name())),
        })
    }

    /// An integer from `least`, which is 0 or 1, to `most`.
    pub fn count(self, name: &str, least: i64, most: i64) -> Result<Option<u64>, Refusal> {
        let Some(number) = self.integer(name)? else { return Ok(None) };
        let flaw = match number {
            ..0 => "value_negative",
            _ if number < least => "value_zero",
            _ if number > most => "value_too_large",
            _ => return Ok(Some(number as u64)),
        };
        Err(self.invalid(name, format_args!("{{{flaw},{number}}}")))
    }

    pub fn flag(self, name: &str) -> Result<Option<bool>, Refusal> {
        self.read(name, |field| if let Value::Bool(set) = field.value { Ok(set) } else { Err(unacceptable(field)) })
    }

    pub fn text(self, name: &str) -> Result<Option<&'a [u8]>, Refusal> {
        self.read(name, |field| match field.value {
            Value::Text(text) if text.len() <= SHORT_BYTES_MAX => Ok(text),
            Value::Text(_) => Err(format!("it is longer than {SHORT_BYTES_MAX} bytes")),
            _ => Err(unacceptable(field)),
        })
    }

    pub fn exchange(self, name: &str) -> Result<Option<Arc<str>>, Refusal> {
        match self.table.field(name).filter(|field| !matches!(field.value, Value::Text(_))) {
            None => Ok(self.text(name)?.map(|exchange| String::from_utf8_lossy(exchange).into())),
            Some(field) => Err(Refusal::Precondition(format!(
                "invalid type '{}' for arg '{name}' in {}",
                field.type_name(),
                self.subject
            ))),
        }
    }

    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Refusal> {
        let Some(given) = self.text(name)? else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| given == word.as_bytes());
        chosen.map(|&(_, choice)| Some(choice)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.invalid(name, format_args!("'{}' is not one of {}", Value::Text(given), words.join(", ")))
        })
    }

    /// Refuses to declare the subject again with another value for `name` than `current` has.
    pub fn check_same(self, name: &str, current: Table<'_>) -> Result<(), Refusal> {
        let typed = |field: Field<'_>| format!("the value '{}' of type '{}'", field.value, field.type_name());
        let (received, current) = match (self.table.field(name), current.field(name)) {
            (None, None) => return Ok(()),
            (Some(received), None) => (typed(received), "none".into()),
            (None, Some(current)) => ("none".into(), typed(current)),
            (Some(received), Some(current)) => {
                return Refusal::unless_same(self.subject, name, received.value, current.value);
            }
        };
        Err(Refusal::inequivalent(self.subject, name, &received, &current))
    }
}
