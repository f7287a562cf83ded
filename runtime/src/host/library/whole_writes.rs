//! Writes that leave the old file as it was if they fail.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Linux follows no more.
const MOST_LINKS: usize = 40;

/// Writes a new file beside the old one, and then renames it. A pipe or a device is written directly.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let target = follow_links(path);
    if is_descriptor(&target) {
        // Whoever opened it for us has already chosen whether to empty it.
        return append(path, bytes);
    }
    let metadata = fs::metadata(path).ok();
    let is_kernels = target.starts_with("/proc") || target.starts_with("/sys");
    if is_kernels || metadata.as_ref().is_some_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    // Opening it respects a read-only file, which renaming would not.
    match OpenOptions::new().write(true).open(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let folder = target.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    // Opened by us, so that it gets a new file's usual permissions, and an error does not name it.
    let create = |path: &Path| OpenOptions::new().write(true).create_new(true).open(path);
    let mut new = tempfile::Builder::new().prefix(".dream-").make_in(folder, create)?;
    let file = new.as_file_mut();
    if let Some(metadata) = &metadata {
        // Either may be refused, as on a disk without owners, and the contents matter more.
        #[cfg(unix)]
        let _ = {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&*file, Some(metadata.uid()), Some(metadata.gid()))
        };
        let _ = file.set_permissions(metadata.permissions());
    }
    file.write_all(bytes)?;
    if metadata.is_some() {
        // Or a power cut could leave neither the old contents nor the new.
        file.sync_data()?;
    }
    new.persist(target).map(drop).map_err(|failed| failed.error)
}

pub(super) fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    // Only a regular file can be cut back.
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
}

/// Where symbolic links lead, even if nothing is there yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        match fs::read_link(&path) {
            Ok(next) if !is_descriptor(&path) => path.set_file_name(next),
            _ => break,
        }
    }
    path
}

/// Whether it names a file that is open already, as `/dev/stdout` does.
fn is_descriptor(path: &Path) -> bool {
    (path.starts_with("/proc") || path.starts_with("/dev"))
        && path.parent().is_some_and(|folder| folder.ends_with("fd"))
}
