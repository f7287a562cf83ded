//! Paths as URIs, and back.

use lsp_types::Uri;
use std::path::{Path, PathBuf};

fn escape(text: &str, is_kept: impl Fn(usize, u8) -> bool) -> String {
    let spelt = |(at, byte): (usize, u8)| match byte.is_ascii_alphanumeric() || is_kept(at, byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().enumerate().map(spelt).collect()
}

/// Escapes what a URI may not hold. Some editors leave brackets, spaces or letters like `é` as they are.
pub fn repaired(uri: &str) -> String {
    let is_escape =
        |at: usize| uri.as_bytes().get(at + 1..at + 3).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
    escape(uri, |at, byte| b"-._~:/?#@!$&'()*+,;=".contains(&byte) || byte == b'%' && is_escape(at))
}

/// `None` unless it names a file.
pub fn to_path(uri: &Uri) -> Option<PathBuf> {
    uri.scheme().filter(|scheme| scheme.eq_lowercase("file"))?;
    let path = uri.path().as_estr().decode().into_string_lossy();
    let host =
        uri.authority().map(|authority| authority.as_str()).filter(|host| !matches!(*host, "" | "localhost"));
    Some(match host {
        Some(host) => format!("//{host}{path}").into(),
        // The path of `file:///c:/a` starts at the drive.
        None if cfg!(windows) => path.trim_start_matches('/').into(),
        None => path.as_ref().into(),
    })
}

pub fn of_path(path: &Path) -> Option<Uri> {
    let path = path.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    let escaped = escape(&path, |_, byte| b"-._~:/".contains(&byte));
    let start = match path.as_bytes() {
        [b'/', b'/', ..] => "file:",
        [b'/', ..] => "file://",
        _ => "file:///",
    };
    format!("{start}{escaped}").parse().ok()
}
