//! Recognises the files that are most often given in place of another.

pub(crate) const NPY: &[u8] = b"\x93NUMPY";
pub(crate) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
pub(crate) const JPEG: &[u8] = b"\xff\xd8\xff";
pub(crate) const EXR: &[u8] = b"\x76\x2f\x31\x01";

const KNOWN: &[(&[u8], &str)] = &[
    (NPY, "a NumPy array"),
    (PNG, "a PNG picture"),
    (JPEG, "a JPEG picture"),
    (EXR, "an OpenEXR picture"),
    (b"#?RADIANCE", "a Radiance HDR picture"),
    (b"RIFF", "a RIFF file, as WebP pictures are"),
    (b"GIF8", "a GIF picture"),
    (b"PK\x03\x04", "a zip archive, as `.npz`, `.pt` and `.xlsx` files are"),
    (b"\x1f\x8b\x08", "compressed with gzip"),
    (b"version https://git-lfs", "a Git LFS pointer, which `git lfs pull` replaces with the file"),
    (b"<!DOCTYPE html", "a web page"),
    (b"<!doctype html", "a web page"),
];

/// What the file is, if its first bytes tell.
pub(crate) fn recognise(bytes: &[u8]) -> Option<&'static str> {
    let known = KNOWN.iter().find(|(start, _)| bytes.starts_with(start)).map(|&(_, name)| name);
    known.or(bytes.is_empty().then_some("empty"))
}

/// Says that the file is not `expected`.
pub(crate) fn mismatch(bytes: &[u8], expected: &str) -> String {
    match recognise(bytes) {
        Some(found) => format!("it is not {expected}: it is {found}"),
        None => format!("its first bytes are not those of {expected}"),
    }
}
