//! What each kind of device implements. The rest of this module has checked every request by then:
//! ranges are inside their buffers, buffers are alive and the device's own, and no grid is empty.

use super::{DeviceInfo, Dispatch, GpuError};
use dreamc_ir::Module;
use dreamc_plan::Plan;
use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

/// A back end's own type for a run of device memory. It is freed when dropped.
pub type Memory = Arc<dyn Any + Send + Sync>;

/// A back end's own type for a compiled plan.
pub type Compiled = Box<dyn Any + Send + Sync>;

/// Offsets and sizes count bytes, and are even.
pub enum Command {
    Dispatch(Dispatch),
    /// The two memories differ.
    Copy {
        source: Memory,
        source_offset: u64,
        destination: Memory,
        destination_offset: u64,
        size: u64,
    },
    Clear {
        memory: Memory,
        offset: u64,
        size: u64,
    },
}

pub(crate) fn dispatches(commands: &[Command]) -> impl Iterator<Item = &Dispatch> {
    commands.iter().filter_map(|command| match command {
        Command::Dispatch(dispatch) => Some(dispatch),
        _ => None,
    })
}

/// Memory holds elements in their device layout, which `Shape` gives.
pub trait Backend: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Zeroed. `size` is a positive multiple of 4.
    fn allocate(&self, size: u64) -> Result<Memory, GpuError>;

    /// Differs between any two live memories that do not hold the same bytes.
    fn identity(&self, memory: &Memory) -> u64 {
        Arc::as_ptr(memory).addr() as u64
    }

    /// `offset` and the length are even.
    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError>;

    /// `offset` and the length are even.
    fn read(&self, memory: &Memory, offset: u64, bytes: &mut [u8]) -> Result<(), GpuError>;

    /// `plan` was made for this device's profile, from a shader of `module`.
    fn compile(&self, module: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError>;

    /// Runs `commands` in order and waits for them. If `timed`, it returns the device time of each
    /// dispatch, all its passes together.
    fn submit(&self, commands: &[Command], timed: bool) -> Result<Vec<Duration>, GpuError>;

    /// `DeviceLost` once the device is.
    fn check(&self) -> Result<(), GpuError>;
}
