//! Devices, their buffers and the work submitted to them, whatever the back end.

mod aliasing;
mod backend;
mod buffer;
pub(crate) mod built_in;
mod by_shader;
mod choice;
mod closing;
mod convert;
mod dispatch;
mod error;
mod guest;
mod info;
mod kernels;
mod layers;
mod list;
mod lower;
mod operation;
mod pool;
mod queue;
mod staging;
mod submit;
mod texture;
mod tuning;
mod turns;
mod work;

pub use crate::cpu::{Contraction, ContractionAxis};
pub use crate::gpu::{TENSOR_FEATURES, USEFUL_FEATURES};
pub(crate) use backend::host_memory_bytes;
pub use backend::{Allocated, Backend, BindingRules, Command, Compiled, Fault, Sequence, Then};
pub use buffer::Buffer;
pub(crate) use by_shader::ByShader;
pub use choice::{Request, devices, targeted_backends};
pub use closing::Closing;
pub use dispatch::{BoundBuffer, CompiledPlan, Dispatch, IndirectGrid};
pub use dreamc_plan::Access;
pub use error::GpuError;
pub use guest::{Allocate, Loan, Transcript};
pub use info::{BackendKind, DeviceInfo, DeviceKind};
pub(crate) use kernels::on_large_stack;
pub(crate) use layers::layer_gradients;
pub use list::List;
pub use lower::holds;
pub use operation::{Operands, Operation, Reversal};
pub use pool::{Block, Memory};
pub use queue::Profiler;
pub(crate) use staging::Staging;
pub(crate) use texture::ImageSource;
pub use texture::{Encoding, TextureFormat, TextureLayout};
pub(crate) use turns::in_turn;
pub(crate) use work::groups_for;
pub use work::{Grid, Launch, Work};

use crate::tape::Tapes;
use dreamc_ir::Shape;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An open device. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    exact: bool,
    kernels: ByShader<kernels::Kernels>,
    compile_profiler: Mutex<Option<Profiler>>,
    conversions: Mutex<FxHashMap<Shape, Arc<convert::Conversion>>>,
    built_ins: Mutex<built_in::Cache>,
    staging: Staging,
    lists: list::Lists,
    tapes: Tapes,
    winners: Mutex<tuning::Winners>,
    /// Last, so that its back end outlives the kernels.
    queue: Arc<queue::Queue>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl Device {
    /// An `exact` device gives the same bits on every run, and refuses shaders that cannot.
    pub fn new(backend: Box<dyn Backend>, exact: bool) -> Self {
        Self(Arc::new(Shared {
            exact,
            kernels: ByShader::default(),
            compile_profiler: Mutex::default(),
            conversions: Mutex::default(),
            built_ins: Mutex::default(),
            staging: Staging::default(),
            lists: list::Lists::default(),
            tapes: Tapes::default(),
            winners: Mutex::default(),
            queue: queue::Queue::new(backend),
        }))
    }

    pub fn is_exact(&self) -> bool {
        self.0.exact
    }

    pub fn info(&self) -> &DeviceInfo {
        self.backend().info()
    }

    pub fn execution_modes(&self) -> dreamc_naga::ExecutionModes {
        self.backend().execution_modes()
    }

    /// `DeviceLost` once the device is.
    pub fn check(&self) -> Result<(), GpuError> {
        self.0.queue.check()
    }

    /// Whether a tape is open.
    pub fn is_recording(&self) -> bool {
        self.tapes().is_recording()
    }

    pub(crate) fn tapes(&self) -> &Tapes {
        &self.0.tapes
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.0.queue.backend()
    }

    /// Leaves the fault that a wait of the runtime's own has found for the program's next one.
    pub(crate) fn keep_fault(&self, fault: GpuError) {
        self.0.queue.keep_fault(fault);
    }

    /// Has commands reach the back end as they come, ahead of any that an application then gives it.
    pub(crate) fn make_eager(&self) {
        self.0.queue.make_eager();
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
