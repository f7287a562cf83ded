//! Running a program's `@test` functions.
//!
//! The tests run on a thread of their own while this one keeps time. A test past its `@timeout` is
//! interrupted. One that is stuck where it cannot be, as in a driver, is left behind with its thread,
//! and the rest run on a new one.

use super::{Host, Session, Stop, output, run};
use crate::{RunOptions, TestSummary};
use dreamc_diagnostics::Sources;
use dreamc_ir::Module;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// How long an interrupted test has to stop.
const GRACE: Duration = Duration::from_secs(1);

enum Progress {
    /// The test is compiled, so its time starts now.
    Started,
    Ended(Result<(), Stop>),
}

/// A thread that runs the tests that it is sent, by position.
struct Worker {
    requests: Sender<usize>,
    progress: Receiver<Progress>,
    interrupt: Arc<AtomicBool>,
    /// Returns whether the exit hooks succeeded.
    thread: std::thread::JoinHandle<bool>,
}

impl Worker {
    fn start(module: Arc<Module>, sources: Arc<Sources>, options: RunOptions) -> Option<Self> {
        let ((requests, inbox), (outbox, progress)) = (mpsc::channel::<usize>(), mpsc::channel());
        let interrupt = Arc::new(AtomicBool::new(false));
        let flag = module.tests.iter().any(|(_, timeout)| timeout.is_some()).then(|| interrupt.clone());
        let thread = run::spawn(move || {
            let session = Session::new(Host::new(module.clone(), sources, options), flag);
            let initialized = module.initializer.map_or(Ok(0), |initializer| session.call(initializer));
            for test in inbox.iter().map(|position| module.tests[position].0) {
                let outcome = initialized.clone().and_then(|_| session.compile(test)).and_then(|_| {
                    let _ = outbox.send(Progress::Started);
                    session.settle(session.call(test))
                });
                if outbox.send(Progress::Ended(outcome.map(drop))).is_err() {
                    return false;
                }
            }
            run::finish(&session)
        })?;
        Some(Self { requests, progress, interrupt, thread })
    }

    /// The outcome of a test, and whether this worker can run another.
    fn run(&self, position: usize, timeout: Option<u32>) -> (Result<(), Stop>, bool) {
        self.interrupt.store(false, Ordering::Relaxed);
        let _ = self.requests.send(position);
        let mut progress = self.progress.recv().map_err(RecvTimeoutError::from);
        if let Ok(Progress::Started) = progress {
            progress = self
                .progress
                .recv_timeout(timeout.map_or(Duration::MAX, |ms| Duration::from_millis(ms.into())));
        }
        match progress {
            Ok(Progress::Ended(outcome)) => (outcome, true),
            Err(RecvTimeoutError::Timeout) => {
                self.interrupt.store(true, Ordering::Relaxed);
                (Err(Stop::Interrupted), self.progress.recv_timeout(GRACE).is_ok())
            }
            _ => (Err(Stop::panic("internal error: the test's thread ended")), false),
        }
    }
}

/// Runs each `@test` function and prints its outcome. The caller prints the summary.
pub fn run_tests(module: Arc<Module>, sources: Arc<Sources>, options: RunOptions) -> TestSummary {
    let mut summary = TestSummary::default();
    let mut worker = None;
    for (position, &(test, timeout)) in module.tests.iter().enumerate() {
        worker = worker.or_else(|| Worker::start(module.clone(), sources.clone(), options.clone()));
        let (outcome, reusable) = match &worker {
            Some(worker) => worker.run(position, timeout),
            None => (Err(Stop::out_of_memory()), false),
        };
        worker = worker.filter(|_| reusable);

        let test = &module.functions[test];
        let line = format!("test {} ... {}\n", test.name, if outcome.is_ok() { "ok" } else { "FAILED" });
        if output::print(line.chars()).and_then(|()| output::flush()).is_err() {
            // No one is reading, and the tests that are left have not passed.
            summary.failed = module.tests.len() - summary.passed;
            break;
        }
        let failure = match outcome {
            Ok(()) => {
                summary.passed += 1;
                continue;
            }
            Err(Stop::Interrupted) => {
                Stop::panic(format!("timed out after {} ms", timeout.unwrap_or_default()))
            }
            Err(Stop::Exit(status)) => Stop::panic(format!("the test called `System.exit({status})`")),
            Err(stop) => stop,
        };
        summary.failed += 1;
        run::report(&failure.placed_at(test.span), &sources);
    }
    if let Some(Worker { requests, thread, .. }) = worker {
        drop(requests);
        summary.failed += usize::from(!thread.join().unwrap_or(false));
    }
    summary
}
