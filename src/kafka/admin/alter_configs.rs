//! AlterConfigs: replaces all of a topic's own settings.

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, alter_configs_request::AlterConfigsResource,
    alter_configs_response::AlterConfigsResourceResponse,
};

use super::configs::Alteration;
use crate::{
    broker::{Broker, topics::Edit},
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        repeats::unambiguous,
    },
};

pub async fn handle(context: &Context, request: AlterConfigsRequest, _version: i16) -> AlterConfigsResponse {
    let alter_all = |broker: &mut Broker| {
        let resources = unambiguous(&request.resources, |it| (it.resource_type, &it.resource_name));
        let responses = resources.map(|(asked, once)| {
            let outcome = once.and_then(|()| alter(broker, asked, request.validate_only));
            AlterConfigsResourceResponse::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name.clone())
                .with_error_code(outcome.code())
                .with_error_message(reason(&outcome))
        });
        responses.collect()
    };
    AlterConfigsResponse::default().with_responses(context.shard.call(alter_all).await)
}

fn alter(broker: &mut Broker, asked: &AlterConfigsResource, is_trial: bool) -> Result<(), Failure> {
    let edits =
        asked.configs.iter().map(|it| (&*it.name, it.value.as_deref().map_or(Edit::Reset, Edit::Set))).collect();
    Alteration { resource_type: asked.resource_type, name: &asked.resource_name, replaces_all: true, edits, is_trial }
        .make(broker)
}
