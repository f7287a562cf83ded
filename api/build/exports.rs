//! Writes the Rust for a program's `@export` functions.

use super::bindings::ALLOWED;
use crate::{ExportOptions, Language, Program};
use std::path::{Path, PathBuf};

/// Adds to `files` those that it includes, which lie beside `output`.
pub(super) fn module(
    program: &Program,
    options: &ExportOptions,
    output: &Path,
    files: &mut Vec<(PathBuf, Vec<u8>)>,
) -> Result<String, String> {
    let exports = program.exports(Language::Wgsl, options).map_err(|error| error.to_string())?;
    let parts = [
        ("wgsl", exports.code().as_bytes()),
        ("bin", exports.weights()),
        ("exports.json", exports.reflection().as_bytes()),
    ];
    let [code, weights, reflection] = parts.map(|(extension, bytes)| {
        let (path, _) = files.push_mut((output.with_extension(extension), bytes.to_vec()));
        format!("{:?}", path.file_name().unwrap_or_default().to_string_lossy())
    });
    Ok(format!(
        "
/// The program's `@export` functions.
{ALLOWED}
pub mod exports {{
    /// To be put before your own WGSL.
    pub const WGSL: &str = include_str!({code});
    /// The bytes to bind for the weights that did not become constants. There may be none.
    pub static WEIGHTS: &[u8] = include_bytes!({weights});
    /// What each function takes, and the bindings, as JSON.
    pub const REFLECTION: &str = include_str!({reflection});

    /// The functions, in a module with no entry point.
    pub fn naga_module() -> ::dreamc::naga::Module {{
        ::dreamc::naga::front::wgsl::parse_str(WGSL).expect(\"dreamc writes valid WGSL\")
    }}
}}
"
    ))
}
