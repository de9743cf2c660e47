//! ShareFetch: acknowledges what the member held, then acquires more. The two share one wait.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use kafka_protocol::messages::{
    ShareFetchRequest, ShareFetchResponse,
    share_fetch_response::{AcquiredRecords, LeaderIdAndEpoch, PartitionData, ShareFetchableTopicResponse},
};
use tokio::time::Instant;

use super::{Address, acknowledgements::acknowledge, by_topic, find, lock_millis, sharer, step};
use crate::{
    broker::{
        Broker,
        shares::{Appetite, Patience, Portion, Sharer, Step},
    },
    kafka::{
        Context, LEADER_EPOCH, NODE_ID,
        codes::{Coded, Failure, reason},
        fetch::{REPLY_BYTES_MAX, WAIT_MAX, size},
        wire::TopicKey,
    },
    log::PartitionId,
};

const WHOLE_BATCHES: i8 = 0;
const RECORD_LIMIT: i8 = 1;

#[derive(Default)]
struct Answers(BTreeMap<Address, PartitionData>);

impl Answers {
    fn at(&mut self, address: Address) -> &mut PartitionData {
        self.0.entry(address).or_insert_with(|| {
            PartitionData::default()
                .with_partition_index(address.1)
                .with_current_leader(
                    LeaderIdAndEpoch::default().with_leader_id(*NODE_ID).with_leader_epoch(LEADER_EPOCH),
                )
                .with_records(Some(Bytes::new()))
        })
    }

    fn put(&mut self, address: Address, outcome: Result<Portion, Failure>) {
        let answer = self.at(address);
        (answer.error_code, answer.error_message) = (outcome.code(), reason(&outcome));
        let Portion { acquired, batches } = outcome.unwrap_or_default();
        let acquired = acquired.into_iter().map(|it| {
            AcquiredRecords::default()
                .with_first_offset(it.offsets.start.0 as i64)
                .with_last_offset(it.offsets.end.0 as i64 - 1)
                .with_delivery_count(it.deliveries as i16)
        });
        (answer.acquired_records, answer.records) = (acquired.collect(), Some(batches.concat().into()));
    }
}

pub async fn handle(context: &Context, request: ShareFetchRequest, _version: i16) -> ShareFetchResponse {
    let outcome = answer(context, &request).await;
    let (code, message) = (outcome.code(), reason(&outcome));
    outcome.unwrap_or_default().with_error_code(code).with_error_message(message)
}

async fn answer(context: &Context, request: &ShareFetchRequest) -> Result<ShareFetchResponse, Failure> {
    check(request)?;
    let (who, mut answers) = (sharer(request.group_id.as_ref(), request.member_id.as_ref()), Answers::default());
    let (round, commit, lock_millis) = {
        let mut broker = context.shard.lock();
        let round = enter(context, &mut broker, &who, request, &mut answers)?;
        let commit = acknowledges(request).then(|| broker.commit_and_ring(&context.bell));
        (round, commit, lock_millis(&broker, &who))
    };
    if let Some(round) = round.filter(|_| request.max_records > 0) {
        let appetite = Appetite {
            records: size(request.max_records) as u64,
            bytes: size(request.max_bytes).min(REPLY_BYTES_MAX),
            is_exact: request.share_acquire_mode == RECORD_LIMIT,
        };
        let has_failed = answers.0.values().any(|answer| answer.error_code != 0);
        let wait = if has_failed { 0 } else { size(request.max_wait_ms) as u64 };
        let patience = Patience {
            min_bytes: size(request.min_bytes).min(appetite.bytes),
            deadline: Instant::now() + Duration::from_millis(wait).min(WAIT_MAX),
            bell: &context.bell,
            cancelled: &context.draining,
        };
        let served = context.shard.fetch_shared(&who, &round, appetite, patience).await;
        let broker = context.shard.lock();
        let served = served.into_iter().filter_map(|(partition, it)| Some((broker.address_of(partition)?, it)));
        let served: Vec<_> = served.collect();
        drop(broker);
        served.into_iter().for_each(|(address, outcome)| answers.put(address, outcome.map_err(Failure::from)));
    }
    if let Some(commit) = commit {
        context.shard.until_durable(commit, &context.bell).await;
    }
    let topics = by_topic(answers.0.into_iter().map(|((topic, _), answer)| (topic, answer)));
    let topics = topics.map(|(id, all)| ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(all));
    Ok(ShareFetchResponse::default().with_acquisition_lock_timeout_ms(lock_millis).with_responses(topics.collect()))
}

fn acknowledges(request: &ShareFetchRequest) -> bool {
    request.topics.iter().flat_map(|topic| &topic.partitions).any(|it| !it.acknowledgement_batches.is_empty())
}

fn check(request: &ShareFetchRequest) -> Result<(), Failure> {
    let limits = [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms];
    if step(request.share_session_epoch) == Step::First && acknowledges(request) {
        Err(Failure::invalid("the request that opens a share session cannot acknowledge"))
    } else if request.is_renew_ack && limits != [0; 4] {
        Err(Failure::invalid("a request that renews locks cannot also fetch"))
    } else if ![WHOLE_BATCHES, RECORD_LIMIT].contains(&request.share_acquire_mode) {
        Err(Failure::invalid("the acquire mode is unknown"))
    } else {
        Ok(())
    }
}

/// Does all but the fetching. Returns the partitions to read, unless the session ends here.
fn enter(
    context: &Context,
    broker: &mut Broker,
    who: &Sharer,
    request: &ShareFetchRequest,
    answers: &mut Answers,
) -> Result<Option<Vec<PartitionId>>, Failure> {
    let step = step(request.share_session_epoch);
    broker.step_share_session(who, step, &context.bell)?;
    let named = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it)));
    let mut added = Vec::new();
    for (topic, asked) in named.clone() {
        let found = find(broker, TopicKey::Id(topic), asked.partition_index);
        answers.put((topic, asked.partition_index), found.map(|it| added.push(it)).map(|()| Portion::default()));
    }
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|&index| find(broker, TopicKey::Id(topic.topic_id), index).ok())
    });
    let forgotten: Vec<_> = forgotten.collect();
    let round = broker.steer_share_session(who, &added, &forgotten)?;
    for (topic, asked) in named.filter(|(_, asked)| !asked.acknowledgement_batches.is_empty()) {
        let batches = asked.acknowledgement_batches.iter();
        let batches = batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
        let address = (topic, asked.partition_index);
        let (outcome, answer) = (acknowledge(broker, who, address, batches, request.is_renew_ack), answers.at(address));
        (answer.acknowledge_error_code, answer.acknowledge_error_message) = (outcome.code(), reason(&outcome));
    }
    if step == Step::Last {
        broker.close_share_session(who);
    }
    Ok((step != Step::Last).then_some(round))
}
