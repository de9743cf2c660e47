//! Changing a topic's settings one by one.

use std::collections::BTreeSet;

use super::{DEFINITIONS, Settings, TopicError, ValueKind};

/// The longest name or value of a setting.
const TEXT_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Set(&'a str),
    /// Returns the setting to its default.
    Reset,
    /// Adds to a list those of these comma-separated items that it lacks.
    Append(&'a str),
    Subtract(&'a str),
}

impl Settings {
    /// These settings with every edit made, unless one of them is refused.
    pub fn edited<'a>(&self, edits: impl IntoIterator<Item = (&'a str, Edit<'a>)>) -> Result<Self, TopicError> {
        let mut own = self.own().clone();
        for (name, edit) in edits {
            let value = match edit {
                Edit::Set(value) => value.to_owned(),
                Edit::Reset => {
                    own.remove(name);
                    continue;
                }
                Edit::Append(more) => join(self.list(name)?.union(&items(more))),
                Edit::Subtract(fewer) => join(self.list(name)?.difference(&items(fewer))),
            };
            if name.len().max(value.len()) > TEXT_BYTES_MAX {
                let why = format!("a setting's name or value may have at most {TEXT_BYTES_MAX} bytes");
                return Err(TopicError::Setting(why));
            }
            own.insert(name.to_owned(), value);
        }
        own.try_into()
    }

    fn list(&self, name: &str) -> Result<BTreeSet<&str>, TopicError> {
        let definition = DEFINITIONS.iter().find(|known| known.name == name && known.kind == ValueKind::List);
        let definition = definition.ok_or_else(|| TopicError::Setting(format!("{name:.100} is not a list")))?;
        Ok(items(self.own().get(name).map_or(definition.default, String::as_str)))
    }
}

pub(super) fn items(list: &str) -> BTreeSet<&str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

fn join<'a>(items: impl Iterator<Item = &'a &'a str>) -> String {
    items.copied().collect::<Vec<_>>().join(",")
}
