//! AMQP field tables, with the type letters that RabbitMQ uses. They are kept as the bytes that came.

use std::{borrow::Cow, fmt};

use bytes::BufMut;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::wire::{Malformed, Reader, put_short, put_sized};

/// How deep tables and arrays may nest.
const DEPTH_MAX: usize = 64;

/// A checked table: its fields, without the length before them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    /// An integer of any width. It is written as a signed 64-bit one.
    Integer(i64),
    Float(f32),
    Double(f64),
    Decimal {
        scale: u8,
        digits: i32,
    },
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Seconds(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

/// One entry of a table.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: Value<'a>,
    encoded: &'a [u8],
}

impl Field<'_> {
    /// What RabbitMQ calls the value's type.
    pub fn type_name(&self) -> &'static str {
        match self.encoded[1 + self.name.len()] {
            b't' => "bool",
            b'b' => "byte",
            b'B' => "unsignedbyte",
            b's' => "short",
            b'u' => "unsignedshort",
            b'I' => "signedint",
            b'i' => "unsignedint",
            b'l' | b'L' => "long",
            b'f' => "float",
            b'd' => "double",
            b'D' => "decimal",
            b'S' => "longstr",
            b'x' => "binary",
            b'T' => "timestamp",
            b'A' => "array",
            b'F' => "table",
            _ => "void",
        }
    }
}

impl<'a> Reader<'a> {
    pub fn table(&mut self) -> Result<Table<'a>, Malformed> {
        Table::parse(self.long()?)
    }

    /// Reads a value without looking inside its tables and arrays.
    fn value(&mut self) -> Result<Value<'a>, Malformed> {
        Ok(match self.u8()? {
            b't' => Value::Bool(self.u8()? != 0),
            b'b' => Value::Integer(self.i8()?.into()),
            b'B' => Value::Integer(self.u8()?.into()),
            b's' => Value::Integer(self.i16()?.into()),
            b'u' => Value::Integer(self.u16()?.into()),
            b'I' => Value::Integer(self.i32()?.into()),
            b'i' => Value::Integer(self.u32()?.into()),
            b'l' | b'L' => Value::Integer(self.i64()?),
            b'f' => Value::Float(f32::from_bits(self.u32()?)),
            b'd' => Value::Double(f64::from_bits(self.u64()?)),
            b'D' => Value::Decimal { scale: self.u8()?, digits: self.i32()? },
            b'S' => Value::Text(self.long()?),
            b'x' => Value::Bytes(self.long()?),
            b'T' => Value::Seconds(self.u64()?),
            b'A' => Value::Array(Array(self.long()?)),
            b'F' => Value::Table(Table(self.long()?)),
            b'V' => Value::Void,
            _ => return Err(Malformed),
        })
    }
}

fn check(value: Value<'_>, depth: usize) -> Result<(), Malformed> {
    let (mut rest, named) = match value {
        Value::Table(Table(fields)) => (Reader(fields), true),
        Value::Array(Array(items)) => (Reader(items), false),
        _ => return Ok(()),
    };
    let depth = depth.checked_sub(1).ok_or(Malformed)?;
    while !rest.is_empty() {
        if named {
            rest.short()?;
        }
        check(rest.value()?, depth)?;
    }
    Ok(())
}

impl<'a> Table<'a> {
    pub fn parse(fields: &'a [u8]) -> Result<Self, Malformed> {
        check(Value::Table(Self(fields)), DEPTH_MAX).map(|()| Self(fields))
    }

    pub fn fields(self) -> impl Iterator<Item = Field<'a>> + Clone {
        let mut rest = Reader(self.0);
        std::iter::from_fn(move || {
            let before = rest.0;
            let (name, value) = (rest.short().ok()?, rest.value().ok()?);
            Some(Field { name, value, encoded: &before[..before.len() - rest.0.len()] })
        })
    }

    pub fn field(self, name: impl AsRef<[u8]>) -> Option<Field<'a>> {
        self.fields().find(|field| field.name == name.as_ref())
    }

    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.field(name).map(|field| field.value)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// A copy with its fields in name order, so that equal tables have equal bytes.
    pub fn sorted(self) -> OwnedTable {
        let mut fields: Vec<_> = self.fields().collect();
        fields.sort_by_key(|field| field.name);
        fields.into_iter().collect()
    }
}

impl<'a> Array<'a> {
    pub fn items(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut rest = Reader(self.0);
        std::iter::from_fn(move || rest.value().ok())
    }
}

