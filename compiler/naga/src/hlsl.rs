//! Writes HLSL.

use crate::writer::Writer;
use dreamc_diagnostics::Diagnostic;
use dreamc_plan::{Pass, Plan};
use naga::AddressSpace;
use naga::back::hlsl::{self, BindTarget, Options, PipelineOptions, ShaderModel};

/// A uniform block of arguments is in `b0`, and any other binding in the register of its number.
pub struct Hlsl {
    pub source: String,
    /// The constant buffer that says how many workgroups were launched, if the code asks.
    pub launch_register: Option<u32>,
}

const LAUNCH_REGISTER: u32 = 1;

pub fn hlsl(plan: &Plan, pass: &Pass) -> Result<Hlsl, Diagnostic> {
    // HLSL has no builtin for it, and naga's stand-in repeats a semantic and names its fields for vertices.
    let launch_binding = pass.bindings.len() + 1;
    let mut writer = Writer::new(plan, pass);
    writer.launch_binding = Some(launch_binding);
    // naga's writer panics on what it lacks, such as cooperative types.
    let translated = crate::validated(writer, hlsl::supported_capabilities())?;

    let mut launch_register = None;
    let registers = translated.module.global_variables.iter().filter_map(|(_, global)| {
        let register = match global.binding?.binding {
            number if number as usize == launch_binding => *launch_register.insert(LAUNCH_REGISTER),
            _ if global.space == AddressSpace::Uniform => 0,
            number => number,
        };
        Some((global.binding?, BindTarget { register, ..BindTarget::default() }))
    });
    let options = Options {
        shader_model: ShaderModel::V6_2,
        binding_map: registers.collect(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Options::default()
    };
    let mut source = String::new();
    let written = hlsl::Writer::new(&mut source, &options, &PipelineOptions::default()).write(
        &translated.module,
        &translated.info,
        None,
    );
    written.map_err(|error| Diagnostic::internal(translated.span, error))?;
    Ok(Hlsl { source, launch_register })
}
