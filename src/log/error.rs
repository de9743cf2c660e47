//! What can go wrong with the data directory. Each error names its file.

use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {cause}")]
    Io { file: String, cause: io::Error },
    #[error("{file} is damaged at byte {position}: {flaw}. Nothing has been discarded")]
    Damaged { file: String, position: u64, flaw: String },
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    pub(super) fn damaged(file: &str, position: u64, flaw: impl ToString) -> Self {
        Self::Damaged { file: file.into(), position, flaw: flaw.to_string() }
    }

    pub(super) fn is_missing(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

pub(super) trait AtFile<T> {
    fn at(self, file: &str) -> Result<T>;
}

impl<T> AtFile<T> for io::Result<T> {
    fn at(self, file: &str) -> Result<T> {
        self.map_err(|cause| Error::Io { file: file.into(), cause })
    }
}
