use super::{FAILURE, Outcome, source};
use dreamc_diagnostics::Sources;
use dreamc_driver::MAX_FILE_BYTES;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

/// Lay out source files in the standard style, changing only white space
#[derive(clap::Args)]
#[command(after_help = "A file with syntax errors is left as it is, and makes the exit status 1.")]
pub struct Fmt {
    /// Files, or folders to search for `.dream` files; `-` formats standard input to standard output
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,

    /// Change nothing: list the files that are not formatted, and exit with 1 if there are any
    #[arg(long)]
    check: bool,
}

impl Fmt {
    pub fn execute(self) -> Outcome {
        let mut status = 0;
        let mut pending: Vec<PathBuf> = self.paths.iter().rev().cloned().collect();
        while let Some(path) = pending.pop() {
            let outcome = match path.is_dir() {
                true => {
                    sources_and_folders(&path).map_err(|error| failure("read", &path, &error)).map(|found| {
                        pending.extend(found.into_iter().rev());
                        0
                    })
                }
                false => self.format(&path),
            };
            status |= outcome.unwrap_or_else(|reason| {
                source::say(&format!("error: {reason}\n"));
                FAILURE
            });
        }
        Ok(status)
    }

    fn format(&self, path: &Path) -> Outcome {
        let is_piped = path == Path::new("-");
        let bytes = if is_piped { read(io::stdin()) } else { fs::File::open(path).and_then(read) };
        let bytes = bytes.map_err(|error| failure("read", path, &error))?;
        let name = if is_piped {
            "<stdin>".into()
        } else {
            path.strip_prefix(".").unwrap_or(path).display().to_string()
        };
        let mut sources = Sources::default();
        let (file, fault) = dreamc_driver::add_source(&mut sources, name.clone(), &bytes);
        let text = &sources.file(file).text;
        let formatted = match fault.map_or_else(|| dreamc_fmt::format(file, text), |error| Err(vec![error])) {
            Ok(formatted) => formatted,
            Err(errors) => {
                let shown = errors.iter().take(dreamc_driver::MAX_DIAGNOSTICS);
                shown.for_each(|error| source::say(&error.render(&sources, source::wants_colour())));
                return Ok(FAILURE);
            }
        };
        let encoded = dreamc_driver::encode_like(&bytes, &formatted);
        if encoded.len() > MAX_FILE_BYTES {
            return Err(format!("`{name}` would be too large to compile once formatted"));
        }
        if is_piped && !self.check {
            source::print(&encoded)?;
        } else if encoded != bytes && self.check {
            let same = text
                .split_inclusive('\n')
                .zip(formatted.split_inclusive('\n'))
                .take_while(|(old, new)| old == new);
            let line = if *text == formatted { 1 } else { same.count() + 1 };
            source::print(format!("{name}:{line}: not formatted\n"))?;
            return Ok(FAILURE);
        } else if encoded != bytes {
            replace(path, &encoded).map_err(|error| failure("write", path, &error))?;
        }
        Ok(0)
    }
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> String {
    format!("cannot {verb} `{}`: {}", path.display(), source::reason(error))
}

fn read(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In order of name, without what is hidden, and without links, which may lead anywhere.
fn sources_and_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (kind, path) = (entry.file_type()?, entry.path());
        let is_source = kind.is_file() && path.extension().is_some_and(|extension| extension == "dream");
        if (is_source || kind.is_dir()) && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// Whatever happens, the file holds either its old bytes or all of the new.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // An administrator could write to it all the same.
    if fs::metadata(path)?.permissions().readonly() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    dreamc_writes::replace(path, bytes)
}
