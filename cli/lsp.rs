use super::{FAILURE, Outcome, source};
use std::io;

/// Serve an editor over standard input and output, by the Language Server Protocol
#[derive(clap::Args)]
pub struct Lsp {
    /// Some editors pass this; there is no other way to connect
    #[arg(long, hide = true)]
    stdio: bool,
}

impl Lsp {
    pub fn execute(self) -> Outcome {
        let was_shut_down = dreamc_lsp::serve(io::stdin().lock(), io::stdout(), &source::Disk);
        Ok(if was_shut_down { 0 } else { FAILURE })
    }
}
