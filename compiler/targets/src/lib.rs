//! The files from which another host runs a shader: its code for each target, its reflection, and an ES
//! module for the web. Internal to dreamc, with no stable API.

mod assumptions;
mod code;
mod devices;
mod features;
mod format;
mod names;
mod program;
mod reflect;
mod refusals;
mod reverse;
mod web;

pub use code::Code;
pub use devices::Devices;
pub use features::DeviceFeatures;
pub use format::Format;
pub use names::Names;
pub use program::build_program;
pub use reflect::{buffer_contents, gradient_lengths, layout};
pub use refusals::not_listed;
pub use web::{EsModule, es_module};

use assumptions::Assumptions;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Module, Shader};
use dreamc_plan::{Contract, Variant};

/// One shader, built for one target.
#[derive(Clone, Debug)]
pub struct Built {
    pub name: String,
    /// They run in order.
    pub passes: Vec<Code>,
    /// What a host runs once, to check an assumption that it cannot ask its device about.
    pub probe: Option<Code>,
    pub reflection: serde_json::Value,
    /// What it needs that only some devices of the target have.
    pub warnings: Vec<Diagnostic>,
}

impl Built {
    pub fn reflection_text(&self) -> String {
        format!("{:#}\n", self.reflection)
    }

    /// Renames a file of its code that would be `taken`, as `blur.compute.wgsl`.
    pub fn avoid(&mut self, taken: &str) {
        for (number, code) in self.passes.iter_mut().enumerate() {
            if let Some(dot) = code.file.rfind('.').filter(|_| code.file.eq_ignore_ascii_case(taken)) {
                code.file.insert_str(dot, ".compute");
                self.reflection["passes"][number]["file"] = code.file.as_str().into();
            }
        }
    }

    /// The name and contents of each file of code, then of the reflection.
    pub fn into_files(self) -> impl Iterator<Item = (String, Vec<u8>)> {
        let reflection = (format!("{}.json", self.name), self.reflection_text().into_bytes());
        self.passes.into_iter().chain(self.probe).map(|code| (code.file, code.bytes)).chain([reflection])
    }
}

/// Builds for every device of the format. With `exact`, every run gives the same bits.
pub fn build(module: &Module, shader: &Shader, format: Format, exact: bool) -> Result<Built, Diagnostic> {
    build_for(module, shader, &Devices::all(format), exact)
}

pub fn build_for(
    module: &Module,
    shader: &Shader,
    devices: &Devices,
    exact: bool,
) -> Result<Built, Diagnostic> {
    let contract = Contract::of(module, shader)?;
    let variant = Variant { exact, loads_images: true, ..Variant::default() };
    let plan = dreamc_plan::plan(module, shader, &contract, &devices.profile, &variant)?;
    refusals::check(module, shader, devices.format, &devices.profile, &plan)?;
    let passes = plan.passes.iter().map(|pass| code::write(&plan, pass, devices));
    let mut passes = passes.collect::<Result<Vec<_>, _>>()?;
    let limits = reflect::limits(&plan, &passes);
    let warnings = match devices.format {
        Format::Wgsl => web::past_guarantees(module, shader, limits, devices),
        _ => Vec::new(),
    };
    let assumptions = Assumptions::of(&plan, devices)?;
    let subject = reflect::Subject { module, shader, contract: &contract, devices, plan: &plan };
    let (reflection, mut probe) = (subject.reflection(&passes, limits, &assumptions), assumptions.probe);
    if devices.outgrows_naga() {
        passes.iter_mut().chain(&mut probe).for_each(|code| code.module = None);
    }
    Ok(Built { name: shader.name.clone(), passes, probe, reflection, warnings })
}
