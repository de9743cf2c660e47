//! All that the log asks of a file system. Names are relative to the data directory.

#[cfg(test)]
mod failing;
mod real;

use std::{io, thread, time::Duration};

#[cfg(test)]
pub use failing::FailingDisk;
pub use real::RealDisk;

/// Durable writes start and end on multiples of this, so that a torn one spoils nothing older.
pub const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Makes the file if it is absent.
    Write,
    /// As `Write`, for whole blocks from aligned memory. They pass by the page cache where they can.
    WriteBlocks,
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

pub trait Disk: Send + Sync {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    fn create_folder(&self, folder: &str) -> io::Result<()>;
    /// The names of a folder's entries, without the folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the creations, renamings and removals in a folder durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
}

pub trait File: Send {
    fn size(&self) -> io::Result<u64>;
    /// Returns fewer than `length` bytes only at the end of the file.
    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>>;
    /// Hints that this part will be read soon.
    fn read_ahead(&self, position: u64, length: u64);
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    /// Frees a part of the file, which then reads as zeros.
    fn punch(&self, position: u64, length: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Never retried: after a failure the kernel may already have dropped the data.
    fn sync(&self) -> io::Result<()>;
}

/// Repeats a step for as long as the disk is full. Writers are held back well before that, unless another program
/// takes the space.
pub(super) fn when_there_is_room<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut reported = false;
    loop {
        match step() {
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                if !std::mem::replace(&mut reported, true) {
                    tracing::error!("the disk is full: nothing can be written until there is room");
                }
                thread::sleep(Duration::from_millis(200));
            }
            outcome => return outcome,
        }
    }
}

pub(super) fn read_whole(disk: &dyn Disk, name: &str) -> io::Result<Vec<u8>> {
    let file = disk.open(name, Access::Read)?;
    file.read_at(0, file.size()? as usize)
}

/// Gives `folder/name` this content, durably. A crash leaves the whole file or none.
pub(super) fn write_whole(disk: &dyn Disk, folder: &str, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = format!("{folder}/{DRAFT}");
    let file = when_there_is_room(|| disk.open(&draft, Access::Write))?;
    file.truncate(0)?;
    when_there_is_room(|| file.write_at(0, content))?;
    file.sync()?;
    when_there_is_room(|| disk.rename(&draft, &format!("{folder}/{name}")))?;
    disk.sync_folder(folder)
}

pub(super) const DRAFT: &str = "draft";
