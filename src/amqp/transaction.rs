//! A channel's two modes: confirms, and transactions. A transaction takes effect in one commit of the log.

use super::{
    channel::{Channel, Mode},
    connection::Session,
    fault::{Code, Fault},
    handshake::Terms,
    publish::Publication,
    unacked::Tagged,
};
use crate::broker::{Broker, queues::Outcome};

const TRANSACTION_BYTES_MAX: usize = 256 << 20;

#[derive(Default)]
pub struct Transaction {
    publications: Vec<Publication>,
    bytes: usize,
    pub settlements: Vec<(Tagged, Outcome)>,
}

impl Transaction {
    pub fn add(&mut self, broker: &Broker, terms: &Terms, publication: Publication) -> Result<(), Fault> {
        broker.exchange_for_publishing(&terms.vhost, publication.exchange())?;
        self.bytes += publication.size();
        if self.bytes > TRANSACTION_BYTES_MAX {
            return Err(
                Code::PreconditionFailed.because(format!("a transaction holds at most {TRANSACTION_BYTES_MAX} bytes"))
            );
        }
        self.publications.push(publication);
        Ok(())
    }
}

impl Channel {
    pub fn select_confirms(&mut self) -> Result<(), Fault> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirming { published: 0 },
            Mode::Confirming { .. } => {}
            Mode::Transacting(_) => {
                return Err(Code::PreconditionFailed.because("cannot switch from tx to confirm mode"));
            }
        }
        Ok(())
    }

    pub fn select_transactions(&mut self) -> Result<(), Fault> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transacting(Transaction::default()),
            Mode::Transacting(_) => {}
            Mode::Confirming { .. } => {
                return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
            }
        }
        Ok(())
    }

    fn transaction(&mut self) -> Result<&mut Transaction, Fault> {
        match &mut self.mode {
            Mode::Transacting(transaction) => Ok(transaction),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional")),
        }
    }

    /// What the transaction settled is unacknowledged again. It is not requeued.
    pub fn roll_back(&mut self) -> Result<(), Fault> {
        let Transaction { settlements, .. } = std::mem::take(self.transaction()?);
        settlements.into_iter().for_each(|(tagged, _)| self.unacked.insert(tagged));
        Ok(())
    }
}

impl Session {
    pub async fn commit(&mut self, number: u16) -> Result<(), Fault> {
        let shard = self.shard.clone();
        let mut broker = shard.lock_routed(&self.errand_bell).await;
        // Checked first, so that an exchange that has gone since leaves nothing half done.
        let vhost = self.terms.vhost.clone();
        for publication in &self.channel(number).transaction()?.publications {
            broker.exchange_for_publishing(&vhost, publication.exchange())?;
        }
        let Transaction { publications, settlements, .. } = std::mem::take(self.channel(number).transaction()?);
        settlements.into_iter().for_each(|(tagged, outcome)| broker.settle(tagged.lease, outcome));
        let mut none_rejected = true;
        for publication in publications {
            none_rejected &= self.publish(&mut broker, publication)?;
        }
        self.hold_output(&mut broker);
        if none_rejected { Ok(()) } else { Err(Code::PreconditionFailed.because("partial tx completion")) }
    }
}
