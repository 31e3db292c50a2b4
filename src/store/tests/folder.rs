//! The real data folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::store::{FileName, Folder, FolderError, SegmentId};

#[test]
fn a_folder_is_private_and_locked_while_it_is_open() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("a/data");
    let folder = Folder::open(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(folder.free_bytes().unwrap() > 0);
    assert!(matches!(Folder::open(&path), Err(FolderError::InUse(_))));
    drop(folder);
    Folder::open(&path).unwrap();
}

#[test]
fn a_newer_or_unknown_format_is_refused_untouched() {
    for (text, complaint) in [("shardmq data format 2\n", "has format 2"), ("?", "does not name")] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("format"), text).unwrap();
        assert!(Folder::open(folder.path()).unwrap_err().to_string().contains(complaint));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(folder.path().join("format")).unwrap(), text);
    }
}

#[test]
fn only_the_stores_own_names_are_taken_for_its_files() {
    let id = SegmentId { generation: 3, shard: 1, number: 42 };
    assert_eq!(FileName::parse("3-1-000042.journal"), Some(FileName::Journal(id)));
    assert_eq!(FileName::parse("manifest"), Some(FileName::Manifest));
    for other in ["catalog.db", "format", "3-1-000042.journal.bak", "3-1-42.scratch"] {
        assert_eq!(FileName::parse(other), None);
    }
}
