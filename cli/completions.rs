use super::{Arguments, Outcome, source};
use clap::CommandFactory;

/// Print the script with which a shell completes dreamc's commands and options
#[derive(clap::Args)]
#[command(after_help = "Example, for ~/.bashrc: eval \"$(dreamc completions bash)\"")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn execute(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "dreamc", &mut script);
        source::print(script)?;
        Ok(0)
    }
}
