use super::{FAILURE, Outcome, source};
use dreamc_driver::Options;
use std::path::PathBuf;

/// Report a file's errors and warnings without running it; it needs no `main`
#[derive(clap::Args)]
pub struct Check {
    /// The `.dream` file to check, with all that it imports
    file: PathBuf,

    /// How to write the diagnostics
    #[arg(long, value_name = "FORMAT", default_value = "human")]
    message_format: MessageFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MessageFormat {
    /// Text with source lines, on standard error
    Human,
    /// One JSON object a line, on standard output
    Json,
}

impl Check {
    pub fn execute(self) -> Outcome {
        let compilation = source::compile(&self.file, &Options::for_shaders())?;
        match self.message_format {
            MessageFormat::Human => source::say(&compilation.render_diagnostics(source::wants_colour())),
            MessageFormat::Json => {
                let objects = compilation.diagnostics.iter().map(|found| found.to_json(&compilation.sources));
                source::print(objects.map(|object| format!("{object}\n")).collect::<String>())?;
            }
        }
        Ok(if compilation.module.is_some() { 0 } else { FAILURE })
    }
}
