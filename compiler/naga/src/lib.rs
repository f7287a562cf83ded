//! Builds a `naga::Module` for a pass of a plan, and writes it as SPIR-V or WGSL. Internal to dreamc,
//! with no stable API.
//!
//! The plan has already given every operation its defined result, so nothing here adds a check.

mod arithmetic;
mod control;
mod memory;
mod memory_model;
mod spirv;
mod tile;
mod types;
mod vectors;
mod writer;

use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Inst, Module, Shader, Target};
use dreamc_plan::{Contract, Feature, Pass, Plan, Profile, Variant, codes};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

/// Browsers refuse statements nested more than 127 deep, and count a branch or loop as two.
const MOST_NESTING: usize = 60;

/// One pass, as a valid naga module.
pub struct Translated {
    pub module: naga::Module,
    pub info: ModuleInfo,
    /// With any, only [`Self::spirv`] gives the whole of the pass.
    stubs: Vec<vectors::Stub>,
    span: Span,
}

pub fn translate(plan: &Plan, pass: &Pass) -> Result<Translated, Diagnostic> {
    let span = pass.function.span;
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
    let (module, stubs) = writer::Writer::new(plan, pass).finish()?;
    let capabilities = Capabilities::IMMEDIATES
        | Capabilities::FLOAT64
        | Capabilities::SHADER_INT64
        | Capabilities::SHADER_FLOAT16
        | Capabilities::SHADER_FLOAT32_ATOMIC
        | Capabilities::SUBGROUP
        | Capabilities::SUBGROUP_BARRIER
        | Capabilities::COOPERATIVE_MATRIX;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.map_err(|error| Diagnostic::internal(span, format!("{:?}", error.as_inner())))?;
    Ok(Translated { module, info, stubs, span })
}

fn deeper_than(insts: &[Inst], depth: usize) -> Option<&Inst> {
    insts.iter().find_map(|inst| match depth {
        0 => (!inst.regions.is_empty()).then_some(inst),
        _ => inst.regions.iter().find_map(|region| deeper_than(&region.insts, depth - 1)),
    })
}

impl Translated {
    /// With `keeps_nan`, which not every device allows, the driver may not take `x / x` to be 1 or
    /// `0 * x` to be 0 for a `float`.
    pub fn spirv(&self, keeps_nan: bool) -> Result<Vec<u32>, Diagnostic> {
        spirv::write(&self.module, &self.info, &self.stubs, keeps_nan)
            .map_err(|detail| Diagnostic::internal(self.span, detail))
    }

    /// Without the lines that turn on subgroups in a browser, which wgpu does not know.
    pub fn wgsl(&self) -> Result<String, Diagnostic> {
        naga::back::wgsl::write_string(&self.module, &self.info, naga::back::wgsl::WriterFlags::empty())
            .map_err(|error| Diagnostic::internal(self.span, error))
    }
}

/// What `dreamc build` can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    SpirV,
    Wgsl,
}

impl Format {
    pub fn target(self) -> Target {
        match self {
            Self::SpirV => Target::Vulkan,
            Self::Wgsl => Target::WebGpu,
        }
    }

    /// What a build assumes, having no device to ask.
    pub fn profile(self) -> Profile {
        match self {
            Self::SpirV => Profile::portable_vulkan(),
            Self::Wgsl => Profile::portable_webgpu(),
        }
    }
}

/// A file that a build produces.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub name: String,
    pub bytes: Vec<u8>,
    /// What the file was written from, if it is code.
    pub module: Option<naga::Module>,
}

/// The code of each pass of `shader`, then its reflection.
pub fn build(module: &Module, shader: &Shader, format: Format) -> Result<Vec<Artifact>, Diagnostic> {
    build_for(module, shader, format, &format.profile())
}

pub fn build_for(
    module: &Module,
    shader: &Shader,
    format: Format,
    profile: &Profile,
) -> Result<Vec<Artifact>, Diagnostic> {
    let contract = Contract::of(module, shader)?;
    let plan = dreamc_plan::plan(module, shader, &contract, profile, &Variant::default())?;
    if let Some(&feature) = plan.features.difference(&profile.features).next() {
        return Err(missing_feature(module, shader, format, feature));
    }
    let mut artifacts = Vec::new();
    for pass in &plan.passes {
        let translated = translate(&plan, pass)?;
        let (extension, bytes) = match format {
            Format::SpirV => {
                ("spv", translated.spirv(false)?.into_iter().flat_map(u32::to_le_bytes).collect())
            }
            Format::Wgsl => {
                let directives = match plan.features.contains(&Feature::Subgroups) {
                    true => "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n",
                    false => "",
                };
                ("wgsl", format!("{directives}{}", translated.wgsl()?).into_bytes())
            }
        };
        artifacts.push(Artifact {
            name: format!("{}.{extension}", pass.name),
            bytes,
            module: Some(translated.module),
        });
    }
    let files: Vec<String> = artifacts.iter().map(|artifact| artifact.name.clone()).collect();
    let reflection = dreamc_plan::reflection(module, shader, &contract, profile, &plan, &files);
    artifacts.push(Artifact {
        name: format!("{}.json", shader.name),
        bytes: reflection.into_bytes(),
        module: None,
    });
    Ok(artifacts)
}

fn missing_feature(module: &Module, shader: &Shader, format: Format, feature: Feature) -> Diagnostic {
    let (what, instead) = match feature {
        Feature::Float64 => ("`double`".into(), "use `float`, or leave"),
        Feature::Int64 => ("`long` or `ulong`".into(), "use `int` or `uint`, or leave"),
        _ => (format!("{feature:?}"), "leave"),
    };
    let target = format.target();
    Diagnostic::error(codes::MISSING_FEATURE, format!("{target:?} has no {what}"))
        .label(module.functions[shader.function].span, "this shader needs it")
        .help(format!("{instead} `GpuTarget.{target:?}` out of the shader's `@gpu_targets`"))
}
