//! Reads source files and weights for the compiler.

use dreamc_driver::{Input, Loader, MAX_FILE_BYTES};
use dreamc_export::Archive;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Reads imports from beside the files that name them.
#[derive(Debug)]
pub struct Disk;

impl Loader for Disk {
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String> {
        match read(&Path::new(importer).with_file_name(path)) {
            Ok(input) => Ok(Some(input)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(reason(&error)),
        }
    }
}

fn read(path: &Path) -> io::Result<Input> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let identity = path.canonicalize().as_deref().unwrap_or(path).display().to_string();
    Ok(Input { name: path.display().to_string(), identity, bytes })
}

/// The end of a sentence that says why a file could not be read or written.
pub fn reason(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "there is no such file".to_owned(),
        ErrorKind::IsADirectory => "it is a folder".to_owned(),
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => "a file is in the way".to_owned(),
        ErrorKind::PermissionDenied => "permission is denied".to_owned(),
        _ => error.to_string(),
    }
}

pub(crate) fn read_weights(path: &Path) -> Result<Archive, String> {
    let archive = std::fs::read(path).map_err(|error| reason(&error)).and_then(Archive::read);
    archive.map_err(|reason| format!("cannot read `{}`: {reason}", path.display()))
}

pub(crate) fn read_root(path: &Path) -> Result<Input, String> {
    read(path).map_err(|error| format!("cannot read `{}`: {}", path.display(), reason(&error)))
}
