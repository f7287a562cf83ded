//! Running shaders.

mod buffer;
mod commands;
mod device;
mod error;

pub use buffer::{Buffer, Layer, LayerElement};
pub(crate) use commands::Signature;
pub use commands::{Call, Commands, Grid};
pub use device::{Device, DeviceOptions};
pub use dreamc_plan::{Feature, Limits};
pub use dreamc_runtime::device::{BackendKind, DeviceKind};
pub use error::{ErrorKind, GpuError};
