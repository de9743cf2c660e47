//! One value of the file with its line and key, so that whoever refuses it can say where it is.

use serde_json::Value as Json;

use super::{
    error::Fault,
    variables::{self, Environment},
    yaml::Yaml,
};

pub(super) struct Setting {
    line: u64,
    key: String,
    value: Value,
}

enum Value {
    Scalar(Json),
    List(Vec<Setting>),
    Mapping(Vec<(String, Setting)>),
}

impl Setting {
    /// The whole file, with its `${VARIABLES}` filled in.
    pub fn root(yaml: Yaml, environment: Environment<'_>) -> Result<Self, Fault> {
        Self::locate(yaml, 1, String::new(), environment)
    }

    fn locate(yaml: Yaml, line: u64, key: String, environment: Environment<'_>) -> Result<Self, Fault> {
        let value = match yaml {
            Yaml::Scalar(Json::String(text)) => match variables::expand(&text, environment) {
                Ok(text) => Value::Scalar(text.into()),
                Err(problem) => return Err(Fault { line, key, problem }),
            },
            Yaml::Scalar(other) => Value::Scalar(other),
            Yaml::List(items) => {
                let items = items.into_iter().enumerate().map(|(position, item)| {
                    Self::locate(item.value, item.referenced.line(), format!("{key}[{position}]"), environment)
                });
                Value::List(items.collect::<Result<_, _>>()?)
            }
            Yaml::Mapping(entries) => {
                let entries = entries.into_iter().map(|(name, value)| {
                    let key = if key.is_empty() { name.value.clone() } else { format!("{key}.{}", name.value) };
                    Ok((name.value, Self::locate(value, name.referenced.line(), key, environment)?))
                });
                Value::Mapping(entries.collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { line, key, value })
    }

    pub fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault { line: self.line, key: self.key.clone(), problem: problem.into() }
    }

    /// A fault that shows the value beside what should have been there.
    pub fn expected(&self, wanted: &str) -> Fault {
        let found = match &self.value {
            Value::Scalar(Json::Null) => "nothing".into(),
            Value::Scalar(scalar) => scalar.to_string(),
            Value::List(items) if items.is_empty() => "an empty list".into(),
            Value::List(_) => "a list".into(),
            Value::Mapping(_) => "a mapping".into(),
        };
        self.fault(format!("expected {wanted}, found {found}"))
    }

    /// The entries of a mapping. A key with nothing under it is an empty one.
    pub fn entries(&self) -> Result<&[(String, Setting)], Fault> {
        match &self.value {
            Value::Mapping(entries) => Ok(entries),
            Value::Scalar(Json::Null) => Ok(&[]),
            _ => Err(self.expected("a mapping of `key: value`")),
        }
    }

    /// The values of `known` keys, in that order. Any other key is refused; `unsupported` ones are named as such.
    pub fn fields<const N: usize>(&self, known: [&str; N], unsupported: &[&str]) -> Result<[Option<&Self>; N], Fault> {
        let mut found = [None; N];
        for (name, setting) in self.entries()? {
            match known.iter().position(|key| key == name) {
                Some(position) => found[position] = Some(setting),
                None if unsupported.contains(&name.as_str()) => {
                    return Err(setting.fault(format!("this version of Weir does not support `{name}`: remove it")));
                }
                None => return Err(setting.fault(format!("unknown key: expected one of {}", known.join(", ")))),
            }
        }
        Ok(found)
    }

    /// The items of a list that has some. A lone value is a list of one.
    pub fn one_or_more(&self, wanted: &str) -> Result<&[Setting], Fault> {
        match &self.value {
            Value::List(items) if !items.is_empty() => Ok(items),
            Value::List(_) | Value::Scalar(Json::Null) => Err(self.expected(&format!("at least one {wanted}"))),
            _ => Ok(std::slice::from_ref(self)),
        }
    }

    /// Text that is not empty. A number is refused, since YAML does not keep how it was spelled.
    pub fn text(&self) -> Result<&str, Fault> {
        match &self.value {
            Value::Scalar(Json::String(text)) if !text.is_empty() => Ok(text),
            Value::Scalar(Json::Number(_) | Json::Bool(_)) => Err(self.expected("text (put it in quotes)")),
            _ => Err(self.expected("text")),
        }
    }

    /// Reads a scalar by its spelling, so that a number may also come from a variable.
    pub fn parse<T>(&self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Fault> {
        let parsed = match &self.value {
            Value::Scalar(Json::String(text)) => parse(text),
            Value::Scalar(scalar @ (Json::Number(_) | Json::Bool(_))) => parse(&scalar.to_string()),
            _ => None,
        };
        parsed.ok_or_else(|| self.expected(wanted))
    }

    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Scalar(scalar) => scalar.clone(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Mapping(entries) => entries.iter().map(|(name, value)| (name.as_str(), value.to_json())).collect(),
        }
    }

    /// Follows keys and list positions as far as they lead.
    pub fn descend(&self, path: &[String]) -> &Self {
        let [step, rest @ ..] = path else { return self };
        let child = match &self.value {
            Value::Scalar(_) => None,
            Value::List(items) => step.parse().ok().and_then(|position: usize| items.get(position)),
            Value::Mapping(entries) => entries.iter().find(|(name, _)| name == step).map(|(_, value)| value),
        };
        child.map_or(self, |child| child.descend(rest))
    }
}
