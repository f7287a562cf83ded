//! A shader's code for a host of your own.

use crate::{CompileError, Shader};
use dreamc_diagnostics::Severity;
use dreamc_driver::with_large_stack;
use dreamc_targets::{Code, Format};
use std::fmt;

/// A form of shader code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// For any Vulkan 1.1 device with subgroup arithmetic.
    SpirV,
    /// For any WebGPU device.
    Wgsl,
    /// For Metal on Apple silicon.
    Msl,
    /// For Direct3D 12 with shader model 6.
    Hlsl,
    /// CUDA C++ that includes no header, for nvcc or NVRTC.
    Cuda,
}

/// What a host of your own needs in order to run a shader.
#[derive(Clone, Debug)]
pub struct Translation {
    passes: Vec<Pass>,
    reflection: String,
}

impl Translation {
    /// They run in order.
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// Bindings, layouts, the features and limits needed, and how to size each pass's grid: the JSON
    /// that `dreamc build` writes.
    pub fn reflection(&self) -> &str {
        &self.reflection
    }
}

/// One compute pipeline of a [`Translation`].
#[derive(Clone)]
pub struct Pass(Code);

impl Pass {
    /// As the reflection names it.
    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// The contents of that file.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// The code, unless it is SPIR-V.
    pub fn text(&self) -> Option<&str> {
        self.0.text()
    }

    /// The code, if it is SPIR-V.
    pub fn words(&self) -> Option<Vec<u32>> {
        let words = self.bytes().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        self.text().is_none().then(|| words.collect())
    }

    /// A valid module with one entry point, `main`, for every target but CUDA.
    pub fn naga_module(&self) -> Option<&naga::Module> {
        self.0.module.as_ref()
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pass").field(&self.file()).finish()
    }
}

impl Shader {
    /// Its code for devices that are not at hand. It fails if the target lacks something that the shader
    /// uses, or is left out of its `@gpu_targets`.
    pub fn translate(&self, target: Target) -> Result<Translation, CompileError> {
        let format = match target {
            Target::SpirV => Format::SpirV,
            Target::Wgsl => Format::Wgsl,
            Target::Msl => Format::Msl,
            Target::Hlsl => Format::Hlsl,
            Target::Cuda => Format::Cuda,
        };
        let (module, shader) = (self.program.module(), self.declaration());
        let built = match dreamc_targets::not_listed(module, shader, format, Severity::Error) {
            Some(error) => Err(error),
            None => with_large_stack(|| dreamc_targets::build(module, shader, format, false)),
        };
        let built = built.map_err(|error| CompileError::invalid(vec![self.program.describe(&error)]))?;
        let reflection = built.reflection_text();
        Ok(Translation { passes: built.passes.into_iter().map(Pass).collect(), reflection })
    }
}
