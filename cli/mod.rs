//! The `dreamc` command. Each subcommand is a file that only connects the compiler and the runtime.

mod build;
mod check;
mod completions;
mod devices;
mod explain;
mod export;
mod fmt;
mod gradcheck;
mod infer;
mod interrupts;
mod lsp;
mod new;
mod options;
mod run;
mod source;
mod test;

pub use source::Disk;

use clap::{Parser, Subcommand};
use std::panic::catch_unwind;

/// The exit status for an error in the program. clap gives 2 for wrong usage.
const FAILURE: i32 = 1;

/// A subcommand's exit status, or a sentence that says why it could not do its work.
type Outcome = Result<i32, String>;

/// Compiles and runs differentiable GPU programs written in Dream.
#[derive(Parser)]
#[command(
    name = "dreamc",
    version,
    after_help = "Exit status: 0 for success, 1 for an error in the program, 2 for wrong usage, \
                  or the `int` that `main` returns."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    New(new::New),
    Run(run::Run),
    Check(check::Check),
    Build(build::Build),
    Test(test::Test),
    Infer(infer::Infer),
    Gradcheck(gradcheck::Gradcheck),
    Explain(explain::Explain),
    Devices(devices::Devices),
    Fmt(fmt::Fmt),
    Lsp(lsp::Lsp),
    Completions(completions::Completions),
}

impl Command {
    fn execute(self) -> Outcome {
        match self {
            Self::New(command) => command.execute(),
            Self::Run(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Build(command) => command.execute(),
            Self::Test(command) => command.execute(),
            Self::Infer(command) => command.execute(),
            Self::Gradcheck(command) => command.execute(),
            Self::Explain(command) => command.execute(),
            Self::Devices(command) => command.execute(),
            Self::Fmt(command) => command.execute(),
            Self::Lsp(command) => command.execute(),
            Self::Completions(command) => command.execute(),
        }
    }
}

/// Runs the command, of which the Python package has no second copy. `arguments` start with its name.
pub fn main(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> ! {
    let command = Arguments::parse_from(arguments).command;
    interrupts::defer_during_writes();
    // A panic is reported below, or by the compiler, in the user's terms.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let outcome =
        catch_unwind(|| dreamc_driver::with_large_stack(|| command.execute())).unwrap_or_else(|panic| {
            Err(format!(
                "internal error: this is a fault in dreamc, not in your program; please report it ({})",
                dreamc_driver::panic_message(&*panic)
            ))
        });
    std::process::exit(outcome.unwrap_or_else(|reason| {
        source::say(&format!("error: {reason}\n"));
        FAILURE
    }));
}
