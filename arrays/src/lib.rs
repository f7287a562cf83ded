//! A program's public functions and shaders as operations on strided arrays. Internal to dreamc, with no stable API.
//!
//! An [`Operation`] takes a flat list of arrays and fills another. A function is mapped over its arguments' leading axes,
//! which broadcast. A shader runs on a grid, and writes in place. So does a routine, which is host code that takes a device.
//! The derivatives of an operation are operations too, so a framework needs to know nothing of Dream. Each is compiled when it
//! first meets arrays that are laid out in a new way.

mod adapter;
mod batch;
mod derivatives;
mod kernel;
mod library;
mod operation;
mod ports;
mod reads;
mod routine;
mod run;
mod split;
pub mod strides;
mod wrapper;

pub use dreamc_driver::public::{Form, PublicFunction};
pub use library::Library;
pub use operation::{Entry, Operation};
pub use ports::{Kind, Port, Role, Tree};
pub use run::{Array, Threads, Value};

/// Each message names the parameter or the line that it is about.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Diagnostics, as a terminal shows them.
    #[error("{0}")]
    Compile(String),
    #[error("{0}")]
    Type(String),
    #[error("{0}")]
    Value(String),
    #[error("{0}")]
    Assertion(String),
    #[error(transparent)]
    Gpu(#[from] dreamc_runtime::device::GpuError),
}

impl Error {
    fn uncallable(name: &str, reason: impl std::fmt::Display) -> Self {
        Self::Type(format!("`{name}` cannot be called on arrays: {reason}"))
    }
}

#[cfg(test)]
mod tests;
