//! The host functions behind the standard library, other than the GPU's.

mod files;
mod numbers;
mod system;
mod text;

pub(super) use numbers::float_text;

use super::{Object, Registry, Stop};

pub(super) fn register(registry: &mut Registry) {
    files::register(registry);
    numbers::register(registry);
    system::register(registry);
    text::register(registry);
}

fn allocated(object: Option<Object>) -> Result<Object, Stop> {
    object.ok_or_else(Stop::out_of_memory)
}
