//! Which requests are served, at which versions, and by whom. ApiVersions reads the same table.

use std::ops::RangeInclusive;

use anyhow::{Context as _, Result, bail};
use bytes::{BufMut, Bytes};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader,
        api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey},
    },
    protocol::{Decodable, Encodable, HeaderVersion},
};

use super::{
    Context, admin, fetch, groups, list_offsets, metadata, offset_for_leader_epoch, produce, retired, shares,
    transactions,
};
use crate::{net::Outgoing, record::wire::put_sized};

const API_VERSIONS: RangeInclusive<i16> = 0..=4;
/// Each with its level. A client chooses by `transaction.version` whether to run its transactions as KIP-890 has it.
const FEATURES: &[(&str, i16)] = &[("transaction.version", 2)];

macro_rules! requests {
    ($($key:ident $versions:expr => $handler:path,)*) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            // As in Kafka 4, versions 0 to 2 are listed and refused: librdkafka looks for them before it compresses.
            (ApiKey::Produce, 0..=produce::NEWEST_VERSION),
            (ApiKey::Fetch, fetch::OLDEST_VERSION..=fetch::NEWEST_VERSION),
            (ApiKey::ApiVersions, API_VERSIONS),
            $((ApiKey::$key, $versions),)*
        ];

        async fn handle(context: &Context, key: ApiKey, header: &RequestHeader, mut body: Bytes, out: &mut Outgoing) -> Result<()> {
            let (version, correlation) = (header.request_api_version, header.correlation_id);
            if let Some(reply) = retired::answer(context, key, version, &body).await? {
                put_sized(&mut out.buffer, |out| {
                    out.put_i32(correlation);
                    out.put_slice(&reply);
                });
                return Ok(());
            }
            match key {
                ApiKey::Fetch => {
                    let request = Decodable::decode(&mut body, version)?;
                    fetch::handle(context, request, version, correlation, out).await;
                    Ok(())
                }
                ApiKey::ApiVersions => put_reply(out, correlation, &api_versions(), version),
                $(ApiKey::$key => {
                    let request = Decodable::decode(&mut body, version)?;
                    put_reply(out, correlation, &Box::pin($handler(context, request, version)).await, version)
                })*
                _ => bail!("{key:?} version {version} is not supported"),
            }
        }
    };
}

