//! SNS filter policies: compiled once, then asked about a message's attributes or its JSON body.

mod condition;
#[cfg(test)]
mod tests;
mod value;

use serde_json::Value as Json;

use condition::Condition;
pub use value::Value;

/// What a policy looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Flat names and values: message attributes, or a record's headers.
    Attributes,
    /// A JSON object, to any depth.
    Body,
}

/// Why a filter was refused, and where in it.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct FilterError {
    /// The keys and list positions that lead to the fault, outermost first.
    pub path: Vec<String>,
    pub problem: String,
}

impl FilterError {
    pub(super) fn new(problem: impl Into<String>) -> Self {
        Self { path: Vec::new(), problem: problem.into() }
    }

    pub(super) fn under(mut self, step: impl ToString) -> Self {
        self.path.insert(0, step.to_string());
        self
    }
}

/// A policy holds when all of its clauses do.
#[derive(Debug)]
pub struct Policy {
    clauses: Vec<Clause>,
}

#[derive(Debug)]
enum Clause {
    /// One of the key's values meets one of the conditions.
    Leaf { key: String, conditions: Vec<Condition> },
    /// The object under the key, or one of an array of them, meets the policy.
    Nested { key: String, policy: Policy },
    /// `$or`.
    AnyOf(Vec<Policy>),
}

impl Policy {
    pub fn compile(source: &Json, scope: Scope) -> Result<Self, FilterError> {
        let keys = source.as_object().ok_or_else(|| {
            FilterError::new("a filter policy maps each key to a list of values, such as { region: [eu, us] }")
        })?;
        let clauses = keys.iter().map(|(key, value)| Clause::compile(key, value, scope).map_err(|e| e.under(key)));
        Ok(Self { clauses: clauses.collect::<Result<_, _>>()? })
    }

    /// `attributes` lists the names and values. A name may repeat, as the items of an array do.
    pub fn matches_attributes<'a, I>(&self, attributes: &impl Fn() -> I) -> bool
    where
        I: Iterator<Item = (&'a [u8], Value<'a>)>,
    {
        self.clauses.iter().all(|clause| match clause {
            Clause::Leaf { key, conditions } => {
                meets(conditions, attributes().filter(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value))
            }
            Clause::Nested { .. } => false,
            Clause::AnyOf(policies) => policies.iter().any(|policy| policy.matches_attributes(attributes)),
        })
    }

    /// A body that is not a JSON object matches nothing.
    pub fn matches_body(&self, body: &[u8]) -> bool {
        serde_json::from_slice::<Json>(body).is_ok_and(|body| body.is_object() && self.matches_json(&body))
    }

    /// Anything but an object has no keys, which `exists: false` may still accept.
    fn matches_json(&self, object: &Json) -> bool {
        self.clauses.iter().all(|clause| match clause {
            Clause::Leaf { key, conditions } => {
                meets(conditions, items(object.get(key)).into_iter().filter_map(Value::from_json))
            }
            Clause::Nested { key, policy } => match items(object.get(key)).as_slice() {
                [] => policy.matches_json(&Json::Null),
                objects => objects.iter().any(|object| policy.matches_json(object)),
            },
            Clause::AnyOf(policies) => policies.iter().any(|policy| policy.matches_json(object)),
        })
    }
}

impl Clause {
    fn compile(key: &str, source: &Json, scope: Scope) -> Result<Self, FilterError> {
        match (key, source, scope) {
            ("$or", Json::Array(policies), _) if policies.len() >= 2 => {
                compile_each(policies, |policy| Policy::compile(policy, scope)).map(Self::AnyOf)
            }
            ("$or", ..) => Err(FilterError::new("`$or` takes a list of two or more policies")),
            (_, Json::Array(conditions), _) if conditions.is_empty() => {
                Err(FilterError::new("an empty list matches nothing: list the values to accept"))
            }
            (_, Json::Array(conditions), _) => {
                Ok(Self::Leaf { key: key.into(), conditions: compile_each(conditions, Condition::compile)? })
            }
            (_, Json::Object(keys), Scope::Body) if !keys.is_empty() && !Condition::is_operator(source) => {
                Ok(Self::Nested { key: key.into(), policy: Policy::compile(source, scope)? })
            }
            (_, Json::Object(_), Scope::Attributes) if !Condition::is_operator(source) => {
                Err(FilterError::new("only a policy on the body can nest: give this key a list of values"))
            }
            _ => Err(FilterError::new(format!("the values to accept go in a list: write [{source}]"))),
        }
    }
}

fn compile_each<T>(list: &[Json], compile: impl Fn(&Json) -> Result<T, FilterError>) -> Result<Vec<T>, FilterError> {
    list.iter().enumerate().map(|(position, item)| compile(item).map_err(|e| e.under(position))).collect()
}

/// Whether a key with these values (none, if it is missing) meets one of the conditions.
fn meets<'a>(conditions: &[Condition], values: impl Iterator<Item = Value<'a>>) -> bool {
    let mut values = values.peekable();
    match values.peek() {
        None => conditions.iter().any(Condition::accepts_absence),
        Some(_) => values.any(|value| conditions.iter().any(|condition| condition.accepts(value))),
    }
}

/// The value itself, or the items of an array, however deep.
fn items(value: Option<&Json>) -> smallvec::SmallVec<[&Json; 4]> {
    match value {
        Some(Json::Array(array)) => array.iter().flat_map(|item| items(Some(item))).collect(),
        other => other.into_iter().collect(),
    }
}
