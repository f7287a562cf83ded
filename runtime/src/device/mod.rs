//! Devices, their buffers and the work submitted to them, whatever the back end.

mod backend;
mod buffer;
mod choice;
mod convert;
mod dispatch;
mod error;
mod info;
mod kernels;
mod layers;
mod turns;
mod work;

pub use crate::gpu::{TENSOR_FEATURES, USEFUL_FEATURES};
pub(crate) use backend::dispatches;
pub use backend::{Backend, Command, Compiled, Memory};
pub use buffer::Buffer;
pub use choice::{Request, devices, targeted_backends};
pub use dispatch::{BoundBuffer, CompiledPlan, Dispatch};
pub use error::GpuError;
pub use info::{BackendKind, DeviceInfo, DeviceKind};
pub(crate) use turns::in_turn;
pub use work::{Launch, Work, holds};

use dreamc_ir::{LayerShape, Module, Scalar, Shape};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An open device. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    exact: bool,
    kernels: Mutex<kernels::Cache>,
    conversions: Mutex<FxHashMap<Shape, Arc<convert::Conversion>>>,
    /// The shader that refreshes each kind of layer.
    packers: Mutex<FxHashMap<(Scalar, LayerShape), Arc<Module>>>,
    /// Last, so that it outlives the kernels.
    backend: turns::ClosedInTurn,
}

impl Device {
    /// An `exact` device gives the same bits on every run, and refuses shaders that cannot.
    pub fn new(backend: Box<dyn Backend>, exact: bool) -> Self {
        let (kernels, conversions, packers) = Default::default();
        Self(Arc::new(Shared {
            backend: turns::ClosedInTurn::new(backend),
            exact,
            kernels,
            conversions,
            packers,
        }))
    }

    pub fn is_exact(&self) -> bool {
        self.0.exact
    }

    pub fn info(&self) -> &DeviceInfo {
        self.backend().info()
    }

    /// `DeviceLost` once the device is.
    pub fn check(&self) -> Result<(), GpuError> {
        self.backend().check()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What a mutex guards here is consistent at every step, so a panic elsewhere does not spoil it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
