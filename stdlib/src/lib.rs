//! The standard library's source. Internal to dreamc, with no stable API.
//!
//! A module is a folder: `system.gpu` is every `.dream` file in `system/gpu/`.

pub struct File {
    /// As an `import` names it.
    pub module: &'static str,
    pub path: &'static str,
    pub text: &'static str,
}

/// In order of path.
pub const FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
