//! Files. What can fail returns a [`Failure`] and its message before any other result.

use crate::host::{Host, Object, Registry, Stop, output};
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};

/// The variants of the library's `IoError`, or none.
#[derive(Clone, Copy)]
enum Failure {
    None = 0,
    NotFound = 1,
    PermissionDenied = 2,
    InvalidData = 3,
    Other = 4,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add("file_read_text", |_: &Host, path: String| {
        let text = fs::read_to_string(&path);
        with_object(
            "read",
            &path,
            text.map(|text| Object::text(text.strip_prefix('\u{feff}').unwrap_or(&text))),
        )
    });
    registry.add("file_read_bytes", |_: &Host, path: String| {
        with_object("read", &path, fs::read(&path).map(|bytes| Object::byte_array(&bytes)))
    });
    registry.add("file_write_text", |_: &Host, path: String, text: String, append: bool| {
        write(&path, text.as_bytes(), append)
    });
    registry
        .add("file_write_bytes", |_: &Host, path: String, bytes: Object| write(&path, bytes.bytes(), false));
    registry
        .add("file_delete", |_: &Host, path: String| outcome("delete", &path, fs::remove_file(&path).err()));
    registry
        .add("file_size", |_: &Host, path: String| fs::metadata(path).map_or(-1, |found| found.len() as i64));
}

fn outcome(verb: &str, path: &str, error: Option<io::Error>) -> (i32, String) {
    let Some(error) = error else { return (Failure::None as i32, String::new()) };
    let (failure, reason) = match error.kind() {
        ErrorKind::NotFound => (Failure::NotFound, "no such file or directory".into()),
        ErrorKind::PermissionDenied => (Failure::PermissionDenied, "permission denied".into()),
        ErrorKind::InvalidData => (Failure::InvalidData, "it is not UTF-8 text".into()),
        _ => (Failure::Other, error.to_string()),
    };
    (failure as i32, format!("cannot {verb} `{path}`: {reason}"))
}

fn with_object(verb: &str, path: &str, read: io::Result<Option<Object>>) -> (i32, String, Object) {
    let (object, error) = match read {
        Ok(Some(object)) => (object, None),
        Ok(None) => (Object::default(), Some(ErrorKind::FileTooLarge.into())),
        Err(error) => (Object::default(), Some(error)),
    };
    let (failure, message) = outcome(verb, path, error);
    (failure, message, object)
}

fn write(path: &str, bytes: &[u8], append: bool) -> Result<(i32, String, i64), Stop> {
    // The file may be standard output.
    output::flush()?;
    let file = OpenOptions::new().create(true).write(true).append(append).truncate(!append).open(path);
    let (failure, message) = outcome("write", path, file.and_then(|mut file| file.write_all(bytes)).err());
    Ok((failure, message, bytes.len() as i64))
}
