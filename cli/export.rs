//! The part of `dreamc build` that writes `@export` functions.

use super::source;
use crate::disk;
use dreamc_driver::{Program, with_large_stack};
use dreamc_export::{Language, Options, Output};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Exported functions")]
pub struct Exporting {
    /// A safetensors file with the layers, buffers and hash grids that they take
    #[arg(long, value_name = "FILE", requires = "target")]
    weights: Option<PathBuf>,

    /// A parameter that the calling shader supplies, and not the weights; may be repeated
    #[arg(long, value_name = "NAME", requires = "weights")]
    input: Vec<String>,

    /// Write them alone, and no compute shader
    #[arg(long, requires = "target", conflicts_with_all = ["features", "exact"])]
    pub only_exports: bool,

    /// The group, set or space of their buffers
    #[arg(long, value_name = "N", default_value_t = 1)]
    group: u16,

    /// The binding of their first buffer
    #[arg(long, value_name = "N", default_value_t = 0)]
    binding: u16,
}

impl Exporting {
    /// `None` after it has shown an error in the program.
    pub fn files(
        &self,
        path: &Path,
        program: &Program,
        language: Option<Language>,
    ) -> Result<Option<Vec<Output>>, String> {
        let Program { module, sources } = program;
        let Some(language) = language.filter(|_| !module.exports.is_empty()) else {
            return match (module.exports.is_empty(), self.weights.is_some(), module.shaders.is_empty()) {
                (true, true, _) => Err(format!("`{}` has no `@export` function to take the weights", path.display())),
                (false, true, _) | (false, _, true) => {
                    Err("SPIR-V cannot be pasted into a shader: export the functions with `--target glsl` or `hlsl`".into())
                }
                (_, false, _) => Ok(Some(Vec::new())),
            };
        };
        let exported = with_large_stack(|| {
            let weights = self.weights.as_deref().map(disk::read_weights).transpose()?;
            let (stem, inputs) = (&path.file_stem().unwrap_or_default().to_string_lossy(), &self.input);
            let (group, binding) = (self.group.into(), self.binding.into());
            let options = Options { language, stem, weights: weights.as_ref(), inputs, group, binding };
            Ok::<_, String>(dreamc_export::export(module, sources, &options))
        })?;
        let shown = exported.inspect_err(|error| source::say(&error.render(sources, source::wants_colour())));
        Ok(shown.ok().map(|exported| exported.into_files().collect()))
    }
}
