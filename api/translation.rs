//! A shader's code for a host of your own.

use crate::{CompileError, Diagnostic, Program, Shader};
use dreamc_diagnostics::{Severity, has_errors};
use dreamc_driver::with_large_stack;
use dreamc_targets::{Built, Code, DeviceFeatures, Devices, Format};
use std::fmt;
use std::str::FromStr;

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

impl Target {
    fn having(self, features: &Features) -> Result<Devices, CompileError> {
        let format = match self {
            Self::SpirV => Format::SpirV,
            Self::Wgsl => Format::Wgsl,
            Self::Msl => Format::Msl,
            Self::Hlsl => Format::Hlsl,
            Self::Cuda => Format::Cuda,
        };
        Devices::having(format, &features.0).map_err(CompileError::plain)
    }
}

/// What all the devices that will run a translation have. It is parsed from, and shown as, the list that
/// `dreamc build --features` takes, such as `float_atomics,subgroups=32`. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features(pub(crate) DeviceFeatures);

impl FromStr for Features {
    type Err = CompileError;

    fn from_str(list: &str) -> Result<Self, CompileError> {
        list.parse().map(Self).map_err(CompileError::plain)
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a host of your own needs in order to run a shader.
#[derive(Clone, Debug)]
pub struct Translation {
    name: String,
    passes: Vec<Pass>,
    probe: Option<Pass>,
    reflection: String,
}

impl Translation {
    fn new(built: Built) -> Self {
        let (reflection, passes) = (built.reflection_text(), built.passes.into_iter().map(Pass).collect());
        Self { name: built.name, passes, probe: built.probe.map(Pass), reflection }
    }

    /// That of its shader, as the reflection has it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The code of the probe among the reflection's `assumes`, if it has one.
    pub fn probe(&self) -> Option<&Pass> {
        self.probe.as_ref()
    }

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

    /// A valid module with one entry point, `main`, for every target but CUDA. SPIR-V has none with the
    /// [`Features`] `cooperative_matrices`, `cooperative_vectors` or `inf_nan_preserve`, which naga cannot express.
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
        self.translate_for(target, &Features::default())
    }

    /// [`Self::translate`], for devices that have `features`. It also fails if the target cannot use one of them.
    pub fn translate_for(&self, target: Target, features: &Features) -> Result<Translation, CompileError> {
        let (module, shader, devices) = (self.program.module(), self.declaration(), target.having(features)?);
        let built = match dreamc_targets::not_listed(module, shader, devices.format, Severity::Error) {
            Some(error) => Err(error),
            None => with_large_stack(|| dreamc_targets::build_for(module, shader, &devices, false)),
        };
        built
            .map(Translation::new)
            .map_err(|error| CompileError::invalid(vec![self.program.describe(&error)]))
    }
}

impl Program {
    /// Every shader that `dreamc build` writes: the program's own, those of the library that it reaches, and the
    /// reverses of the differentiable ones. The diagnostics beside them are its warnings, which name any that is left out.
    pub fn translate(
        &self,
        target: Target,
        features: &Features,
    ) -> Result<(Vec<Translation>, Vec<Diagnostic>), CompileError> {
        let (module, devices) = (self.module(), target.having(features)?);
        let (built, found) = with_large_stack(|| dreamc_targets::build_program(module, &devices, false));
        let diagnostics = found.iter().map(|found| self.describe(found)).collect();
        match has_errors(&found) {
            true => Err(CompileError::invalid(diagnostics)),
            false => Ok((built.into_iter().map(Translation::new).collect(), diagnostics)),
        }
    }
}
