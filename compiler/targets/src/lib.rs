//! The files from which another host runs a shader: its code for each target, its reflection, and an ES
//! module for the web. Internal to dreamc, with no stable API.

mod code;
mod format;
mod names;
mod reflect;
mod refusals;
mod web;

pub use code::Code;
pub use format::Format;
pub use names::Names;
pub use reflect::{buffer_contents, gradient_lengths, layout};
pub use refusals::not_listed;
pub use web::{EsModule, es_module};

use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Module, Shader};
use dreamc_plan::{Contract, Profile, Variant};

/// One shader, built for one target.
#[derive(Clone, Debug)]
pub struct Built {
    pub name: String,
    /// They run in order.
    pub passes: Vec<Code>,
    pub reflection: serde_json::Value,
    /// What it needs that only some devices of the target have.
    pub warnings: Vec<Diagnostic>,
}

impl Built {
    pub fn reflection_text(&self) -> String {
        format!("{:#}\n", self.reflection)
    }

    /// The name and contents of each pass's code, then of the reflection.
    pub fn into_files(self) -> impl Iterator<Item = (String, Vec<u8>)> {
        let reflection = (format!("{}.json", self.name), self.reflection_text().into_bytes());
        self.passes.into_iter().map(|code| (code.file, code.bytes)).chain([reflection])
    }
}

/// Builds for the format's own profile. With `exact`, every run gives the same bits.
pub fn build(module: &Module, shader: &Shader, format: Format, exact: bool) -> Result<Built, Diagnostic> {
    build_for(module, shader, format, &format.profile(), exact)
}

pub fn build_for(
    module: &Module,
    shader: &Shader,
    format: Format,
    profile: &Profile,
    exact: bool,
) -> Result<Built, Diagnostic> {
    let contract = Contract::of(module, shader)?;
    let plan = dreamc_plan::plan(
        module,
        shader,
        &contract,
        profile,
        &Variant { exact, loads_images: true, ..Variant::default() },
    )?;
    refusals::check(module, shader, format, profile, &plan)?;
    let passes = plan.passes.iter().map(|pass| code::write(&plan, pass, format));
    let passes = passes.collect::<Result<Vec<_>, _>>()?;
    let limits = reflect::limits(&plan, &passes);
    let warnings = match format {
        Format::Wgsl => web::past_guarantees(module, shader, limits),
        _ => Vec::new(),
    };
    let subject = reflect::Subject { module, shader, contract: &contract, format, profile, plan: &plan };
    Ok(Built { name: shader.name.clone(), reflection: subject.reflection(&passes, limits), passes, warnings })
}
