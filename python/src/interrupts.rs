//! Lets Ctrl-C end a routine, or a kernel on the CPU. Python's own handler only leaves a note, which nothing reads until the call is over.
#![allow(unsafe_code)]

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Runs `work` without the GIL. It is given a flag to watch if Ctrl-C would raise `KeyboardInterrupt` in this thread.
pub fn watching<T: Send>(py: Python, work: impl FnOnce(Option<&Arc<AtomicBool>>) -> T + Send) -> PyResult<T> {
    static IS_INTERRUPTIBLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if !IS_INTERRUPTIBLE.import(py, "dreamc._errors", "is_interruptible")?.call0()?.is_truthy()? {
        return Ok(py.detach(|| work(None)));
    }
    INTERRUPTED.store(false, Ordering::Relaxed);
    let handler = Handler::install();
    let outcome = py.check_signals().map(|()| py.detach(|| work(Some(&INTERRUPTED))));
    drop(handler);
    if INTERRUPTED.load(Ordering::Relaxed) { Err(PyKeyboardInterrupt::new_err(())) } else { outcome }
}

/// Stands in for Python's until it is dropped.
struct Handler(#[cfg(unix)] Option<nix::sys::signal::SigAction>);

#[cfg(unix)]
mod unix {
    use super::{Handler, INTERRUPTED, Ordering};
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

    impl Handler {
        pub fn install() -> Self {
            extern "C" fn note(_: std::ffi::c_int) {
                INTERRUPTED.store(true, Ordering::Relaxed);
            }
            let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
            // SAFETY: the handler only stores to a flag that has been made by now.
            Self(unsafe { sigaction(Signal::SIGINT, &action) }.ok())
        }
    }

    impl Drop for Handler {
        fn drop(&mut self) {
            // SAFETY: it is the handler that was there before.
            self.0.iter().for_each(|old| _ = unsafe { sigaction(Signal::SIGINT, old) });
        }
    }
}

#[cfg(not(unix))]
impl Handler {
    fn install() -> Self {
        Self()
    }
}