impl<'a> Value<'a> {
    /// What protocols without types see: text as it is, numbers and booleans as their plain text, the rest as JSON.
    pub fn plain(self) -> Option<Cow<'a, [u8]>> {
        let text = match self {
            Self::Void => return None,
            Self::Text(bytes) | Self::Bytes(bytes) => return Some(bytes.into()),
            Self::Bool(truth) => truth.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => number.to_string(),
            Self::Double(number) => number.to_string(),
            Self::Decimal { scale, digits } => decimal_text(scale.into(), digits),
            Self::Seconds(seconds) => seconds.to_string(),
            Self::Array(_) | Self::Table(_) => self.to_json().to_string(),
        };
        Some(text.into_bytes().into())
    }

    /// The strings in an array.
    pub fn texts(self) -> impl Iterator<Item = &'a [u8]> {
        let array = if let Self::Array(array) = self { array } else { Array(&[]) };
        array.items().filter_map(|item| if let Self::Text(text) = item { Some(text) } else { None })
    }

    pub fn to_json(self) -> serde_json::Value {
        match self {
            Self::Void => json!(null),
            Self::Bool(truth) => json!(truth),
            Self::Integer(number) => json!(number),
            Self::Double(number) => json!(number),
            Self::Seconds(seconds) => json!(seconds),
            // Through their text, so that 0.1 stays 0.1.
            Self::Float(number) => json!(number.to_string().parse::<f64>().ok()),
            Self::Decimal { scale, digits } => json!(decimal_text(scale.into(), digits).parse::<f64>().ok()),
            Self::Text(bytes) | Self::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
            Self::Array(array) => array.items().map(Self::to_json).collect(),
            Self::Table(table) => {
                table.fields().map(|field| (String::from_utf8_lossy(field.name), field.value.to_json())).collect()
            }
        }
    }

    /// Equality as RabbitMQ's bindings see it: numbers by value, whatever their type.
    pub fn same_as(self, other: Value<'_>) -> bool {
        let number = |value| match value {
            Value::Integer(number) => Some(number as f64),
            Value::Seconds(number) => Some(number as f64),
            Value::Float(number) => Some(number.into()),
            Value::Double(number) => Some(number),
            _ => None,
        };
        match (self, other) {
            (Value::Integer(left), Value::Integer(right)) => left == right,
            (Value::Text(left) | Value::Bytes(left), Value::Text(right) | Value::Bytes(right)) => left == right,
            _ => number(self).zip(number(other)).map_or_else(|| self == other, |(left, right)| left == right),
        }
    }

    fn write(self, out: &mut Vec<u8>) {
        let mut fixed = |letter: u8, bytes: &[u8]| {
            out.push(letter);
            out.put_slice(bytes);
        };
        let (letter, bytes) = match self {
            Self::Void => return fixed(b'V', &[]),
            Self::Bool(truth) => return fixed(b't', &[truth.into()]),
            Self::Integer(number) => return fixed(b'l', &number.to_be_bytes()),
            Self::Float(number) => return fixed(b'f', &number.to_be_bytes()),
            Self::Double(number) => return fixed(b'd', &number.to_be_bytes()),
            Self::Seconds(seconds) => return fixed(b'T', &seconds.to_be_bytes()),
            Self::Decimal { scale, digits } => return fixed(b'D', &[&[scale][..], &digits.to_be_bytes()].concat()),
            Self::Text(bytes) => (b'S', bytes),
            Self::Bytes(bytes) => (b'x', bytes),
            Self::Array(Array(items)) => (b'A', items),
            Self::Table(Table(fields)) => (b'F', fields),
        };
        out.push(letter);
        put_sized(out, |out| out.put_slice(bytes));
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.plain().unwrap_or_default()))
    }
}

fn decimal_text(scale: usize, digits: i32) -> String {
    let mut text = format!("{:0>width$}", digits.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if digits < 0 { format!("-{text}") } else { text }
}

/// A table that can be added to and stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OwnedTable(Vec<u8>);

impl OwnedTable {
    pub fn view(&self) -> Table<'_> {
        Table(&self.0)
    }

    /// Adds a field. Its name has at most 255 bytes.
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        put_short(&mut self.0, name.as_ref());
        value.write(&mut self.0);
    }

    pub fn with<'v>(mut self, name: &str, value: impl Into<Value<'v>>) -> Self {
        self.push(name, value.into());
        self
    }

    pub fn push_array<'v>(&mut self, name: &str, items: impl IntoIterator<Item = Value<'v>>) {
        let mut encoded = Vec::new();
        items.into_iter().for_each(|item| item.write(&mut encoded));
        self.push(name, Value::Array(Array(&encoded)));
    }
}

/// Keeps each field's bytes, and so its type letter.
impl<'a> FromIterator<Field<'a>> for OwnedTable {
    fn from_iter<I: IntoIterator<Item = Field<'a>>>(fields: I) -> Self {
        let mut bytes = Vec::new();
        fields.into_iter().for_each(|field| bytes.put_slice(field.encoded));
        Self(bytes)
    }
}
