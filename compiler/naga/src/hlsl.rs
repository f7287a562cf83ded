//! Writes HLSL.

use crate::writer::Writer;
use dreamc_diagnostics::Diagnostic;
use dreamc_plan::{Pass, Plan};
use naga::AddressSpace;
use naga::back::hlsl::{self, BindTarget, Options, PipelineOptions, SamplerIndexBufferKey, ShaderModel};

/// A uniform block of arguments is in `b0`, the samplers count from `s0`, and any other binding is in the register of
/// its number.
pub struct Hlsl {
    pub source: String,
    /// The constant buffer that says how many workgroups were launched, if the code asks.
    pub launch_register: Option<u32>,
}

const LAUNCH_REGISTER: u32 = 1;

pub fn hlsl(plan: &Plan, pass: &Pass) -> Result<Hlsl, Diagnostic> {
    // HLSL has no builtin for it, and naga's stand-in repeats a semantic and names its fields for vertices.
    let launch_binding = pass.bindings.len() + 1 + pass.images.len() + pass.numbered_samplers().count();
    let mut writer = Writer::new(plan, pass);
    writer.launch_binding = Some(launch_binding);
    // naga's writer panics on what it lacks, such as cooperative types.
    let translated = crate::validated(writer, hlsl::supported_capabilities())?;

    let mut launch_register = None;
    let registers = translated.module.global_variables.iter().filter_map(|(_, global)| {
        let register = match global.binding?.binding {
            number if number as usize == launch_binding => *launch_register.insert(LAUNCH_REGISTER),
            _ if global.space == AddressSpace::Uniform => 0,
            number => {
                let sampler = pass.numbered_samplers().position(|(binding, _)| binding == number as usize);
                sampler.map_or(number, |position| position as u32)
            }
        };
        Some((global.binding?, BindTarget { register, ..BindTarget::default() }))
    });
    let options = Options {
        shader_model: ShaderModel::V6_2,
        binding_map: registers.collect(),
        sampler_buffer_binding_map: [(SamplerIndexBufferKey { group: 0 }, BindTarget::default())].into(),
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
    Ok(Hlsl { source: with_plain_samplers(&source), launch_register })
}

/// naga finds each sampler in a heap, through a buffer of indices. A register is what other hosts expect.
fn with_plain_samplers(source: &str) -> String {
    const OF_THE_HEAP: [&str; 3] = [
        "SamplerState nagaSamplerHeap[",
        "SamplerComparisonState ",
        "StructuredBuffer<uint> nagaGroup0Sampler",
    ];
    let lines = source.lines().filter(|line| !OF_THE_HEAP.iter().any(|start| line.starts_with(start)));
    let plain = |line: &str| {
        let (name, index) = line.strip_prefix("static const SamplerState ")?.split_once(" = ")?;
        let register = index.rsplit_once('[')?.1.strip_suffix("]];")?;
        Some(format!("SamplerState {name} : register(s{register});"))
    };
    lines.map(|line| plain(line).unwrap_or_else(|| line.into()) + "\n").collect()
}
