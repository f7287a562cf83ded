use crate::{FAILURE, Outcome, source};
use dreamc_driver::Options;
use std::path::PathBuf;

/// Write each shader as code for a graphics API, with a JSON file that says how to dispatch it
#[derive(clap::Args)]
pub struct Build {
    /// The `.dream` file that holds the shaders
    file: PathBuf,

    /// Print a stage of the compilation
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// The IR of the shaders and the host code, differentiated and optimised
    Ir,
}

impl Build {
    pub fn execute(self) -> Outcome {
        let Some(program) = source::program(&self.file, &Options::default())? else { return Ok(FAILURE) };
        let module = &program.module;
        if let Some(Stage::Ir) = self.emit {
            let shaders = module.shaders.iter().map(|shader| shader.function);
            source::print(&module.print(shaders.chain(module.host_roots())))?;
        }
        Ok(0)
    }
}
