//! Running a program's `main`.

use super::{Host, Session, Stop, output};
use crate::RunOptions;
use dreamc_diagnostics::Sources;
use dreamc_ir::Module;
use std::io::IsTerminal;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// Translation recurses as deep as a function is nested.
const COMPILER_STACK_BYTES: usize = 256 << 20;

/// Starts the thread on which a session lives.
pub(super) fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Option<JoinHandle<R>> {
    let spawned = thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn(work);
    spawned.inspect_err(|error| output::print_error(&format!("error: cannot start a thread: {error}"))).ok()
}

/// Shows why a program stopped, if that was an error, and returns the exit status.
pub(super) fn report(stop: &Stop, sources: &Sources) -> i32 {
    if let Some(diagnostic) = stop.diagnostic() {
        let colour = std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        output::print_error(&diagnostic.render(sources, colour));
    }
    if let Stop::Exit(status) = stop { *status } else { 1 }
}

/// Runs the exit hooks, and says whether all went well.
pub(super) fn finish(session: &Session) -> bool {
    let errors = session.host.finish();
    errors.iter().for_each(|error| output::print_error(&format!("error: {error}")));
    errors.is_empty()
}

/// Runs `main`, and returns the exit status. A panic is shown on standard error.
pub fn run_main(module: Arc<Module>, sources: Arc<Sources>, options: RunOptions) -> i32 {
    let Some(main) = module.main else {
        output::print_error("error: the program has no `main` function");
        return 1;
    };
    let run = move || {
        let session = Session::new(Host::new(module, sources, options), None);
        session.host.at_exit(super::profile::write_profile);
        let initialized =
            session.host.module.initializer.map_or(Ok(0), |initializer| session.call(initializer));
        let outcome = match (session.settle(initialized.and_then(|_| session.call(main))), output::flush()) {
            (Ok(_) | Err(Stop::Exit(_)), Err(failure @ Stop::Panic { .. })) => Err(failure),
            (outcome, _) => outcome,
        };
        let status = outcome.unwrap_or_else(|stop| report(&stop, &session.host.sources));
        match (finish(&session), status) {
            (is_clean, 0) => i32::from(!is_clean),
            // Unix keeps only the lowest byte, which must not turn a failure into a success.
            _ if status % 256 == 0 => 255,
            _ => status,
        }
    };
    spawn(run).map_or(1, |thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
