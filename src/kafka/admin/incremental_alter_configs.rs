//! IncrementalAlterConfigs: changes the settings that it names, and leaves the rest.

use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    incremental_alter_configs_response::AlterConfigsResourceResponse,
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

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(
    context: &Context,
    request: IncrementalAlterConfigsRequest,
    _version: i16,
) -> IncrementalAlterConfigsResponse {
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
    IncrementalAlterConfigsResponse::default().with_responses(context.shard.call(alter_all).await)
}

fn alter(broker: &mut Broker, asked: &AlterConfigsResource, is_trial: bool) -> Result<(), Failure> {
    let edits = asked.configs.iter().map(|it| Ok((&*it.name, edit(it)?))).collect::<Result<_, Failure>>()?;
    Alteration { resource_type: asked.resource_type, name: &asked.resource_name, replaces_all: false, edits, is_trial }
        .make(broker)
}

fn edit(asked: &AlterableConfig) -> Result<Edit<'_>, Failure> {
    match (asked.config_operation, asked.value.as_deref()) {
        (DELETE, _) => Ok(Edit::Reset),
        (SET, Some(value)) => Ok(Edit::Set(value)),
        (APPEND, Some(value)) => Ok(Edit::Append(value)),
        (SUBTRACT, Some(value)) => Ok(Edit::Subtract(value)),
        (_, None) => Err(Failure::invalid("a setting's value cannot be null")),
        (_, Some(_)) => Err(Failure::invalid("the operation must be SET, DELETE, APPEND or SUBTRACT")),
    }
}
