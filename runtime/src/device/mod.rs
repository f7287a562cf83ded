//! Devices, their buffers and the work submitted to them, whatever the back end.

mod backend;
mod error;

pub use backend::{
    Backend, BackendKind, BoundBuffer, Command, Compiled, DeviceInfo, DeviceKind, Dispatch, Kernel, Memory,
};
pub use error::GpuError;
