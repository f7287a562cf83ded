use super::options::DeviceOptions;
use super::{FAILURE, Outcome, source};
use dreamc_runtime::TestSummary;
use std::path::PathBuf;

/// Run the `@test` functions of some files
#[derive(clap::Args)]
#[command(after_help = "A file that cannot be compiled counts as one failure.")]
pub struct Test {
    /// The `.dream` files that hold the tests
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    device: DeviceOptions,
}

impl Test {
    pub fn execute(self) -> Outcome {
        let mut summary = TestSummary::default();
        for file in &self.files {
            let program = source::program(file, &self.device.for_compiler()).unwrap_or_else(|reason| {
                source::say(&format!("error: {reason}\n"));
                None
            });
            match program {
                None => summary.failed += 1,
                Some(program) if program.module.tests.is_empty() => {
                    source::say(&format!("warning: `{}` has no `@test` functions\n", file.display()));
                }
                Some(program) => {
                    let options = self.device.for_runtime();
                    summary +=
                        dreamc_runtime::run_tests(program.module.into(), program.sources.into(), options);
                }
            }
        }
        source::print(format!("{summary}\n"))?;
        Ok(if summary.failed == 0 { 0 } else { FAILURE })
    }
}
