//! A disk in memory that fails on cue, and loses, tears and reorders whatever was not synced.

use std::{collections::BTreeMap, io, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use super::{Access, BLOCK, Disk, File, Space};

#[derive(Clone)]
pub struct FailingDisk(Arc<Mutex<Machine>>);

struct Machine {
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    files: Vec<Content>,
    /// How many more changes succeed before every call fails.
    fuse: Option<u32>,
    blown: bool,
    free: u64,
    dice: u64,
}

#[derive(Default)]
struct Content {
    now: Vec<u8>,
    synced: Vec<u8>,
    unsynced_blocks: Vec<usize>,
}

impl FailingDisk {
    pub const TOTAL: u64 = 100 << 30;

    pub fn new(seed: u64) -> Self {
        let (names, synced_names, files) = Default::default();
        let machine = Machine { names, synced_names, files, fuse: None, blown: false, free: Self::TOTAL, dice: seed };
        Self(Arc::new(Mutex::new(machine)))
    }

    pub fn fail_after(&self, changes: u32) {
        self.0.lock().fuse = Some(changes);
    }

    pub fn set_free(&self, bytes: u64) {
        self.0.lock().free = bytes;
    }

    /// As after `kill -9`: the disk works again, and what was not synced is still there, still unsynced.
    pub fn revive(&self) {
        let mut machine = self.0.lock();
        (machine.fuse, machine.blown) = (None, false);
    }

    /// Each unsynced block is kept, lost or garbled, and each unsynced change to a folder is kept or lost.
    pub fn cut_power(&self) {
        self.revive();
        let Machine { names, synced_names, files, dice, .. } = &mut *self.0.lock();
        for name in names.keys().chain(synced_names.keys()).cloned().collect::<Vec<_>>() {
            match (roll(dice, 2), names.get(&name)) {
                (0, _) => {}
                (_, Some(&file)) => _ = synced_names.insert(name, file),
                (_, None) => _ = synced_names.remove(&name),
            }
        }
        names.clone_from(synced_names);
        for Content { now, synced, unsynced_blocks } in files {
            if roll(dice, 4) > 0 {
                synced.resize(now.len(), 0);
            }
            let gentle = roll(dice, 2) == 0;
            for block in unsynced_blocks.drain(..) {
                let span = block * BLOCK..((block + 1) * BLOCK).min(now.len()).min(synced.len());
                match roll(dice, 3) {
                    _ if span.is_empty() => {}
                    0 if !gentle => {}
                    1 if !gentle => synced[span].fill_with(|| roll(dice, 256) as u8),
                    _ => synced[span.clone()].copy_from_slice(&now[span]),
                }
            }
            now.clone_from(synced);
        }
    }

    pub fn flip_bit(&self, name: &str, position: usize) {
        let mut machine = self.0.lock();
        let file = machine.names[name];
        let Content { now, synced, .. } = &mut machine.files[file];
        now[position] ^= 1;
        synced.clone_from(now);
    }

    /// The bytes in all the files of a folder.
    pub fn used(&self, folder: &str) -> usize {
        let machine = self.0.lock();
        let inside = machine.names.iter().filter(|(name, _)| folder_of(name) == folder);
        inside.map(|(_, &file)| machine.files[file].now.len()).sum()
    }

    fn working(&self) -> io::Result<MutexGuard<'_, Machine>> {
        Some(self.0.lock()).filter(|machine| !machine.blown).ok_or_else(|| io::Error::other("the disk has failed"))
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.0.lock();
        machine.blown |= machine.fuse == Some(0);
        machine.fuse = machine.fuse.map(|left| left.saturating_sub(1));
        drop(machine);
        self.working()
    }
}

fn roll(dice: &mut u64, sides: u64) -> u64 {
    *dice = dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*dice >> 33) % sides
}

fn plain(name: &str) -> &str {
    name.trim_start_matches("./")
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

impl Disk for FailingDisk {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let found = self.working()?.names.get(plain(name)).copied();
        let file = match found {
            Some(file) => file,
            None if access == Access::Read => return Err(io::ErrorKind::NotFound.into()),
            None => {
                let mut machine = self.changing()?;
                let file = machine.files.len();
                machine.files.push(Content::default());
                machine.names.insert(plain(name).into(), file);
                file
            }
        };
        Ok(Box::new(Handle { disk: self.clone(), file, access }))
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        self.changing().map(drop)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let machine = self.working()?;
        let inside = machine.names.keys().filter(|name| folder_of(name) == folder);
        Ok(inside.filter_map(|name| name.rsplit('/').next().map(String::from)).collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.changing()?;
        let file = machine.names.remove(plain(from)).ok_or(io::ErrorKind::NotFound)?;
        // A renaming is atomic, so the old name cannot outlive it.
        machine.synced_names.remove(plain(from));
        machine.names.insert(plain(to).into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.changing()?.names.remove(plain(name)).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let Machine { names, synced_names, .. } = &mut *self.changing()?;
        synced_names.retain(|name, _| folder_of(name) != folder);
        synced_names.extend(names.clone().into_iter().filter(|(name, _)| folder_of(name) == folder));
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        Ok(Space { free: self.working()?.free, total: Self::TOTAL })
    }
}

struct Handle {
    disk: FailingDisk,
    file: usize,
    access: Access,
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.working()?.files[self.file].now.len() as u64)
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let machine = self.disk.working()?;
        let rest = machine.files[self.file].now.get(position as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    }

    fn read_ahead(&self, _: u64, _: u64) {}

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let span = position as usize..position as usize + bytes.len();
        let aligned = [span.start, span.end, bytes.as_ptr().addr()].iter().all(|at| at.is_multiple_of(BLOCK));
        assert!(self.access == Access::Write || (self.access == Access::WriteBlocks && aligned));
        let content = &mut self.disk.changing()?.files[self.file];
        content.now.resize(content.now.len().max(span.end), 0);
        content.unsynced_blocks.extend(span.start / BLOCK..span.end.div_ceil(BLOCK));
        content.now[span].copy_from_slice(bytes);
        Ok(())
    }

    fn punch(&self, position: u64, length: u64) -> io::Result<()> {
        self.write_at(position, &vec![0; length as usize])
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.changing()?.files[self.file].now.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Content { now, synced, unsynced_blocks } = &mut self.disk.changing()?.files[self.file];
        synced.clone_from(now);
        unsynced_blocks.clear();
        Ok(())
    }
}
