//! The data folder: its lock, its format version, and blocking access for recovery.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, FlockOperation};

use super::io::FileName;

const FORMAT_FILE: &str = "format";
const NEW_FORMAT_FILE: &str = "format.new";
const FORMAT_PREFIX: &str = "shardmq data format ";
const FORMAT_VERSION: u32 = 1;

/// What recovery needs of a folder. Nothing survives a power cut until it is synced.
pub trait FileSystem {
    /// The store's files, with their lengths.
    fn list(&self) -> io::Result<Vec<(FileName, u64)>>;
    fn read(&self, file: FileName, offset: u64, len: usize) -> io::Result<Vec<u8>>;
    /// Creates or replaces a file.
    fn write(&self, file: FileName, bytes: &[u8]) -> io::Result<()>;
    /// Gives back the space of part of a file, which then reads as zeros.
    fn discard(&self, file: FileName, offset: u64, len: u64) -> io::Result<()>;
    fn sync(&self, file: FileName) -> io::Result<()>;
    fn rename(&self, from: FileName, to: FileName) -> io::Result<()>;
    fn remove(&self, file: FileName) -> io::Result<()>;
    fn sync_folder(&self) -> io::Result<()>;
}

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("the data folder {0} is in use by another shardmq; stop it or choose another folder")]
    InUse(PathBuf),
    #[error(
        "the data folder {path} has format {found}, and this shardmq reads up to {FORMAT_VERSION}; \
         use a newer shardmq"
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0} does not name a shardmq data format")]
    UnknownFormat(PathBuf),
    #[error(
        "the data folder {path} belongs to user {owner}, who could not read what root wrote there\n\
         Run this as that user, with `sudo -u '#{owner}'`."
    )]
    NotRoots { path: PathBuf, owner: u32 },
    #[error("cannot open the data folder {path}: {source}{}", advice(.source))]
    Io { path: PathBuf, source: io::Error },
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            "\nRun this as the folder's owner, or give --data-dir one that this user may write to."
        }
        io::ErrorKind::AlreadyExists => "\nIt is not a folder: give --data-dir another path.",
        _ => "",
    }
}

/// A data folder, which no other process can open until this is dropped.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    pub fn open(path: impl AsRef<Path>) -> Result<Folder, FolderError> {
        let path = path.as_ref();
        let failed = |source| FolderError::Io { path: path.to_owned(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let handle = File::open(path).map_err(failed)?;
        match rustix::fs::flock(&handle, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => return Err(FolderError::InUse(path.to_owned())),
            result => result.map_err(|errno| failed(errno.into()))?,
        }
        let folder = Folder { path: path.canonicalize().map_err(failed)?, handle };
        match fs::read(path.join(FORMAT_FILE)) {
            Ok(text) => {
                check_format(path, &text)?;
                let owner = fs::metadata(path.join(FORMAT_FILE)).map_err(failed)?.uid();
                if owner != 0 && rustix::process::geteuid().is_root() {
                    return Err(FolderError::NotRoots { path: path.to_owned(), owner });
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                folder.initialize().map_err(failed)?;
            }
            Err(error) => return Err(failed(error)),
        }
        Ok(folder)
    }

    fn initialize(&self) -> io::Result<()> {
        // A folder with other things in it is the operator's, and so are its permissions.
        let is_empty = fs::read_dir(&self.path)?.flatten().all(|e| e.file_name() == "lost+found");
        let mut file = create(&self.path.join(NEW_FORMAT_FILE))?;
        if is_empty && let Err(error) = self.handle.set_permissions(Permissions::from_mode(0o700)) {
            tracing::warn!(%error, "cannot make the data folder private");
        }
        writeln!(file, "{FORMAT_PREFIX}{FORMAT_VERSION}")?;
        file.sync_data()?;
        fs::rename(self.path.join(NEW_FORMAT_FILE), self.path.join(FORMAT_FILE))?;
        self.handle.sync_all()?;
        // The folder's own name must last too. A parent that cannot be read did not just gain it.
        self.path
            .parent()
            .and_then(|parent| File::open(parent).ok())
            .map_or(Ok(()), |p| p.sync_all())
    }

    /// An absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What an unprivileged process can still write to the folder's file system.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::fstatvfs(&self.handle)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn path_of(&self, file: FileName) -> PathBuf {
        self.path.join(file.to_string())
    }
}

fn check_format(folder: &Path, text: &[u8]) -> Result<(), FolderError> {
    let line = str::from_utf8(text).ok().and_then(|text| text.lines().next());
    match line.and_then(|line| line.strip_prefix(FORMAT_PREFIX)?.parse().ok()) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(found) if found > FORMAT_VERSION => {
            Err(FolderError::Newer { path: folder.to_owned(), found })
        }
        _ => Err(FolderError::UnknownFormat(folder.join(FORMAT_FILE))),
    }
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

impl FileSystem for Folder {
    fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if let Some(file) = entry.file_name().to_str().and_then(FileName::parse) {
                files.push((file, entry.metadata()?.len()));
            }
        }
        Ok(files)
    }

    fn read(&self, file: FileName, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        File::open(self.path_of(file))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn write(&self, file: FileName, bytes: &[u8]) -> io::Result<()> {
        create(&self.path_of(file))?.write_all(bytes)
    }

    fn discard(&self, file: FileName, offset: u64, len: u64) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(self.path_of(file))?;
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(file, flags, offset, len)?)
    }

    fn sync(&self, file: FileName) -> io::Result<()> {
        File::open(self.path_of(file))?.sync_data()
    }

    fn rename(&self, from: FileName, to: FileName) -> io::Result<()> {
        fs::rename(self.path_of(from), self.path_of(to))
    }

    fn remove(&self, file: FileName) -> io::Result<()> {
        fs::remove_file(self.path_of(file))
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}
