//! Where in the user's source a thread is at work, so that a panic can be reported there.

use crate::Span;
use std::cell::Cell;

thread_local! {
    static CURRENT: Cell<Span> = Cell::default();
}

/// A stage calls this as it takes up one of the user's functions.
pub fn working_on(span: Span) {
    CURRENT.set(span);
}

pub fn current_work() -> Span {
    CURRENT.get()
}
