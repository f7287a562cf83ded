use crate::{FAILURE, Outcome, source};
use dreamc_driver::Options;
use std::path::PathBuf;

/// Say what each backward pass stores and recomputes, by source line, and its bytes per thread
#[derive(clap::Args)]
pub struct Explain {
    /// The `.dream` file to explain
    file: PathBuf,
}

impl Explain {
    pub fn execute(self) -> Outcome {
        let compilation = source::compile(&self.file, &Options::default())?;
        source::say(&compilation.render_diagnostics(source::wants_colour()));
        if compilation.module.is_none() {
            return Ok(FAILURE);
        }
        source::print(&compilation.explain())?;
        Ok(0)
    }
}
