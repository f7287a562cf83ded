//! Why a device could not do what was asked.

use super::BackendKind;
use crate::host::Stop;
use dreamc_diagnostics::Diagnostic;
use dreamc_plan::Feature;

/// All but the last two are the variants of Dream's `GpuError`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    #[error("{0}")]
    NoDevice(String),
    #[error("the shader was not compiled for {0:?}")]
    BackendNotCompiled(BackendKind),
    #[error("{0}")]
    BackendUnavailable(String),
    #[error("{0}")]
    DeviceLost(String),
    #[error("{0}")]
    InvalidResource(String),
    #[error("{0}")]
    WrongDevice(String),
    #[error("the device does not support {0:?}")]
    UnsupportedCapability(Feature),
    #[error("{0}")]
    Validation(String),
    #[error("{0}")]
    OutOfMemory(String),
    /// The shader cannot be built for this device. Dream sees `Validation`, with the rendered text.
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
    /// A checked shader faulted or failed an assertion. It stops a Dream program, as a panic does.
    #[error("the program was stopped")]
    Stopped(Stop),
}

impl GpuError {
    /// Rewrites the reason, for the kinds that work can end in once it has been accepted.
    pub(super) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        if let Self::DeviceLost(reason) | Self::Validation(reason) | Self::OutOfMemory(reason) = &mut self {
            *reason = reword(reason);
        }
        self
    }
}

impl From<Diagnostic> for GpuError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(Box::new(diagnostic))
    }
}
