//! Compiles source files, and shows what the compiler has to say.

pub use crate::disk::{Disk, reason};

use crate::disk;
use dreamc_driver::{Compilation, Options, Program};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;

/// Compiles a file and shows nothing.
pub fn compile(path: &Path, options: &Options) -> Result<Compilation, String> {
    Ok(dreamc_driver::compile(disk::read_root(path)?, &Disk, options))
}

/// Compiles a file and shows its diagnostics. There is no program if one was an error.
pub fn program(path: &Path, options: &Options) -> Result<Option<Program>, String> {
    let compilation = compile(path, options)?;
    say(&compilation.render_diagnostics(wants_colour()));
    Ok(compilation.into_program())
}

pub fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes to standard error. If that is closed there is no one to tell.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes a command's result to standard output. A reader that stops early, like `head`, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), String> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}
