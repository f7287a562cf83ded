//! Builds a `naga::Module` for a pass of a plan, and writes it as SPIR-V, WGSL, MSL or HLSL. Internal
//! to dreamc, with no stable API.
//!
//! The plan has already given every operation its defined result, so nothing here adds a check.

mod agreement;
mod arithmetic;
mod atomics;
mod control;
mod hlsl;
mod images;
mod memory;
mod memory_model;
mod modes;
mod msl;
mod raw_access;
mod spirv;
mod stubs;
mod tile;
mod types;
mod vectors;
mod warp;
mod writer;

pub use hlsl::{Hlsl, hlsl};
pub use modes::ExecutionModes;
pub use msl::Msl;

use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::Inst;
use dreamc_plan::{Pass, Plan, codes};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

/// Browsers refuse statements nested more than 127 deep, and count a branch or loop as two.
const MOST_NESTING: usize = 60;

/// One pass, as a valid naga module.
pub struct Translated {
    pub module: naga::Module,
    pub info: ModuleInfo,
    /// With any, only [`Self::spirv`] gives the whole of the pass.
    stubs: Vec<stubs::Stub>,
    keeps_loops: bool,
    span: Span,
}

pub fn translate(plan: &Plan, pass: &Pass) -> Result<Translated, Diagnostic> {
    if let Some(inst) = deeper_than(&pass.function.body.insts, MOST_NESTING) {
        return Err(Diagnostic::error(
            codes::NESTED_TOO_DEEPLY,
            format!("`{}` is nested too deeply for a GPU", plan.name),
        )
        .label(
            inst.span,
            format!(
                "this is inside more than {MOST_NESTING} loops and branches, counting those of its callers"
            ),
        )
        .help("merge some of the loops around it"));
    }
    let capabilities = Capabilities::IMMEDIATES
        | Capabilities::FLOAT64
        | Capabilities::SHADER_INT64
        | Capabilities::SHADER_INT64_ATOMIC_ALL_OPS
        | Capabilities::SHADER_FLOAT16
        | Capabilities::SHADER_FLOAT32_ATOMIC
        | Capabilities::SUBGROUP
        | Capabilities::SUBGROUP_BARRIER
        | Capabilities::COOPERATIVE_MATRIX;
    validated(writer::Writer::new(plan, pass), capabilities)
}

fn validated(writer: writer::Writer, capabilities: Capabilities) -> Result<Translated, Diagnostic> {
    let (span, keeps_loops) = (writer.source.span, writer.plan.keeps_loops());
    let (module, stubs) = writer.finish()?;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.map_err(|error| Diagnostic::internal(span, format!("{:?}", error.as_inner())))?;
    Ok(Translated { module, info, stubs, keeps_loops, span })
}

fn deeper_than(insts: &[Inst], depth: usize) -> Option<&Inst> {
    insts.iter().find_map(|inst| match depth {
        0 => (!inst.regions.is_empty()).then_some(inst),
        _ => inst.regions.iter().find_map(|region| deeper_than(&region.insts, depth - 1)),
    })
}

impl Translated {
    pub fn spirv(&self, modes: &ExecutionModes) -> Result<Vec<u32>, Diagnostic> {
        spirv::write(&self.module, &self.info, &self.stubs, self.keeps_loops, modes)
            .map_err(|detail| Diagnostic::internal(self.span, detail))
    }

    /// Without the lines that turn on subgroups in a browser, which wgpu does not know.
    pub fn wgsl(&self) -> Result<String, Diagnostic> {
        naga::back::wgsl::write_string(&self.module, &self.info, naga::back::wgsl::WriterFlags::empty())
            .map_err(|error| Diagnostic::internal(self.span, error))
    }
}
