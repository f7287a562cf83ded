//! ONNX models as Dream shaders. Internal to dreamc, with no stable API.
//!
//! [`model`] loads and checks a file. [`trace`] has the [`operators`] build lazy
//! [`tensor`]s. [`fusion`] groups those, [`shaders`] writes Dream for each group, and the [`plan`] of their dispatches
//! is kept for [`execute`] to run again, for all the [`size`]s that it suits.

mod element;
mod execute;
mod fusion;
mod host;
mod model;
mod operators;
mod plan;
mod profile;
mod resident;
mod session;
mod shaders;
mod size;
mod target;
mod tensor;
mod trace;
mod value;

pub use dreamc_formats::Element;
pub use element::OnnxElement;
pub use host::register;
pub use model::{Dimension, Model, Port, Weight};
pub use operators::operator_names;
pub use profile::{NodeProfile, Watcher};
pub use session::Session;
pub use value::Value;

use dreamc_runtime::device::GpuError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be read, or is damaged or unsupported.
    #[error("{0}")]
    Model(String),
    /// What the caller gave is wrong, or does not suit some node.
    #[error("{0}")]
    Input(String),
    /// The same from within a node, before it has been named.
    #[error("{0}")]
    Node(String),
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("internal error: this is a fault in dreamc, not in the model; please report it ({0})")]
    Internal(String),
}

impl Error {
    fn in_node(self, node: &model::Label) -> Self {
        if let Self::Node(reason) = self { Self::Input(format!("in {node}, {reason}")) } else { self }
    }
}

impl From<Error> for GpuError {
    fn from(error: Error) -> Self {
        match error {
            Error::Gpu(error) => error,
            Error::Input(reason) | Error::Node(reason) => Self::InvalidResource(reason),
            Error::Model(_) | Error::Internal(_) => Self::Validation(error.to_string()),
        }
    }
}
