//! Writes HLSL.

use crate::Translated;
use dreamc_diagnostics::Diagnostic;
use naga::AddressSpace;
use naga::back::hlsl::{self, BindTarget, Options, PipelineOptions, ShaderModel};
use naga::valid::{ValidationFlags, Validator};

/// The constant buffer that says how many workgroups were launched, for which HLSL has no builtin.
pub const HLSL_LAUNCH_REGISTER: u32 = 1;

impl Translated {
    /// A uniform block of arguments is in `b0`, and any other binding in the register of its number.
    pub fn hlsl(&self) -> Result<String, Diagnostic> {
        // The writer panics on what it lacks, such as cooperative types.
        let checked =
            Validator::new(ValidationFlags::all(), hlsl::supported_capabilities()).validate(&self.module);
        checked.map_err(|error| Diagnostic::internal(self.span, format!("{:?}", error.as_inner())))?;

        let registers = self.module.global_variables.iter().filter_map(|(_, global)| {
            let register = if global.space == AddressSpace::Uniform { 0 } else { global.binding?.binding };
            Some((global.binding?, BindTarget { register, ..BindTarget::default() }))
        });
        let options = Options {
            shader_model: ShaderModel::V6_2,
            binding_map: registers.collect(),
            fake_missing_bindings: false,
            special_constants_binding: Some(BindTarget {
                register: HLSL_LAUNCH_REGISTER,
                ..BindTarget::default()
            }),
            zero_initialize_workgroup_memory: false,
            restrict_indexing: false,
            force_loop_bounding: false,
            ..Options::default()
        };
        let mut source = String::new();
        let written = hlsl::Writer::new(&mut source, &options, &PipelineOptions::default()).write(
            &self.module,
            &self.info,
            None,
        );
        written.map_err(|error| Diagnostic::internal(self.span, error))?;
        Ok(source)
    }
}
