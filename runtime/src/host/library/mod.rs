//! The host functions behind the standard library, other than the GPU's.

mod arrays;
mod files;
mod meshes;
mod numbers;
mod pictures;
pub(super) mod progress;
mod system;
mod tables;
mod tensors;
mod text;

pub use arrays::{int_array, strings};
pub(super) use numbers::float_text;

use super::{Object, Registry, Stop};

pub(super) fn register(registry: &mut Registry) {
    numbers::register(registry);
    progress::register(registry);
    system::register(registry);
    text::register(registry);
    registry.impure("uses files", |registry| {
        files::register(registry);
        meshes::register(registry);
        pictures::register(registry);
        tables::register(registry);
        tensors::register(registry);
    });
}

fn allocated(object: Option<Object>) -> Result<Object, Stop> {
    object.ok_or_else(Stop::out_of_memory)
}
