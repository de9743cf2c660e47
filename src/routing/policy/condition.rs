//! One item of a policy's list: a literal or an operator.

use std::{
    net::IpAddr,
    ops::{Bound, RangeBounds},
};

use serde_json::Value as Json;

use super::{
    FilterError,
    value::{Number, Value},
};

const OPERATORS: [&str; 8] =
    ["prefix", "suffix", "equals-ignore-case", "wildcard", "anything-but", "numeric", "exists", "cidr"];

#[derive(Debug)]
pub(super) enum Condition {
    Null,
    Bool(bool),
    Text(String),
    Prefix(String),
    Suffix(String),
    /// Holds the text in lower case.
    IgnoringCase(String),
    /// Holds the text around the stars.
    Wildcard(Vec<String>),
    Range(Bound<Number>, Bound<Number>),
    Network(IpAddr, u32),
    AnythingBut(Vec<Condition>),
    Exists(bool),
}

impl Condition {
    pub(super) fn compile(source: &Json) -> Result<Self, FilterError> {
        match operator_of(source) {
            Some(("anything-but", operand)) => anything_but(operand),
            Some(("numeric", operand)) => numeric(operand),
            Some(("exists", Json::Bool(wanted))) => Ok(Self::Exists(*wanted)),
            Some(("exists", _)) => Err(FilterError::new("`exists` takes true or false")),
            Some(("cidr", operand)) => operand.as_str().and_then(network).ok_or_else(|| {
                FilterError::new(format!("`cidr` takes a network such as \"10.0.0.0/24\", not {operand}"))
            }),
            Some((operator, operand)) if OPERATORS.contains(&operator) => on_text(operator, operand),
            Some((operator, _)) => {
                Err(FilterError::new(format!("unknown operator `{operator}`: use one of {}", OPERATORS.join(", "))))
            }
            None => literal(source),
        }
    }

    /// Whether this looks like an operator that was meant to be in a list, rather than a nested policy.
    pub(super) fn is_operator(source: &Json) -> bool {
        operator_of(source).is_some_and(|(name, operand)| match name {
            "numeric" => numeric(operand).is_ok(),
            _ => OPERATORS.contains(&name) && !operand.is_array() && !operand.is_object(),
        })
    }

    pub(super) fn accepts_absence(&self) -> bool {
        matches!(self, Self::Exists(false))
    }

    pub(super) fn accepts(&self, value: Value<'_>) -> bool {
        let text = value.text();
        match self {
            Self::Null => matches!(value, Value::Null),
            Self::Bool(wanted) => value.boolean() == Some(*wanted),
            Self::Text(wanted) => text == Some(wanted),
            Self::Prefix(prefix) => text.is_some_and(|text| text.starts_with(prefix)),
            Self::Suffix(suffix) => text.is_some_and(|text| text.ends_with(suffix)),
            Self::IgnoringCase(wanted) => text.is_some_and(|text| lower_case(text).eq(wanted.chars())),
            Self::Wildcard(parts) => text.is_some_and(|text| fits_wildcard(parts, text)),
            Self::Range(low, high) => value.number().is_some_and(|number| (*low, *high).contains(&number)),
            Self::Network(base, length) => text
                .and_then(|text| text.parse().ok())
                .is_some_and(|address| shared_bits(*base, address) >= Some(*length)),
            Self::AnythingBut(refused) => !refused.iter().any(|condition| condition.accepts(value)),
            Self::Exists(wanted) => *wanted,
        }
    }
}

fn operator_of(source: &Json) -> Option<(&str, &Json)> {
    let object = source.as_object().filter(|object| object.len() == 1)?;
    object.iter().next().map(|(name, operand)| (name.as_str(), operand))
}

fn literal(source: &Json) -> Result<Condition, FilterError> {
    match Value::from_json(source) {
        Some(Value::Null) => Ok(Condition::Null),
        Some(Value::Bool(value)) => Ok(Condition::Bool(value)),
        Some(Value::Number(number)) => Ok(Condition::Range(Bound::Included(number), Bound::Included(number))),
        Some(Value::Text(text)) => Ok(Condition::Text(text.into())),
        _ => Err(FilterError::new(format!("expected a value, or one operator such as {{ prefix: a }}, not {source}"))),
    }
}

