//! Files. What can fail returns a [`Failure`] and its message before any other result.

use crate::host::{Host, Object, Registry, Stop, output};
use dreamc_diagnostics::FileId;
use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// A pipe or a device states no size, and may never end.
const LONGEST_STREAM: u64 = 2 << 30;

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
        load(&path, |bytes| {
            let text = str::from_utf8(&bytes).map_err(|_| String::from("it is not UTF-8 text"))?;
            fitting(Object::text(text.strip_prefix('\u{feff}').unwrap_or(text)))
        })
    });
    registry.add("file_read_bytes", |_: &Host, path: String| {
        load(&path, |bytes| fitting(Object::byte_array(&bytes)))
    });
    registry.add("file_write_text", |_: &Host, path: String, text: String, append: bool| {
        write(&path, Ok(text), if append { dreamc_writes::append } else { dreamc_writes::replace })
    });
    registry.add("file_write_bytes", |_: &Host, path: String, bytes: Object| save(&path, Ok(bytes.bytes())));
    registry.add("file_beside_program", |host: &Host, path: String| {
        Path::new(&host.sources.file(FileId(0)).name).with_file_name("").join(path).display().to_string()
    });
    registry.add("file_delete", |_: &Host, path: String| {
        let (failure, reason, ()) = attempt(&format!("delete `{path}`"), || Ok(fs::remove_file(&path)?));
        (failure, reason)
    });
    registry
        .add("file_size", |_: &Host, path: String| fs::metadata(path).map_or(-1, |found| found.len() as i64));
}

/// A failure, and a clause that says why.
pub(super) struct Fault(Failure, String);

impl Fault {
    /// The program asked for something impossible, whatever the file holds.
    pub fn misuse(reason: impl Into<String>) -> Self {
        Self(Failure::Other, reason.into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self(Failure::NotFound, "no such file or directory".into()),
            ErrorKind::PermissionDenied => Self(Failure::PermissionDenied, "permission denied".into()),
            _ => Self(Failure::Other, error.to_string()),
        }
    }
}

/// What a format found wrong with a file's contents.
impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self(Failure::InvalidData, reason)
    }
}

/// The results of a host function that tries to do `action`, such as "read `a.txt`".
pub(super) fn attempt<T: Default>(action: &str, work: impl FnOnce() -> Result<T, Fault>) -> (i32, String, T) {
    match work() {
        Ok(value) => (Failure::None as i32, String::new(), value),
        Err(Fault(failure, reason)) => (failure as i32, format!("cannot {action}: {reason}"), T::default()),
    }
}

/// Reads a file, and gives what `decode` makes of it.
pub(super) fn load<T: Default>(
    path: &str,
    decode: impl FnOnce(Vec<u8>) -> Result<T, Fault>,
) -> (i32, String, T) {
    attempt(&format!("read `{path}`"), || decode(read(path)?))
}

/// Replaces a file with `bytes`, if they could be made. Also gives their number.
pub(super) fn save(path: &str, bytes: Result<impl AsRef<[u8]>, Fault>) -> Result<(i32, String, i64), Stop> {
    write(path, bytes, dreamc_writes::replace)
}

/// Keeps the contents of a file for the library.
pub(super) fn handle<T: 'static>(contents: T) -> Object {
    Object::native(RefCell::new(contents), 0)
}

pub(super) fn opened<T: 'static>(handle: &Object) -> &RefCell<T> {
    handle.as_native().expect("the library passes a file of this format")
}

/// An object that may have been too large to make.
pub(super) fn fitting(object: Option<Object>) -> Result<Object, Fault> {
    object.ok_or_else(|| io::Error::from(ErrorKind::FileTooLarge).into())
}

fn read(path: &str) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let (limit, mut bytes) = (size.max(LONGEST_STREAM), Vec::new());
    bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX))?;
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

fn write(
    path: &str,
    bytes: Result<impl AsRef<[u8]>, Fault>,
    how: fn(&Path, &[u8]) -> io::Result<()>,
) -> Result<(i32, String, i64), Stop> {
    // The file may be standard output.
    output::flush()?;
    Ok(attempt(&format!("write `{path}`"), || {
        let bytes = bytes?;
        how(Path::new(path), bytes.as_ref())?;
        Ok(bytes.as_ref().len() as i64)
    }))
}
