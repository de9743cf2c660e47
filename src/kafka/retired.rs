//! Versions that Kafka 4 dropped, and so `kafka-protocol` lacks. Clients such as sarama send them without asking what
//! is served. Each request is read into a later version's form, and answered by the usual handler.

use anyhow::Result;
use bytes::{BufMut, Bytes};
use kafka_protocol::{
    messages::{
        ApiKey, CreateTopicsResponse, DeleteTopicsResponse, DescribeConfigsResponse, GroupId, OffsetCommitRequest,
        TopicName,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    },
    protocol::{Decodable, Encodable, StrBytes},
};

use super::{
    Context,
    admin::{configs::Source, create_topics, delete_topics, describe_configs, describe_log_dirs},
    groups::offset_commit,
    wire::Dialect,
};
use crate::record::wire::{Malformed, Reader};

const DIALECT: Dialect = Dialect { flexible: false };

/// The body of the response, or `None` if this version is not one of them.
pub async fn answer(context: &Context, key: ApiKey, version: i16, body: &Bytes) -> Result<Option<Vec<u8>>> {
    let mut out = Vec::new();
    match (key, version) {
        (ApiKey::OffsetCommit, 1) => {
            Box::pin(offset_commit::handle(context, read_offset_commit(body)?, version)).await.encode(&mut out, 2)?;
        }
        (ApiKey::CreateTopics, 0 | 1) => {
            let request = Decodable::decode(&mut if version == 0 { with_flag_off(body) } else { body.clone() }, 2)?;
            put_created(&mut out, &Box::pin(create_topics::handle(context, request, version)).await, version);
        }
        (ApiKey::DeleteTopics, 0) => {
            let request = Decodable::decode(&mut body.clone(), 1)?;
            put_deleted(&mut out, &Box::pin(delete_topics::handle(context, request, version)).await);
        }
        (ApiKey::DescribeConfigs, 0) => {
            let request = Decodable::decode(&mut with_flag_off(body), 1)?;
            put_configs(&mut out, &Box::pin(describe_configs::handle(context, request, version)).await);
        }
        (ApiKey::DescribeLogDirs, 0) => {
            let request = Decodable::decode(&mut body.clone(), 1)?;
            Box::pin(describe_log_dirs::handle(context, request, version)).await.encode(&mut out, 1)?;
        }
        _ => return Ok(None),
    }
    Ok(Some(out))
}

/// For a request whose next version added one boolean at the end.
fn with_flag_off(body: &[u8]) -> Bytes {
    [body, &[0]].concat().into()
}

fn read_offset_commit(body: &[u8]) -> Result<OffsetCommitRequest, Malformed> {
    let from = &mut Reader(body);
    let text = |from: &mut Reader| Ok(StrBytes::from(DIALECT.string(from)?.unwrap_or_default().to_owned()));
    let mut request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text(from)?))
        .with_generation_id_or_member_epoch(from.i32()?)
        .with_member_id(text(from)?);
    for _ in 0..DIALECT.count(from)? {
        let topic = request.topics.push_mut(OffsetCommitRequestTopic::default().with_name(TopicName(text(from)?)));
        for _ in 0..DIALECT.count(from)? {
            let (index, offset, _commit_time) = (from.i32()?, from.i64()?, from.i64()?);
            let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
            topic.partitions.push(partition.with_committed_offset(offset).with_committed_metadata(Some(text(from)?)));
        }
    }
    Ok(request)
}

fn put_created(out: &mut Vec<u8>, response: &CreateTopicsResponse, version: i16) {
    DIALECT.put_count(out, response.topics.len());
    for topic in &response.topics {
        DIALECT.put_string(out, Some(&topic.name));
        out.put_i16(topic.error_code);
        if version == 1 {
            DIALECT.put_string(out, topic.error_message.as_deref());
        }
    }
}

fn put_deleted(out: &mut Vec<u8>, response: &DeleteTopicsResponse) {
    DIALECT.put_count(out, response.responses.len());
    for topic in &response.responses {
        DIALECT.put_string(out, topic.name.as_ref().map(|name| name.as_str()));
        out.put_i16(topic.error_code);
    }
}

fn put_configs(out: &mut Vec<u8>, response: &DescribeConfigsResponse) {
    out.put_i32(response.throttle_time_ms);
    DIALECT.put_count(out, response.results.len());
    for resource in &response.results {
        out.put_i16(resource.error_code);
        DIALECT.put_string(out, resource.error_message.as_deref());
        out.put_i8(resource.resource_type);
        DIALECT.put_string(out, Some(&resource.resource_name));
        DIALECT.put_count(out, resource.configs.len());
        for config in &resource.configs {
            DIALECT.put_string(out, Some(&config.name));
            DIALECT.put_string(out, config.value.as_deref());
            let is_default = config.config_source == Source::Default as i8;
            out.extend([config.read_only, is_default, config.is_sensitive].map(u8::from));
        }
    }
}
