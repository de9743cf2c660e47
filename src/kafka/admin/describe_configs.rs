//! DescribeConfigs: values, where each comes from, and what it would fall back on.

use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse,
    describe_configs_request::DescribeConfigsResource,
    describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym},
};

use super::configs::{self, Entry, Resource, Source};
use crate::{
    broker::{Broker, topics::ValueKind},
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        repeats::distinct,
    },
};

pub async fn handle(context: &Context, request: DescribeConfigsRequest, _version: i16) -> DescribeConfigsResponse {
    let resources = distinct(&request.resources, |it| (it.resource_type, &it.resource_name));
    let look = |broker: &mut Broker| resources.map(|asked| (asked, entries(context, broker, asked))).collect();
    let found: Vec<_> = context.shard.call(look).await;
    let results = found.into_iter().map(|(asked, outcome)| {
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |entry: &Entry| keys.is_empty() || keys.iter().any(|key| key == entry.name);
        DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_error_code(outcome.code())
            .with_error_message(reason(&outcome))
            .with_configs(outcome.into_iter().flatten().filter(is_asked).map(|it| describe(it, &request)).collect())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn entries(context: &Context, broker: &Broker, asked: &DescribeConfigsResource) -> Result<Vec<Entry>, Failure> {
    Ok(match configs::resource(broker, asked.resource_type, &asked.resource_name)? {
        Resource::Topic(topic) => configs::topic_entries(&topic.settings).collect(),
        Resource::Group(settings) => configs::group_entries(settings).collect(),
        Resource::Broker => configs::broker_entries(context),
        Resource::AllBrokers => Vec::new(),
    })
}

fn describe(entry: Entry, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let documentation = entry.takes.filter(|_| request.include_documentation);
    DescribeConfigsResourceResult::default()
        .with_name(entry.name.into())
        .with_read_only(entry.takes.is_none())
        .with_config_source(entry.source as i8)
        .with_config_type(type_number(entry.kind))
        .with_documentation(documentation.map(|takes| format!("Takes {takes}.").into()))
        .with_synonyms(if request.include_synonyms { synonyms(&entry) } else { Vec::new() })
        .with_value(Some(entry.value.into()))
}

/// Every value that the setting has, from the one that holds to the one that it would fall back on.
fn synonyms(entry: &Entry) -> Vec<DescribeConfigsSynonym> {
    let own = (entry.source != Source::Default).then_some((entry.name, &entry.value, entry.source));
    let default = (entry.source != Source::Static).then_some((entry.default.0, &entry.default.1, Source::Default));
    let synonyms = own.into_iter().chain(default).map(|(name, value, source)| {
        DescribeConfigsSynonym::default()
            .with_name(name.into())
            .with_value(Some(value.clone().into()))
            .with_source(source as i8)
    });
    synonyms.collect()
}

fn type_number(kind: ValueKind) -> i8 {
    match kind {
        ValueKind::Boolean => 1,
        ValueKind::Text => 2,
        ValueKind::Int => 3,
        ValueKind::Long => 5,
        ValueKind::Double => 6,
        ValueKind::List => 7,
    }
}
