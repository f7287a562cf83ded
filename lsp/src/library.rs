//! Copies of the standard library's files, since an editor can only go to a definition on disk.

use dreamc_diagnostics::SourceFile;
use etcetera::BaseStrategy;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The path of a read-only copy in the user's cache. Each text has its own, so versions never meet.
pub fn copy_of(file: &SourceFile) -> Option<PathBuf> {
    let cache = match env::var_os("DREAM_CACHE_DIR").filter(|named| !named.is_empty()) {
        Some(named) => std::path::absolute(named).ok()?,
        None => etcetera::choose_base_strategy().ok()?.cache_dir().join("dreamc"),
    };
    let mut hasher = DefaultHasher::new();
    file.text.hash(&mut hasher);
    let path = cache.join("library").join(format!("{:016x}", hasher.finish())).join(&file.name);
    let is_there = || fs::read(&path).is_ok_and(|bytes| bytes == file.text.as_bytes());
    // The write fails if another server has just made the copy.
    (is_there() || write(&path, &file.text).is_ok() || is_there()).then_some(path)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    // A damaged copy is read-only too.
    _ = fs::remove_file(path);
    dreamc_writes::replace(path, text.as_bytes())?;
    let mut permissions = fs::metadata(path)?.permissions();
    permissions.set_readonly(true);
    fs::set_permissions(path, permissions)
}
