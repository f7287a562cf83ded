//! Writes a program's `@export` functions as one file for other people's shaders. Internal to dreamc, with no stable API.
//!
//! naga is not used. It renames what it writes, and adds helpers without a prefix, so two of its files would clash.

mod arithmetic;
mod file;
mod language;
mod reserved;
mod signature;
mod types;
mod weights;
mod writer;

pub use dreamc_formats::safetensors::Archive;
pub use language::Language;

use dreamc_diagnostics::{Diagnostic, Sources};
use dreamc_ir::Module;
use dreamc_plan::ExportPlanner;
use file::File;
use serde_json::json;
use weights::Weights;

pub struct Options<'a> {
    pub language: Language,
    /// The name of the program's file without its ending. It names the files, and gives the prefix.
    pub stem: &'a str,
    pub weights: Option<&'a Archive>,
    /// The parameters that the caller supplies although there are weights.
    pub inputs: &'a [String],
    pub group: u32,
    /// The first of those that the file takes.
    pub binding: u32,
}

/// A file's name and contents.
pub type Output = (String, Vec<u8>);

pub struct Exported {
    pub code: Output,
    pub reflection: Output,
    /// If any are packed.
    pub weights: Option<Output>,
}

impl Exported {
    pub fn into_files(self) -> impl Iterator<Item = Output> {
        [self.code, self.reflection].into_iter().chain(self.weights)
    }
}

pub fn export(module: &Module, sources: &Sources, options: &Options) -> Result<Exported, Diagnostic> {
    let (Options { language, stem, .. }, weights) = (options, Weights::read(module, options)?);
    let profile = language.profile();
    let mut planner = ExportPlanner::new(module, &profile, weights.packed);
    let each = || module.exports.iter().zip(&weights.supplies);
    let callables: Vec<_> =
        each().map(|(export, supplies)| planner.plan(export, supplies)).collect::<Result<_, _>>()?;

    let (code_name, weights_name) = (format!("{stem}.{}", language.extension()), format!("{stem}.bin"));
    let mut file = File::new(module, options);
    let (helpers, packed) = planner.finish();
    if !packed.is_empty() {
        file.bind_weights(&weights_name);
    }
    file.name_helpers(&helpers);
    let mut functions = Vec::new();
    for ((export, supplies), callable) in each().zip(&callables) {
        functions.push(file.add_export(export, supplies, callable, &sources.documentation(export.start))?);
    }
    let (code, [structs, bindings]) = file.finish(&helpers)?;
    let packed = (!packed.is_empty()).then_some((weights_name, packed));
    let reflection = json!({
        "version": 1,
        "target": language.name(),
        "file": code_name,
        "functions": functions,
        "structs": structs,
        "bindings": bindings,
        "weights": weights.reflection,
        "packed": packed.as_ref().map(|(name, bytes)| json!({ "file": name, "bytes": bytes.len() })),
    });
    Ok(Exported {
        code: (code_name, code.into_bytes()),
        reflection: (format!("{stem}.exports.json"), format!("{reflection:#}\n").into_bytes()),
        weights: packed,
    })
}
