//! Runs host code: the heap, the functions that the library calls, and `main` or the tests.

mod assertions;
mod context;
mod faults;
mod gpu;
mod infinities;
mod library;
mod object;
mod operations;
mod output;
mod profile;
mod queue;
mod races;
mod registry;
mod routine;
mod run;
pub(crate) mod services;
mod session;
mod skips;
#[cfg_attr(all(windows, target_arch = "aarch64"), path = "stack/fiber.rs")]
#[cfg_attr(not(all(windows, target_arch = "aarch64")), path = "stack/coroutine.rs")]
mod stack;
mod tape;
mod testing;
#[cfg(test)]
mod tests;
mod textures;

pub use context::{Host, PANIC, Stop};
pub use gpu::{buffer, buffer_object, device, native, outcome};
pub use library::{int_array, strings};
pub use object::Object;
pub use output::print_error;
pub use queue::waiting;
pub(crate) use races::Races;
pub use registry::Registry;
pub use routine::{Argument, Call, Routine};
pub use run::run_main;
pub(crate) use session::Session;
pub(crate) use tape::{call_site, describe_site};
pub use testing::run_tests;

/// Every function that the library declares with `@host`.
pub(crate) fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.add("lengthen_array", |_: &Host, mut array: registry::Variable, length: i32| {
        array.object().lengthen(length)
    });
    library::register(&mut registry);
    gpu::register(&mut registry);
    operations::register(&mut registry);
    registry.impure("has a tape of its own", tape::register);
    textures::register(&mut registry);
    assertions::register(&mut registry);
    infinities::register(&mut registry);
    routine::register(&mut registry);
    registry
}
