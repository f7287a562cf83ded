//! A program's `@export` functions, for shaders of your own.

use crate::{CompileError, Program, disk};
use dreamc_driver::with_large_stack;
use dreamc_export::{Exported, Options};
use std::fmt;
use std::path::{Path, PathBuf};

/// A language that functions are exported to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// For WebGPU.
    Wgsl,
    /// Version 4.5, for Vulkan and OpenGL.
    Glsl,
    /// For Direct3D, or for Vulkan through DXC or Slang.
    Hlsl,
    /// For Metal.
    Msl,
    /// For nvcc or NVRTC.
    Cuda,
}

/// Where exported functions find their weights and their buffers, as the flags of `dreamc build` say.
#[derive(Clone, Debug)]
pub struct ExportOptions {
    pub(crate) weights: Option<PathBuf>,
    inputs: Vec<String>,
    group: u16,
    binding: u16,
}

/// No weights, and bindings from 0 on in group 1.
impl Default for ExportOptions {
    fn default() -> Self {
        Self { weights: None, inputs: Vec::new(), group: 1, binding: 0 }
    }
}

impl ExportOptions {
    /// Takes the layers, buffers and hash grids from a safetensors file.
    pub fn weights(self, path: impl Into<PathBuf>) -> Self {
        Self { weights: Some(path.into()), ..self }
    }

    /// Leaves this parameter to the calling shader, although there are weights.
    pub fn input(mut self, parameter: &str) -> Self {
        self.inputs.push(parameter.into());
        self
    }

    /// Sets the group of the buffers, and the binding of the first.
    pub fn binding(self, group: u16, binding: u16) -> Self {
        Self { group, binding, ..self }
    }
}

/// The files that `dreamc build` writes for the `@export` functions of a program.
pub struct Exports(Exported);

impl Exports {
    /// The functions, to be put before your own code.
    pub fn code(&self) -> &str {
        str::from_utf8(&self.0.code.1).expect("it was written as text")
    }

    /// The bytes to bind for the weights that did not become constants. There may be none.
    pub fn weights(&self) -> &[u8] {
        self.0.weights.as_ref().map_or(&[], |(_, bytes)| bytes)
    }

    /// What each function takes, and the bindings, as JSON.
    pub fn reflection(&self) -> &str {
        str::from_utf8(&self.0.reflection.1).expect("it was written as text")
    }
}

impl fmt::Debug for Exports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exports").field(&self.0.code.0).finish()
    }
}

impl Program {
    /// Its `@export` functions. It fails if there are none, if the language lacks something that one uses, or if the
    /// weights do not fit.
    pub fn exports(&self, language: Language, options: &ExportOptions) -> Result<Exports, CompileError> {
        use dreamc_export::Language as Own;
        let language = match language {
            Language::Wgsl => Own::Wgsl,
            Language::Glsl => Own::Glsl,
            Language::Hlsl => Own::Hlsl,
            Language::Msl => Own::Msl,
            Language::Cuda => Own::Cuda,
        };
        let (root, _) = self.files().next().expect("a program has a file");
        if self.module().exports.is_empty() {
            return Err(CompileError::plain(format!("`{root}` has no `@export` function")));
        }
        with_large_stack(|| {
            let weights = options.weights.as_deref().map(disk::read_weights).transpose();
            let weights = weights.map_err(CompileError::plain)?;
            let (stem, inputs) =
                (&Path::new(root).file_stem().unwrap_or_default().to_string_lossy(), &options.inputs);
            let (group, binding) = (options.group.into(), options.binding.into());
            let options = Options { language, stem, weights: weights.as_ref(), inputs, group, binding };
            let exported = dreamc_export::export(self.module(), self.sources(), &options);
            exported.map(Exports).map_err(|error| CompileError::invalid(vec![self.describe(&error)]))
        })
    }
}