requests! {
    ListOffsets 1..=9 => list_offsets::handle,
    Metadata 0..=13 => metadata::handle,
    OffsetForLeaderEpoch 2..=4 => offset_for_leader_epoch::handle,

    FindCoordinator 0..=6 => groups::find_coordinator::handle,
    JoinGroup 0..=9 => groups::join_group::handle,
    SyncGroup 0..=5 => groups::sync_group::handle,
    Heartbeat 0..=4 => groups::heartbeat::handle,
    LeaveGroup 0..=5 => groups::leave_group::handle,
    ConsumerGroupHeartbeat 0..=1 => groups::consumer_group_heartbeat::handle,
    ConsumerGroupDescribe 0..=1 => groups::consumer_group_describe::handle,
    OffsetCommit 1..=10 => groups::offset_commit::handle,
    OffsetFetch 1..=10 => groups::offset_fetch::handle,
    OffsetDelete 0..=0 => groups::offset_delete::handle,
    ListGroups 0..=5 => groups::list_groups::handle,
    DescribeGroups 0..=6 => groups::describe_groups::handle,
    DeleteGroups 0..=2 => groups::delete_groups::handle,

    InitProducerId 0..=5 => transactions::init_producer_id::handle,
    AddPartitionsToTxn 0..=3 => transactions::add_partitions_to_txn::handle,
    AddOffsetsToTxn 0..=4 => transactions::add_offsets_to_txn::handle,
    TxnOffsetCommit 0..=5 => transactions::txn_offset_commit::handle,
    EndTxn 0..=5 => transactions::end_txn::handle,
    DescribeTransactions 0..=0 => transactions::describe_transactions::handle,
    ListTransactions 0..=2 => transactions::list_transactions::handle,
    DescribeProducers 0..=0 => transactions::describe_producers::handle,

    ShareGroupHeartbeat 1..=1 => shares::share_group_heartbeat::handle,
    ShareGroupDescribe 1..=1 => shares::share_group_describe::handle,
    ShareFetch 1..=2 => shares::share_fetch::handle,
    ShareAcknowledge 1..=2 => shares::share_acknowledge::handle,
    DescribeShareGroupOffsets 0..=1 => shares::describe_share_group_offsets::handle,
    AlterShareGroupOffsets 0..=0 => shares::alter_share_group_offsets::handle,
    DeleteShareGroupOffsets 0..=0 => shares::delete_share_group_offsets::handle,

    CreateTopics 0..=7 => admin::create_topics::handle,
    DeleteTopics 0..=6 => admin::delete_topics::handle,
    CreatePartitions 0..=3 => admin::create_partitions::handle,
    DeleteRecords 0..=2 => admin::delete_records::handle,
    DescribeConfigs 0..=4 => admin::describe_configs::handle,
    AlterConfigs 0..=2 => admin::alter_configs::handle,
    IncrementalAlterConfigs 0..=1 => admin::incremental_alter_configs::handle,
    DescribeCluster 0..=2 => admin::describe_cluster::handle,
    DescribeLogDirs 0..=4 => admin::describe_log_dirs::handle,
    AlterPartitionReassignments 0..=1 => admin::alter_partition_reassignments::handle,
    DescribeAcls 1..=3 => admin::describe_acls::handle,
    DescribeClientQuotas 0..=1 => admin::describe_client_quotas::handle,
    DescribeTopicPartitions 0..=0 => admin::describe_topic_partitions::handle,
    ElectLeaders 0..=2 => admin::elect_leaders::handle,
    ListConfigResources 0..=1 => admin::list_config_resources::handle,
    ListPartitionReassignments 0..=0 => admin::list_partition_reassignments::handle,
}

/// Answers any request but a Produce that can be served. An error costs the connection.
pub async fn answer(context: &mut Context, key: i16, version: i16, mut frame: Bytes, out: &mut Outgoing) -> Result<()> {
    let key = ApiKey::try_from(key).ok().with_context(|| format!("there is no request with the key {key}"))?;
    let is_served = SERVED.iter().any(|(served, versions)| *served == key && versions.contains(&version));
    if key == ApiKey::ApiVersions && !is_served {
        // The client learns from this, in the one version that all can read, what it may ask for.
        let correlation = RequestHeader::decode(&mut frame, 1)?.correlation_id;
        return put_reply(
            out,
            correlation,
            &api_versions().with_error_code(ResponseError::UnsupportedVersion.code()),
            0,
        );
    }
    if !is_served {
        bail!("{key:?} version {version} is not supported");
    }
    let mut header = RequestHeader::decode(&mut frame, key.request_header_version(version))?;
    context.client_id = header.client_id.take().unwrap_or_default();
    handle(context, key, &header, frame, out).await.with_context(|| format!("in {key:?} version {version}"))
}

fn api_versions() -> ApiVersionsResponse {
    let listed = SERVED.iter().map(|(key, versions)| {
        ApiVersion::default()
            .with_api_key(*key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    });
    let supported = FEATURES.iter().map(|&(name, level)| {
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.iter().map(|&(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(listed.collect())
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(0)
        .with_finalized_features(finalized.collect())
}

fn put_reply<R: Encodable + HeaderVersion>(
    out: &mut Outgoing,
    correlation: i32,
    reply: &R,
    version: i16,
) -> Result<()> {
    let (header, mut outcome) = (ResponseHeader::default().with_correlation_id(correlation), Ok(()));
    put_sized(&mut out.buffer, |out| {
        outcome = header.encode(out, R::header_version(version)).and_then(|()| reply.encode(out, version));
    });
    outcome
}
