//! The data directory's identity: its format version, and the id that is drawn when it is made.

use std::{io, sync::Arc};

use uuid::Uuid;

use super::{
    Error, Result, checkpoint,
    disk::{self, Access, DRAFT, Disk},
    error::AtFile,
    frame::Salt,
    journal, segments,
};

pub const FORMAT_VERSION: u32 = 1;
const FORMAT_FILE: &str = "format";

#[derive(Clone)]
pub struct Directory {
    pub disk: Arc<dyn Disk>,
    pub id: Uuid,
    pub salt: Salt,
}

impl Directory {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self> {
        let text = match disk::read_whole(&*disk, FORMAT_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(&*disk)?,
            found => String::from_utf8_lossy(&found.at(FORMAT_FILE)?).into(),
        };
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let unreadable = || Error::damaged(FORMAT_FILE, 0, "it should give a version, an id and a salt");
        let version: u32 = field("version").and_then(|text| text.parse().ok()).ok_or_else(unreadable)?;
        if version != FORMAT_VERSION {
            let why = format!("it has format {version}, and this Weir reads format {FORMAT_VERSION}; upgrade Weir");
            return Err(Error::Unusable(why));
        }
        let id = field("id").and_then(|text| text.parse().ok()).ok_or_else(unreadable)?;
        let salt = field("salt").and_then(|text| text.parse().ok()).map(Salt).ok_or_else(unreadable)?;
        // The last run may have died between making its newest files and syncing their names.
        for folder in [".", checkpoint::FOLDER, segments::FOLDER] {
            disk.sync_folder(folder).at(folder)?;
        }
        Ok(Self { disk, id, salt })
    }
}

/// Lays out a new directory. The format file comes last, so an interrupted attempt is simply repeated.
fn create(disk: &dyn Disk) -> Result<String> {
    let folders = [checkpoint::FOLDER, segments::FOLDER];
    for folder in folders {
        disk.create_folder(folder).at(folder)?;
        if !disk.list(folder).at(folder)?.is_empty() {
            return Err(Error::damaged(FORMAT_FILE, 0, format!("it is missing, though {folder}/ holds data")));
        }
    }
    for name in journal::FILES {
        if disk.open(name, Access::Write).and_then(|file| file.size()).at(name)? > 0 {
            return Err(Error::damaged(FORMAT_FILE, 0, format!("it is missing, though {name} holds data")));
        }
    }
    disk.sync_folder(".").at(".")?;
    let (id, salt) = (Uuid::new_v4(), Uuid::new_v4().as_fields().0);
    let text = format!("version {FORMAT_VERSION}\nid {id}\nsalt {salt}\n");
    disk::write_whole(disk, ".", FORMAT_FILE, text.as_bytes()).at(DRAFT)?;
    Ok(text)
}
