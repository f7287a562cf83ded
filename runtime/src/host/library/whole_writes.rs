//! Writes that leave the old file as it was if they fail.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Linux follows no more.
const MOST_LINKS: usize = 40;

/// Writes a new file beside the old one, and then renames it.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opening it first respects a read-only file, which renaming would not.
    let old = match OpenOptions::new().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    let metadata = old.as_ref().map(|old| old.metadata()).transpose()?;
    let target = follow_links(path).filter(|_| metadata.as_ref().is_none_or(|found| found.is_file()));
    let Some(target) = target else {
        // A pipe, a device, or a file that another process has opened for us, cannot be replaced.
        return append(path, bytes);
    };
    drop(old);
    let folder = target.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    // Opened by us, so that it gets a new file's usual permissions, and an error does not name it.
    let create = |path: &Path| OpenOptions::new().write(true).create_new(true).open(path);
    let mut new = tempfile::Builder::new().prefix(".dream-").make_in(folder, create)?;
    let file = new.as_file_mut();
    if let Some(metadata) = metadata {
        // Either may be refused, as on a disk without owners, and the contents matter more.
        #[cfg(unix)]
        let _ = {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&*file, Some(metadata.uid()), Some(metadata.gid()))
        };
        let _ = file.set_permissions(metadata.permissions());
    }
    file.write_all(bytes)?;
    file.sync_data()?;
    new.persist(target).map(drop).map_err(|failed| failed.error)
}

pub(super) fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    // Only a regular file can be cut back.
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
}

/// Where symbolic links lead, even if nothing is there yet. `None` for a name of an open file, such as
/// `/dev/stdout`.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if path.starts_with("/proc")
            || path.starts_with("/dev/fd")
            || path.parent() == Some(Path::new("/dev"))
        {
            return None;
        }
        match fs::read_link(&path) {
            Ok(next) => path = path.parent()?.join(next),
            Err(_) => break,
        }
    }
    Some(path)
}