fn on_text(operator: &str, operand: &Json) -> Result<Condition, FilterError> {
    match (operator, operand.as_str()) {
        ("prefix", Some(text)) => Ok(Condition::Prefix(text.into())),
        ("suffix", Some(text)) => Ok(Condition::Suffix(text.into())),
        ("equals-ignore-case", Some(text)) => Ok(Condition::IgnoringCase(lower_case(text).collect())),
        ("wildcard", Some(text)) => Ok(Condition::Wildcard(split_at_stars(text))),
        _ => Err(FilterError::new(format!("`{operator}` takes text in quotes, not {operand}"))),
    }
}

fn anything_but(operand: &Json) -> Result<Condition, FilterError> {
    fn one_or_many(json: &Json) -> impl Iterator<Item = &Json> {
        json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice).iter()
    }
    let refused: Vec<_> = match operator_of(operand) {
        Some((operator @ ("prefix" | "suffix" | "equals-ignore-case" | "wildcard"), texts)) => {
            one_or_many(texts).map(|text| on_text(operator, text)).collect::<Result<_, _>>()?
        }
        Some(_) => Vec::new(),
        None => one_or_many(operand).map(literal).collect::<Result<_, _>>()?,
    };
    if refused.is_empty() {
        return Err(FilterError::new(
            "`anything-but` takes a value, a list of values, or one of prefix, suffix, equals-ignore-case and wildcard",
        ));
    }
    Ok(Condition::AnythingBut(refused))
}

fn numeric(operand: &Json) -> Result<Condition, FilterError> {
    use Bound::{Excluded, Included, Unbounded};
    let bounds = |comparison: &[Json]| {
        let [Json::String(sign), Json::Number(number)] = comparison else { return None };
        let number = Number::from_json(number)?;
        match sign.as_str() {
            "=" => Some((Included(number), Included(number))),
            ">" => Some((Excluded(number), Unbounded)),
            ">=" => Some((Included(number), Unbounded)),
            "<" => Some((Unbounded, Excluded(number))),
            "<=" => Some((Unbounded, Included(number))),
            _ => None,
        }
    };
    let comparisons: Option<Vec<_>> = operand.as_array().and_then(|terms| terms.chunks(2).map(bounds).collect());
    match comparisons.as_deref() {
        Some(&[(low, high)]) => Ok(Condition::Range(low, high)),
        Some(
            &[(low @ (Included(from) | Excluded(from)), Unbounded), (Unbounded, high @ (Included(to) | Excluded(to)))],
        ) if from < to => Ok(Condition::Range(low, high)),
        _ => Err(FilterError::new(format!(
            "`numeric` takes one bound, as [\">\", 100], or a lower and then a higher one, as [\">=\", 1, \"<\", 5], \
             not {operand}"
        ))),
    }
}

fn network(text: &str) -> Option<Condition> {
    let (base, length) = text.split_once('/')?;
    let (base, length) = (base.parse().ok()?, length.parse().ok()?);
    (Some(length) <= shared_bits(base, base)).then_some(Condition::Network(base, length))
}

/// How many leading bits two addresses of one family have in common.
fn shared_bits(left: IpAddr, right: IpAddr) -> Option<u32> {
    match (left, right) {
        (IpAddr::V4(left), IpAddr::V4(right)) => Some((left.to_bits() ^ right.to_bits()).leading_zeros()),
        (IpAddr::V6(left), IpAddr::V6(right)) => Some((left.to_bits() ^ right.to_bits()).leading_zeros()),
        _ => None,
    }
}

fn lower_case(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

/// A backslash makes the next character, a star for one, stand for itself.
fn split_at_stars(pattern: &str) -> Vec<String> {
    let (mut parts, mut part, mut characters) = (Vec::new(), String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '*' => parts.push(std::mem::take(&mut part)),
            '\\' => part.push(characters.next().unwrap_or('\\')),
            other => part.push(other),
        }
    }
    parts.push(part);
    parts
}

/// Taking the first place where each middle part fits is never wrong, so nothing is tried twice.
fn fits_wildcard(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts == [text] };
    let between = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    between
        .and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part.as_str())?.1)))
        .is_some()
}
