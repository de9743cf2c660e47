//! The YAML file, read and checked in full before anything acts on it. `docs/configuration.md` is its manual.

mod destination;
mod error;
mod listeners;
mod routes;
mod setting;
#[cfg(test)]
mod tests;
mod topics;
mod variables;
mod yaml;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
pub use destination::{AwsAddress, Destination};
pub use error::{ConfigError, Fault};
pub use listeners::{Advertised, KafkaListener, Listener, Listeners};
pub use routes::{RouteConfig, Start};
use setting::Setting;
pub use topics::{Limit, PARTITIONS_MAX, PartitionBy, TOPIC_NAME_BYTES_MAX, TopicConfig, is_legal_topic};
use variables::Environment;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listeners: Listeners,
    /// Whether a listener may be reached from other machines although it checks no login.
    pub allow_anonymous: bool,
    /// AMQP virtual hosts to make, beside `/`.
    pub vhosts: Vec<String>,
    /// The largest body that an AMQP client may publish, in bytes.
    pub max_message_size: usize,
    pub topics: BTreeMap<String, TopicConfig>,
    pub routes: BTreeMap<String, RouteConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "./weir-data".into(),
            listeners: Listeners::default(),
            allow_anonymous: false,
            vhosts: Vec::new(),
            max_message_size: 16 << 20,
            topics: BTreeMap::new(),
            routes: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = path.as_ref().to_owned();
        match std::fs::read_to_string(&file) {
            Ok(text) => Self::parse(&text, &|name| std::env::var(name).ok())
                .map_err(|fault| ConfigError::Invalid { file, fault }),
            Err(reason) => Err(ConfigError::Unreadable { file, reason }),
        }
    }

    fn parse(text: &str, environment: Environment<'_>) -> Result<Self, Fault> {
        let root = Setting::root(yaml::parse(text)?, environment)?;
        let [data_dir, listeners, allow_anonymous, vhosts, max_message_size, topics, routes] = root.fields(
            ["data_dir", "listeners", "allow_anonymous", "vhosts", "max_message_size", "topics", "routes"],
            &["sources", "users", "cluster"],
        )?;

        let mut config = Self::default();
        if let Some(setting) = data_dir {
            config.data_dir = setting.text()?.into();
        }
        if let Some(setting) = allow_anonymous {
            config.allow_anonymous = setting.parse("true or false", |text| text.parse().ok())?;
        }
        if let Some(setting) = listeners {
            config.listeners = Listeners::read(setting, config.allow_anonymous)?;
        }
        if let Some(setting) = vhosts {
            let name = |text: &str| (1..=255).contains(&text.len()).then(|| text.to_owned());
            let names = setting.one_or_more("a virtual host's name, or a list of them")?.iter();
            config.vhosts =
                names.map(|vhost| vhost.parse("a name of 1 to 255 bytes", name)).collect::<Result<_, _>>()?;
        }
        if let Some(setting) = max_message_size {
            let size = |text: &str| {
                Some(text.parse::<ByteSize>().ok()?.0 as usize).filter(|size| (1..=128 << 20).contains(size))
            };
            config.max_message_size = setting.parse("a size of at most 128MiB", size)?;
        }
        if let Some(setting) = topics {
            config.topics = topics::read(setting)?;
        }
        if let Some(setting) = routes {
            config.routes = routes::read(setting)?;
        }
        Ok(config)
    }
}
