//! Compiles `.dream` files into typed Rust, from a build script.
//!
//! In `build.rs`:
//!
//! ```no_run
//! dreamc::build::compile("shaders/model.dream");
//! ```
//!
//! and in the crate, which needs this one's `runtime` feature:
//!
//! ```text
//! mod model {
//!     include!(concat!(env!("OUT_DIR"), "/model.rs"));
//! }
//! ```
//!
//! The module has a struct for each Dream struct that a shader takes, and for each shader a function
//! from a `Grid` and its arguments to a `Call`. The checked source is embedded, since the code to run
//! depends on the device; it is compiled once, on first use.
//!
//! If the program has `@export` functions, the module also has `exports`, with their `WGSL`, their packed
//! `WEIGHTS`, their `REFLECTION`, and `naga_module()`.

mod bindings;
mod exports;
mod unions;

pub use bindings::bindings;

use crate::{ExportOptions, Program};
use std::path::{Path, PathBuf};

/// Writes `$OUT_DIR/<file stem>.rs`, and has Cargo run the script again when any of the program's files
/// changes. On an error it shows the diagnostics and fails the build.
pub fn compile(path: impl AsRef<Path>) {
    compile_with(path, &ExportOptions::default());
}

/// [`compile`], with the weights and the bindings of the program's `@export` functions.
pub fn compile_with(path: impl AsRef<Path>, options: &ExportOptions) {
    if let Err(message) = try_compile(path.as_ref(), options) {
        eprintln!("{message}");
        std::process::exit(1);
    }
}

fn try_compile(path: &Path, options: &ExportOptions) -> Result<(), String> {
    let program = Program::from_path(path).map_err(|error| error.to_string())?;
    for (name, _) in program.files() {
        println!("cargo::rerun-if-changed={name}");
    }
    if let Some(weights) = &options.weights {
        println!("cargo::rerun-if-changed={}", weights.display());
    }
    for warning in program.warnings() {
        warning.to_string().trim_end().lines().for_each(|line| println!("cargo::warning={line}"));
    }
    let folder = std::env::var_os("OUT_DIR").ok_or("`dreamc::build::compile` is for build scripts")?;
    let output = PathBuf::from(folder).join(path.file_name().unwrap_or_default()).with_extension("rs");
    let (mut rust, mut files) = (bindings(&program), Vec::new());
    if options.weights.is_some() || !program.module().exports.is_empty() {
        rust += &exports::module(&program, options, &output, &mut files)?;
    }
    files.push((output, rust.into_bytes()));
    let files: Vec<_> = files.iter().map(|(path, bytes)| (path.as_path(), &bytes[..])).collect();
    dreamc_writes::replace_all(&files)
        .map_err(|(path, error)| format!("cannot write `{}`: {error}", path.display()))
}
