//! The log on the failing disk, against a model that is a list for each partition.

use std::sync::Arc;

use proptest::prelude::*;

use super::{
    disk::{Disk, FailingDisk},
    *,
};
use crate::record::{BatchBuilder, Headers, Offset, OpenBatch, Timestamp};

const PARTITIONS: usize = 3;
const ROLL: Roll = Roll { bytes: 24_000, millis: 40 };

impl Limits {
    /// So small that a few appends take every path.
    pub const TINY: Self = Self {
        large_append: 6000,
        large_appends_max: 2,
        chunk: 5000,
        flush: 9000,
        flushes_max: 2,
        pending: 12_000,
        pending_max: 1 << 20,
        commit_max: 1 << 20,
        tail_cache: 8000,
        carried: 1500,
        carried_max: 2000,
        journal: 60_000,
    };
}

/// Stands in for the broker: it counts the appends, so that a change and its batch can be seen to commit together.
#[derive(Default)]
struct Counts(Tracked<u64, u64>);

impl Replay for Counts {
    fn load(image: &Image) -> Result<Self> {
        Tracked::load(16, image).map(Self)
    }

    fn replay(&mut self, changes: &[u8]) -> postcard::Result<()> {
        changes.iter().for_each(|&partition| *self.0.get_or_insert(&partition.into(), || 0) += 1);
        Ok(())
    }
}

struct Rig {
    disk: FailingDisk,
    open: Opened<Counts>,
    now: Timestamp,
    /// Each record's timestamp and size.
    appended: [Vec<(Timestamp, usize)>; PARTITIONS],
    acknowledged: [usize; PARTITIONS],
}

/// The first two share a stripe.
fn id(partition: u64) -> PartitionId {
    PartitionId(partition * Stripe::WIDTH / 2)
}

fn reopen(disk: &FailingDisk) -> Result<Opened<Counts>> {
    open(Arc::new(disk.clone()), Limits::TINY, Threads::None)
}

impl Rig {
    fn new(seed: u64) -> Self {
        let disk = FailingDisk::new(seed);
        Self { open: reopen(&disk).unwrap(), disk, now: 0, appended: Default::default(), acknowledged: [0; PARTITIONS] }
    }

    fn append(&mut self, partition: u64, size: usize) {
        self.now += 1;
        let mut builder = BatchBuilder::default();
        builder.push(self.now, None, Some(&vec![self.now as u8; size]), Headers::default());
        self.open.log.append(id(partition), builder.finish().unwrap(), self.now, ROLL);
        self.open.log.journal(&partition, true);
        self.open.state.replay(&[partition as u8]).unwrap();
        self.appended[partition as usize].push((self.now, size));
    }

    fn commit(&mut self) -> Result<()> {
        let Opened { log, state, storage, .. } = &mut self.open;
        log.tick();
        if let Some(commit) = log.take_commit(|image| state.0.save(16, image)) {
            log.committed(&storage.commit(commit)?);
            self.acknowledged = self.appended.each_ref().map(Vec::len);
        }
        Ok(())
    }

    fn collect_background_work(&mut self) -> Result<()> {
        self.open.storage.finished().map(|work| work.into_iter().for_each(|work| self.open.log.finished(work)))
    }

    fn read(&self, mut query: Query) -> Result<Vec<(Timestamp, usize)>> {
        let mut records = Vec::new();
        while !query.offsets.is_empty() {
            let found = match self.open.log.read(query.clone()) {
                Read::Hot(found) => found,
                Read::Cold(cold) => {
                    self.open.segments.read_cached(&cold).map_or_else(|| self.open.segments.read(&cold), Ok)?
                }
            };
            assert!(found.next > query.offsets.start, "a reader would never advance");
            query.offsets.start = found.next;
            for batch in found.split().map(|batch| OpenBatch::new(batch).unwrap()) {
                let record = batch.records().next().unwrap();
                assert!(record.value.unwrap().iter().all(|&byte| byte == record.timestamp as u8));
                records.push((record.timestamp, record.value.unwrap().len()));
            }
        }
        Ok(records)
    }

    fn read_all(&self, partition: u64) -> Result<Vec<(Timestamp, usize)>> {
        let Bounds { start, end, .. } = self.open.log.bounds(id(partition));
        self.read(Query::new(id(partition), start..end, 7000))
    }

    fn check(&self) {
        for (partition, expected) in (0..).zip(&self.appended) {
            let Bounds { start, end, .. } = self.open.log.bounds(id(partition));
            let expected = &expected[start.0 as usize..];
            assert_eq!(self.read_all(partition).unwrap(), expected);
            assert_eq!(self.open.state.0.get(&partition).copied().unwrap_or(0), end.0);
            let later = &expected[expected.len() / 2..];
            if let Some(&(since, _)) = later.first() {
                assert_eq!(self.read(Query { since, ..Query::new(id(partition), start..end, 0) }).unwrap(), later);
            }
        }
    }

    /// Starts again, perhaps dying once more on the way. What was not acknowledged may be gone.
    fn restart(&mut self, power_cut: bool, second_fault: u32) {
        if power_cut {
            self.disk.cut_power()
        } else {
            self.disk.revive()
        }
        self.disk.fail_after(second_fault);
        self.open = reopen(&self.disk).unwrap_or_else(|_| {
            self.disk.cut_power();
            reopen(&self.disk).unwrap()
        });
        self.disk.revive();
        for (partition, appended) in self.appended.iter_mut().enumerate() {
            let end = self.open.log.bounds(id(partition as u64)).end.0 as usize;
            assert!(end >= self.acknowledged[partition], "an acknowledged record was lost");
            appended.truncate(end);
            // Readers may see it now, so it must stay.
            self.acknowledged[partition] = end;
        }
        self.check();
    }

