//! Runs host code: the heap, the functions that the library calls, and `main` or the tests.

mod context;
mod object;
mod registry;

pub use context::{Host, Stop};
pub use object::Object;
pub use registry::Registry;

/// Every function that the library declares with `@host`.
pub(crate) fn registry() -> Registry {
    let mut registry = Registry::default();
    registry
}
