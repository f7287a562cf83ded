//! Writes that leave the old files as they were if they fail. Internal to dreamc, with no stable API.
//!
//! The new contents go to a temporary file beside the old, which is then renamed. On Linux that file has
//! no name until it is whole, so it vanishes even if the process is killed.

use cap_tempfile::cap_std::fs::{Dir, Permissions};
use cap_tempfile::{TempFile, ambient_authority};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{RwLock, RwLockWriteGuard};

/// Linux follows no more.
const MOST_LINKS: usize = 40;

/// Shared by the writes in progress. Those to pipes do without, since they may never end.
static WRITING: RwLock<()> = RwLock::new(());

/// Waits for the writes in progress, and holds off others for as long as the result is kept.
pub fn pause() -> RwLockWriteGuard<'static, ()> {
    WRITING.write().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Makes or replaces a file. A pipe or a device is written directly.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_all(&[(path, bytes)]).map_err(|(_, error)| error)
}

/// Replaces no file until all are written, and keeps each open until then. An error comes with its path.
pub fn replace_all<'a>(files: &[(&'a Path, &[u8])]) -> Result<(), (&'a Path, io::Error)> {
    let (mut folders, mut pending) = (HashMap::new(), Vec::new());
    for &(path, bytes) in files {
        let place = place_or_write(path, bytes, &mut folders).map_err(|error| (path, error))?;
        pending.extend(place.map(|place| (path, place, bytes)));
    }
    let _writing = WRITING.read();
    let written: Vec<_> = pending
        .iter()
        .map(|(path, place, bytes)| place.write_beside(bytes).map_err(|error| (*path, error)))
        .collect::<Result<_, _>>()?;
    pending
        .iter()
        .zip(written)
        .try_for_each(|((path, place, _), new)| new.replace(&place.name).map_err(|error| (*path, error)))
}

/// Adds all of `bytes` to the end of a file, or none.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let old = file.metadata()?;
    let _writing = old.is_file().then(|| WRITING.read());
    // Only a regular file can be cut back.
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(old.len())))
}

/// Where a regular file is, or is to be.
struct Place {
    folder: Rc<Dir>,
    name: OsString,
    old: Option<Metadata>,
}

/// What renaming cannot replace is written at once, and has no place. `folders` are those open so far.
fn place_or_write(
    path: &Path,
    bytes: &[u8],
    folders: &mut HashMap<PathBuf, Rc<Dir>>,
) -> io::Result<Option<Place>> {
    let target = follow_links(path);
    if is_descriptor(&target) {
        // Whoever opened it for us has already chosen whether to empty it.
        return append(path, bytes).map(|()| None);
    }
    let old = fs::metadata(path).ok();
    let is_kernels = target.starts_with("/proc") || target.starts_with("/sys");
    // `new/` and `new/.` have the file name `new`, and yet mean a folder.
    let name = target
        .file_name()
        .filter(|name| target.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()));
    let Some(name) = name.filter(|_| !is_kernels && old.as_ref().is_none_or(Metadata::is_file)) else {
        return fs::write(path, bytes).map(|()| None);
    };
    // Opening it respects a read-only file, which renaming would not.
    match OpenOptions::new().write(true).open(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let folder = target.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    if !folders.contains_key(folder) {
        folders.insert(folder.into(), Dir::open_ambient_dir(folder, ambient_authority())?.into());
    }
    Ok(Some(Place { folder: folders[folder].clone(), name: name.into(), old }))
}

impl Place {
    fn write_beside(&self, bytes: &[u8]) -> io::Result<TempFile<'_>> {
        let mut new = TempFile::new(&self.folder)?;
        let file = new.as_file_mut();
        if let Some(old) = &self.old {
            // Either may be refused, as on a disk without owners, and the contents matter more.
            #[cfg(unix)]
            let _ = {
                use std::os::unix::fs::{MetadataExt, fchown};
                fchown(&*file, Some(old.uid()), Some(old.gid()))
            };
            let _ = file.set_permissions(Permissions::from_std(old.permissions()));
        }
        file.write_all(bytes)?;
        if self.old.is_some() {
            // Or a power cut could leave neither the old contents nor the new.
            file.sync_data()?;
        }
        Ok(new)
    }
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
