use super::options::DeviceOptions;
use super::{FAILURE, Outcome, source};
use dreamc_runtime::RunOptions;
use std::path::PathBuf;

/// Compile a program and run its `main`
#[derive(clap::Args)]
#[command(after_help = "Example: dreamc run train.dream --device vulkan --profile times.json -- 1000")]
pub struct Run {
    /// The `.dream` file that holds `main`
    file: PathBuf,

    #[command(flatten)]
    device: DeviceOptions,

    /// Write each shader's number of dispatches and median device time to this file
    #[arg(long, value_name = "OUT.json")]
    profile: Option<PathBuf>,

    /// What the program finds in `System.args`
    #[arg(last = true)]
    args: Vec<String>,
}

impl Run {
    pub fn execute(self) -> Outcome {
        let Some(program) = source::program(&self.file, &self.device.for_compiler())? else {
            return Ok(FAILURE);
        };
        if program.module.main.is_none() {
            let instead = match program.module.tests.is_empty() {
                true => "add `fun main() { }`, or use `dreamc check` to look for errors only",
                false => "`dreamc test` runs its tests",
            };
            return Err(format!("`{}` has no `main` function to run; {instead}", self.file.display()));
        }
        let options = RunOptions { args: self.args, profile: self.profile, ..self.device.for_runtime() };
        Ok(dreamc_runtime::run_main(program.module.into(), program.sources.into(), options))
    }
}
