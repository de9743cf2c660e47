//! Bringing the broker's topics into line with the file's.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::{
    broker::{
        Broker,
        topics::{History, PARTITION_BY, Settings},
    },
    config::{Limit, PartitionBy, TopicConfig},
};

/// Changes nothing unless every topic can be as the file says. What the file leaves out stays as it is.
pub fn apply(broker: &mut Broker, topics: &BTreeMap<String, TopicConfig>) -> Result<()> {
    let plan = |(name, config)| plan(broker, name, config).with_context(|| format!("topics.{name}"));
    let plans = topics.iter().map(|(name, config)| plan((name.as_str(), config))).collect::<Result<Vec<_>>>()?;
    for (name, (partitions, settings)) in topics.keys().zip(plans) {
        let id = broker.ensure_topic(name, History::Promise);
        broker.configure_topic(id, settings);
        if broker.topic(id).is_some_and(|topic| topic.partitions.len() < partitions) {
            broker.grow_topic(id, partitions)?;
        }
    }
    Ok(())
}

fn plan(broker: &Broker, name: &str, config: &TopicConfig) -> Result<(usize, Settings)> {
    let topic = broker.topic_named(name);
    let present = topic.map_or(1, |topic| topic.partitions.len());
    let partitions = config.partitions.map_or(present, |count| count as usize);
    ensure!(partitions >= present, "it has {present} partitions, which cannot become fewer: set `partitions` to that");
    if partitions > present {
        topic.map_or_else(
            || broker.check_new_topic(name, partitions),
            |topic| broker.check_growth_of(topic, partitions),
        )?;
    }

    let limit = |limit: Option<u128>| limit.and_then(|most| i64::try_from(most).ok()).unwrap_or(-1).to_string();
    let millis = config.retention.map(|kept| if let Limit::At(time) = kept { Some(time.as_millis()) } else { None });
    let bytes = config.retention_size.map(|kept| if let Limit::At(size) = kept { Some(size.into()) } else { None });
    let partition_by = config.partition_by.as_ref().map(|by| match by {
        PartitionBy::Header(name) => format!("header:{name}"),
        PartitionBy::Field(path) => format!("field:{path}"),
    });
    let given =
        [("retention.ms", millis.map(limit)), ("retention.bytes", bytes.map(limit)), (PARTITION_BY, partition_by)];
    let mut own = topic.map(|topic| topic.settings.own().clone()).unwrap_or_default();
    own.extend(given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    Ok((partitions, own.try_into()?))
}
