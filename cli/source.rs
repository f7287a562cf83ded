//! Reads source files for the compiler, and shows what it has to say.

use dreamc_driver::{Compilation, Input, Loader, MAX_FILE_BYTES, Options, Program};
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::Path;

struct Disk;

impl Loader for Disk {
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String> {
        match read(&Path::new(importer).with_file_name(path)) {
            Ok(input) => Ok(Some(input)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(reason(&error)),
        }
    }
}

fn read(path: &Path) -> io::Result<Input> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let identity = path.canonicalize().as_deref().unwrap_or(path).display().to_string();
    Ok(Input { name: path.display().to_string(), identity, bytes })
}

/// The end of a sentence that says why a file could not be read or written.
pub fn reason(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "there is no such file".to_owned(),
        ErrorKind::IsADirectory => "it is a folder".to_owned(),
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => "a file is in the way".to_owned(),
        ErrorKind::PermissionDenied => "permission is denied".to_owned(),
        _ => error.to_string(),
    }
}

/// Compiles a file and shows nothing.
pub fn compile(path: &Path, options: &Options) -> Result<Compilation, String> {
    let root = read(path).map_err(|error| format!("cannot read `{}`: {}", path.display(), reason(&error)))?;
    Ok(dreamc_driver::compile(root, &Disk, options))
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
pub fn print(text: &str) -> Result<(), String> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}