    fn fill(&mut self, appends: usize, size: usize) {
        for _ in 0..appends {
            self.append(0, size);
            self.commit().and_then(|()| self.collect_background_work()).unwrap();
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Append(u64, usize),
    Commit,
    Collect,
    Checkpoint,
    Trim(u64, Timestamp),
    Crash { after_changes: u32, power_cut: bool, second_fault: u32 },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let partition = || 0..PARTITIONS as u64;
    let step = prop_oneof![
        8 => (partition(), 0..2500usize).prop_map(|(partition, size)| Step::Append(partition, size)),
        2 => (partition(), 5000..14_000usize).prop_map(|(partition, size)| Step::Append(partition, size)),
        6 => Just(Step::Commit),
        4 => Just(Step::Collect),
        1 => Just(Step::Checkpoint),
        1 => (partition(), 0..30i64).prop_map(|(partition, age)| Step::Trim(partition, age)),
        1 => (0..14u32, any::<bool>(), 0..16u32)
            .prop_map(|(after_changes, power_cut, second_fault)| Step::Crash { after_changes, power_cut, second_fault }),
    ];
    prop::collection::vec(step, 1..200)
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn nothing_acknowledged_is_lost(seed: u64, steps in steps()) {
        let mut rig = Rig::new(seed);
        for step in steps {
            match step {
                Step::Append(partition, size) => rig.append(partition, size),
                Step::Commit => rig.commit().unwrap(),
                Step::Collect => rig.collect_background_work().unwrap(),
                Step::Checkpoint => rig.open.log.request_checkpoint(),
                Step::Trim(partition, age) => {
                    let (log, id) = (&mut rig.open.log, id(partition));
                    log.advance_start(id, log.retained_from(id, Keep { since: rig.now - age, bytes: u64::MAX }));
                    log.reclaim(id, |_| false);
                }
                Step::Crash { after_changes, power_cut, second_fault } => {
                    rig.disk.fail_after(after_changes);
                    let _ = (0..3).try_for_each(|_| rig.commit().and_then(|()| rig.collect_background_work()));
                    rig.restart(power_cut, second_fault);
                }
            }
        }
        rig.check();
        rig.restart(true, u32::MAX);
    }
}

#[test]
fn damage_to_an_acknowledged_commit_is_reported_and_nothing_is_cut() {
    let mut rig = Rig::new(1);
    rig.fill(3, 100);
    rig.disk.flip_bit("journal-0", 4096 + 100);
    let error = reopen(&rig.disk).err().unwrap().to_string();
    assert!(error.starts_with("journal-0 is damaged at byte 4096"), "{error}");
    rig.disk.flip_bit("journal-0", 4096 + 100);
    rig.restart(true, u32::MAX);
}

#[test]
fn a_quiet_moment_protects_the_last_commit_too() {
    let mut rig = Rig::new(1);
    rig.fill(1, 100);
    rig.commit().unwrap();
    rig.disk.flip_bit("journal-0", 100);
    assert!(matches!(reopen(&rig.disk), Err(Error::Damaged { position: 0, .. })));
}

#[test]
fn a_damaged_chunk_is_never_served_and_a_damaged_index_is_rebuilt() {
    let mut rig = Rig::new(1);
    rig.fill(8, 7000);
    rig.disk.flip_bit("segments/0-0.index", 70);
    rig.restart(false, u32::MAX);
    rig.disk.flip_bit("segments/0-0.segment", 8192 + 500);
    rig.open = reopen(&rig.disk).unwrap();
    let error = rig.read_all(0).unwrap_err().to_string();
    assert!(error.starts_with("segments/0-0.segment is damaged at byte 8192: offsets 1 to 1"), "{error}");
}

#[test]
fn a_large_append_is_written_once() {
    let mut rig = Rig::new(1);
    rig.fill(1, 1_000_000);
    assert!(rig.disk.used(".") < 30_000 && rig.disk.used("segments") > 1_000_000);
}

#[test]
fn memory_and_the_journal_stay_within_their_bounds() {
    let mut rig = Rig::new(1);
    rig.fill(400, 1000);
    assert!(rig.open.log.pending_bytes() + rig.open.log.cached_bytes() < 30_000);
    assert!(rig.disk.used(".") < 200_000 && rig.disk.list("checkpoints").unwrap().len() <= 8);
    rig.restart(true, u32::MAX);
}

#[test]
fn retention_by_size_frees_every_segment_but_the_one_that_is_owed() {
    let (mut rig, id) = (Rig::new(1), PartitionId(0));
    rig.fill(12, 7000);
    let log = &mut rig.open.log;
    log.advance_start(id, log.retained_from(id, Keep { since: 0, bytes: 20_000 }));
    log.reclaim(id, |offsets| offsets.contains(&Offset(4)));
    rig.commit().unwrap();
    rig.restart(true, u32::MAX);
    assert_eq!(rig.open.log.bounds(id).start, Offset(9));
    let kept = rig.read(Query::new(id, Offset(0)..Offset(12), 0)).unwrap();
    assert_eq!(kept.iter().map(|&(at, _)| at - 1).collect::<Vec<_>>(), [3, 4, 5, 9, 10, 11]);
    assert!(rig.disk.used("segments") < 7 * 8192);
}

#[test]
fn a_newer_format_and_a_second_process_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(disk::RealDisk::lock(folder.path()).unwrap());
    assert!(disk::RealDisk::lock(folder.path()).err().unwrap().to_string().contains("another Weir"));
    std::fs::write(folder.path().join("format"), "version 99\n").unwrap();
    let error = open::<Counts>(disk, Limits::default(), Threads::None).err().unwrap();
    assert!(error.to_string().contains("format 99"), "{error}");
}
