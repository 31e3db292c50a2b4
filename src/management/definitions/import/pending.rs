//! The copy of an import that stays in the data folder while it is applied.
//!
//! The catalog commits a large import in parts, so that other clients need not wait for all of it.
//! After a crash between two parts, the next start applies the copy again.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::server::Handle;

const FILE: &str = "import.pending";
const DRAFT: &str = "import.new";

/// The file's first line. The definitions follow as they came.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub into: Option<Arc<str>>,
    pub importer: Option<Arc<str>>,
}

/// Its methods block.
pub struct Pending {
    folder: PathBuf,
}

impl Pending {
    pub fn of(broker: &Handle) -> Self {
        Self { folder: broker.config().data_dir.clone() }
    }

    pub fn keep(&self, request: &Request, definitions: &[u8]) -> io::Result<()> {
        let draft = self.folder.join(DRAFT);
        let write = || {
            // It holds passwords.
            let mut file = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&draft)?;
            writeln!(file, "{}", serde_json::to_string(request)?)?;
            file.write_all(definitions)?;
            file.sync_data()?;
            fs::rename(&draft, self.folder.join(FILE))?;
            File::open(&self.folder)?.sync_all()
        };
        write().inspect_err(|_| {
            _ = fs::remove_file(&draft);
            _ = self.clear();
        })
    }

    pub fn read(&self) -> io::Result<Option<(Request, Vec<u8>)>> {
        _ = fs::remove_file(self.folder.join(DRAFT));
        let mut bytes = match fs::read(self.folder.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let definitions = bytes.split_off(memchr::memchr(b'\n', &bytes).map_or(0, |at| at + 1));
        Ok(Some((serde_json::from_slice(&bytes)?, definitions)))
    }

    pub fn clear(&self) -> io::Result<()> {
        fs::remove_file(self.folder.join(FILE))?;
        File::open(&self.folder)?.sync_all()
    }
}
