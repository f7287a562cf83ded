//! Running shaders.

mod buffer;
mod capabilities;
mod commands;
mod device;
mod error;
mod onnx;
mod tape;
mod texture;

pub use buffer::{Buffer, Layer, LayerElement};
pub use capabilities::{Backend, DeviceKind, Feature, Limits};
pub(crate) use commands::Signature;
pub use commands::{Call, Commands, Grid};
pub use device::{Device, DeviceOptions};
pub use error::{ErrorKind, GpuError};
pub use onnx::{OnnxModel, OnnxValue};
pub use tape::Tape;
pub use texture::{AddressMode, Sampler, StorageTexture, Texel, Texture, TextureDesc, TextureFormat};
