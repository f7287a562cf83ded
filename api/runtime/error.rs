//! Why a device could not do what was asked.

use dreamc_runtime::device::GpuError as Cause;
use std::fmt;

/// The variants of Dream's `GpuError`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No device suits the options.
    NoDevice,
    /// The shader's `@gpu_targets` leave out the device's API.
    BackendNotCompiled,
    /// The API that was asked for is not there.
    BackendUnavailable,
    /// The device is gone, and every later use of it fails too.
    DeviceLost,
    /// A buffer or an argument has the wrong type or length, or has been destroyed.
    InvalidResource,
    /// A buffer belongs to another device.
    WrongDevice,
    /// The shader needs a feature that the device lacks.
    UnsupportedCapability,
    /// The shader is past one of the device's limits, or the driver refused it.
    Validation,
    /// There is no room for a buffer.
    OutOfMemory,
}

/// Unless the device is lost, it and its other buffers stay usable after one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuError {
    kind: ErrorKind,
    message: String,
}

impl GpuError {
    pub(super) fn invalid(message: String) -> Self {
        Self { kind: ErrorKind::InvalidResource, message }
    }

    pub(super) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub(super) fn new(cause: Cause) -> Self {
        let kind = match cause {
            Cause::NoDevice(_) => ErrorKind::NoDevice,
            Cause::BackendNotCompiled(_) => ErrorKind::BackendNotCompiled,
            Cause::BackendUnavailable(_) => ErrorKind::BackendUnavailable,
            Cause::DeviceLost(_) => ErrorKind::DeviceLost,
            Cause::InvalidResource(_) => ErrorKind::InvalidResource,
            Cause::WrongDevice(_) => ErrorKind::WrongDevice,
            Cause::UnsupportedCapability(_) => ErrorKind::UnsupportedCapability,
            Cause::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Cause::Validation(_) | Cause::Refused(_) | Cause::Stopped(_) => ErrorKind::Validation,
        };
        Self { kind, message: cause.to_string() }
    }

    /// What sort of fault it is. Its text names the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for GpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for GpuError {}
