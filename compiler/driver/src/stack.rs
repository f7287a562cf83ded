//! Room for recursion. Stages walk trees whose depth the parser limits, but generously.

use std::any::Any;
use std::sync::Mutex;
use std::thread;

/// Only the pages that are touched cost memory. The smaller sizes serve systems that refuse to
/// reserve the larger.
const STACK_BYTES: [usize; 3] = [2 << 30, 512 << 20, 64 << 20];

const THREAD_NAME: &str = "dreamc";

/// Runs `work` on a thread with a very large stack: this one, if it is already such a thread.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if thread::current().name() == Some(THREAD_NAME) {
        return work();
    }
    // A thread that fails to start drops its closure, so the work is lent to it.
    let work = Mutex::new(Some(work));
    let run = || {
        let work = work.lock().ok().and_then(|mut work| work.take());
        work.expect("only one thread starts")()
    };
    thread::scope(|scope| {
        let start = |bytes| {
            thread::Builder::new().name(THREAD_NAME.into()).stack_size(bytes).spawn_scoped(scope, run)
        };
        match STACK_BYTES.into_iter().find_map(|bytes| start(bytes).ok()) {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => run(),
        }
    })
}

/// What a caught panic said.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref().copied()).unwrap_or("no reason was given")
}
