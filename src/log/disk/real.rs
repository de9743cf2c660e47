//! The data directory on a real file system.

use std::{
    fs, io,
    num::NonZero,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::{buffer::spare_capacity, fs::FallocateFlags, io::retry_on_intr};

use super::{Access, Disk, File, Space};
use crate::log::{Error, Result, error::AtFile};

pub struct RealDisk {
    root: PathBuf,
    /// Held open for its lock.
    folder: fs::File,
}

impl RealDisk {
    /// Makes the directory if it is absent, and keeps every other process out of it.
    pub fn lock(root: &Path) -> Result<Self> {
        let name = root.display().to_string();
        create_durably(&std::path::absolute(root).at(&name)?).at(&name)?;
        let folder = fs::File::open(root).at(&name)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { root: root.into(), folder }),
            Err(fs::TryLockError::Error(cause)) => Err(cause).at(&name),
            Err(fs::TryLockError::WouldBlock) => {
                Err(Error::Unusable("another Weir is using it; stop that one, or choose another data_dir".into()))
            }
        }
    }
}

/// Makes a folder and its parents, private to their owner.
fn create_durably(folder: &Path) -> io::Result<()> {
    match folder.parent() {
        Some(parent) if !folder.is_dir() => {
            create_durably(parent)?;
            fs::DirBuilder::new().mode(0o700).create(folder)?;
            fs::File::open(parent)?.sync_all()
        }
        _ => Ok(()),
    }
}

impl Disk for RealDisk {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let writes = access != Access::Read;
        let file =
            fs::File::options().read(true).write(writes).create(writes).mode(0o600).open(self.root.join(name))?;
        if access == Access::WriteBlocks {
            // A file system without direct I/O refuses the flag, and the same writes then use the page cache.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Box::new(file))
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        create_durably(&self.root.join(folder))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.root.join(folder))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(name))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        fs::File::open(self.root.join(folder))?.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::fstatvfs(&self.folder)?;
        Ok(Space { free: stats.f_bavail * stats.f_frsize, total: stats.f_blocks * stats.f_frsize })
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let position = position + bytes.len() as u64;
            if retry_on_intr(|| rustix::io::pread(self, spare_capacity(&mut bytes), position))? == 0 {
                break;
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn read_ahead(&self, position: u64, length: u64) {
        if let Some(length) = NonZero::new(length) {
            // Only a hint: the read itself reports any trouble.
            let _ = rustix::fs::fadvise(self, position, Some(length), rustix::fs::Advice::WillNeed);
        }
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn punch(&self, position: u64, length: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, position, length)?)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
