//! Carrying out commits. Any error from here is fatal: what reached the disk is then unknown.

use std::{
    sync::{Arc, mpsc},
    thread,
};

use parking_lot::Mutex;

use super::{
    Commit, CommitId, Finished, Image, Receipt, Result, Segments, Stripe, Threads,
    checkpoint::{Chain, Mark},
    directory::Directory,
    disk::Space,
    error::AtFile,
    frame::Blocks,
    journal::{Content, Journal, Place},
    workers::{Line, Workers},
};

/// Freeing a batch that has gone cold takes a while, so another thread does it when there are more than this.
const FREED_HERE_MAX: usize = 64;

pub struct Storage {
    directory: Directory,
    journal: Journal,
    segments: Arc<Segments>,
    workers: Workers,
    chain: Arc<Mutex<Chain>>,
    /// A checkpoint that waits for the flushes that it relies on.
    staged: Option<(Image, Place)>,
    report: mpsc::Sender<Result<Finished>>,
    reports: mpsc::Receiver<Result<Finished>>,
    last_commit: CommitId,
}

impl Storage {
    pub(super) fn new(
        directory: Directory,
        journal: Journal,
        segments: Arc<Segments>,
        chain: Chain,
        last_commit: CommitId,
        threads: Threads,
    ) -> Self {
        let (workers, chain, (report, reports)) = (Workers::new(threads), Arc::new(chain.into()), mpsc::channel());
        Self { directory, journal, segments, workers, chain, staged: None, report, reports, last_commit }
    }

    /// Returns once the commit is durable. Work that it leaves in the background unparks this thread as it ends.
    pub fn commit(&mut self, commit: Commit) -> Result<Receipt> {
        let Commit { content, writes, flushes, removals, evicted, image, completes_image, receipt } = commit;
        if evicted.len() > FREED_HERE_MAX {
            self.workers.run(Line::Segment(Stripe(0)), |_| drop(evicted));
        }
        let side_by_side = (!writes.is_empty()).then(|| {
            let (done, outcomes) = mpsc::channel();
            for write in writes {
                let (segments, done) = (self.segments.clone(), done.clone());
                self.workers.run(Line::Segment(write.stripe), move |blocks| {
                    _ = done.send(segments.write(&write, blocks));
                });
            }
            outcomes
        });
        self.journal.append(receipt.id, &content)?;
        side_by_side.into_iter().flatten().collect::<Result<()>>()?;
        self.last_commit = receipt.id;

        for flush in flushes {
            let segments = self.segments.clone();
            self.in_background(Line::Segment(flush.stripe), move |blocks| {
                segments.write(&flush, blocks)?;
                Ok(Some(Finished::Flush(
                    flush.chunks.iter().map(|chunk| (chunk.partition, chunk.extent.end)).collect(),
                )))
            });
        }
        if !removals.is_empty() {
            let segments = self.segments.clone();
            self.in_background(Line::Chores, move |_| {
                removals.into_iter().for_each(|removal| segments.release(removal));
                Ok(None)
            });
        }
        if let Some(image) = image {
            self.staged = Some((image, self.journal.begin_checkpoint()));
        }
        if let Some((image, resume)) = self.staged.take_if(|_| completes_image) {
            let (directory, chain, mark) =
                (self.directory.clone(), self.chain.clone(), Mark { resume, whole: receipt.id });
            self.in_background(Line::Chores, move |_| {
                let mut chain = chain.lock();
                *chain = chain.append(&directory, image, mark)?;
                Ok(Some(Finished::Checkpoint))
            });
        }
        Ok(receipt)
    }

    fn in_background(
        &mut self,
        line: Line,
        job: impl FnOnce(&mut Blocks) -> Result<Option<Finished>> + Send + 'static,
    ) {
        let (report, committer) = (self.report.clone(), thread::current());
        self.workers.run(line, move |blocks| {
            if let Some(outcome) = job(blocks).transpose() {
                _ = report.send(outcome);
                committer.unpark();
            }
        });
    }

    /// The background work that has ended since the last call, for [`super::Log::finished`].
    pub fn finished(&mut self) -> Result<Vec<Finished>> {
        let finished: Vec<_> = self.reports.try_iter().collect::<Result<_>>()?;
        if finished.iter().any(|work| matches!(work, Finished::Checkpoint)) {
            self.journal.end_checkpoint();
        }
        Ok(finished)
    }

    pub fn space(&self) -> Result<Space> {
        self.directory.disk.space().at(".")
    }

    /// Gives back the space that the journal keeps for reuse.
    pub fn shrink_journal(&mut self) -> Result<()> {
        self.journal.shrink()
    }

    /// Records that the last commit is whole, so that damage to it cannot pass for a torn write.
    pub fn close(mut self) -> Result<()> {
        self.workers.finish();
        self.finished()?;
        self.journal.append(self.last_commit.next(), &Content::default())?;
        self.journal.shrink()
    }
}
