use super::options::DeviceOptions;
use super::{FAILURE, Outcome, source};
use clap::error::ErrorKind;
use dreamc_runtime::{ProfileOutput, RunOptions};
use std::path::PathBuf;

/// Compile a program and run its `main`
#[derive(clap::Args)]
#[command(after_help = "Example: dreamc run train.dream --device vulkan --profile -- 1000")]
pub struct Run {
    /// The `.dream` file that holds `main`
    #[arg(required_unless_present = "profile")]
    file: Option<PathBuf>,

    #[command(flatten)]
    device: DeviceOptions,

    /// Show each shader's calls, device time and compile time as a table, or write them to this file
    #[arg(long, value_name = "OUT.json")]
    profile: Option<Option<PathBuf>>,

    /// What the program finds in `System.args`
    #[arg(last = true)]
    args: Vec<String>,
}

impl Run {
    /// The program, and where its profile goes. The word after `--profile` is the program if nothing else is.
    fn files(&self) -> Result<(PathBuf, Option<ProfileOutput>), String> {
        match (self.file.clone(), self.profile.clone()) {
            (Some(file), None) => Ok((file, None)),
            (Some(file), Some(None)) | (None, Some(Some(file))) => Ok((file, Some(ProfileOutput::Table))),
            (Some(file), Some(Some(output))) => {
                let is_source = output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("dream"));
                let is_program =
                    output.canonicalize().is_ok_and(|output| file.canonicalize().ok() == Some(output));
                if is_source || is_program {
                    return Err(format!(
                        "`--profile` would write over the program `{}`; give it a `.json` file, or none for a table",
                        output.display()
                    ));
                }
                Ok((file, Some(ProfileOutput::Json(output))))
            }
            (None, _) => Err("name the `.dream` file to run, as in `dreamc run main.dream --profile`".into()),
        }
    }

    pub fn execute(self) -> Outcome {
        let (file, profile) = self
            .files()
            .unwrap_or_else(|reason| clap::Error::raw(ErrorKind::InvalidValue, reason + "\n").exit());
        let Some(program) = source::program(&file, &self.device.for_compiler())? else {
            return Ok(FAILURE);
        };
        if program.module.main.is_none() {
            let instead = match program.module.tests.is_empty() {
                true => "add `fun main() { }`, or use `dreamc check` to look for errors only",
                false => "`dreamc test` runs its tests",
            };
            return Err(format!("`{}` has no `main` function to run; {instead}", file.display()));
        }
        let options = RunOptions { args: self.args, profile, ..self.device.for_runtime() };
        Ok(dreamc_runtime::run_main(program.module.into(), program.sources.into(), options))
    }
}
