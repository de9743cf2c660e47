//! Acknowledgements, as ShareFetch and ShareAcknowledge both carry them.

use super::{Address, find};
use crate::{
    broker::{
        Broker,
        queues::Outcome,
        shares::{Acknowledgement, Sharer, Verdict, limits::ACKNOWLEDGEMENTS_MAX},
    },
    kafka::{codes::Failure, wire::TopicKey},
    record::Offset,
};

const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// The first offset, the last, and either one type for them all or one for each.
pub type Typed<'a> = (i64, i64, &'a [i8]);

pub fn acknowledge<'a>(
    broker: &mut Broker,
    who: &Sharer,
    (topic, index): Address,
    batches: impl Iterator<Item = Typed<'a>>,
    may_renew: bool,
) -> Result<(), Failure> {
    let mut acknowledgements = Vec::new();
    for (first, last, types) in batches {
        let count = (0..=last).contains(&first).then(|| last.abs_diff(first) + 1);
        let count = count.filter(|&count| types.len() == 1 || types.len() as u64 == count);
        let count = count.ok_or_else(|| Failure::invalid("an acknowledgement's offsets and types do not match"))?;
        let mut start = Offset(first as u64);
        for alike in types.chunk_by(|one, next| one == next) {
            if acknowledgements.len() == ACKNOWLEDGEMENTS_MAX {
                return Err(Failure::invalid("a request holds too many acknowledgements"));
            }
            let end = start + if types.len() == 1 { count } else { alike.len() as u64 };
            acknowledgements.push(Acknowledgement { offsets: start..end, verdict: verdict(alike[0], may_renew)? });
            start = end;
        }
    }
    let partition = find(broker, TopicKey::Id(topic), index)?;
    Ok(broker.acknowledge_shared(who, partition, &acknowledgements)?)
}

fn verdict(kind: i8, may_renew: bool) -> Result<Verdict, Failure> {
    match kind {
        GAP | ACCEPT => Ok(Verdict::Settle(Outcome::Ack)),
        RELEASE => Ok(Verdict::Settle(Outcome::Requeue)),
        REJECT => Ok(Verdict::Settle(Outcome::Reject)),
        RENEW if may_renew => Ok(Verdict::Renew),
        _ => Err(Failure::invalid("the type of an acknowledgement is unknown, or a renewal was not announced")),
    }
}
