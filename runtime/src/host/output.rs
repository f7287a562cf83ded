//! The program's standard output: buffered, yet never long delayed.

use super::Stop;
use super::library::progress;
use crate::device::lock;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

const BUFFER_BYTES: usize = 32 << 10;

/// How long text may wait in the buffer, so that progress shows through a pipe.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// What a shell reports of a program that `SIGPIPE` ended.
const CLOSED_PIPE_STATUS: i32 = 141;

struct Output {
    pending: String,
    /// Whether a thread is about to flush.
    flush_is_due: bool,
    /// Once a write has failed, so does every later one.
    failure: Option<Stop>,
    /// Whether the reader has gone. Only printing more is then a failure, so a program may still save its work.
    is_closed: bool,
}

static OUTPUT: Mutex<Output> =
    Mutex::new(Output { pending: String::new(), flush_is_due: false, failure: None, is_closed: false });
static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

impl Output {
    fn flush(&mut self) {
        let write = || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(self.pending.as_bytes()).and_then(|()| stdout.flush())
        };
        let written = match *IS_TERMINAL && !self.pending.is_empty() {
            true => progress::make_way(self.pending.ends_with('\n'), write),
            false => write(),
        };
        self.pending.clear();
        match written {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.is_closed = true,
            Err(error) => {
                self.failure = Some(Stop::panic(format!("cannot write to standard output: {error}")))
            }
        }
    }

    fn status(&self) -> Result<(), Stop> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

fn flush_soon() {
    std::thread::sleep(LONGEST_WAIT);
    let mut output = lock(&OUTPUT);
    output.flush_is_due = false;
    output.flush();
}

pub(super) fn print(text: impl Iterator<Item = char>) -> Result<(), Stop> {
    let mut output = lock(&OUTPUT);
    output.status()?;
    if output.is_closed {
        drop(output);
        print_error("error: standard output was closed, so the program stopped before its end");
        return Err(Stop::Exit(CLOSED_PIPE_STATUS));
    }
    output.pending.extend(text);
    if output.pending.len() >= BUFFER_BYTES || *IS_TERMINAL && output.pending.ends_with('\n') {
        output.flush();
    } else if !output.flush_is_due {
        output.flush_is_due = std::thread::Builder::new().spawn(flush_soon).is_ok();
    }
    output.status()
}

pub(super) fn flush() -> Result<(), Stop> {
    let mut output = lock(&OUTPUT);
    output.flush();
    output.status()
}

/// Writes a line to standard error, after all that the program has printed.
pub fn print_error(text: &str) {
    // A failure to flush is remembered, and there is nowhere to report one on standard error.
    let _ = flush();
    let _ = progress::make_way(true, || writeln!(io::stderr(), "{}", text.trim_end_matches('\n')));
}
