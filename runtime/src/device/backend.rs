//! What each kind of device implements. The rest of this module has checked every request by then:
//! ranges are inside their buffers, buffers are alive and the device's own, and no grid is empty.

use super::{DeviceInfo, Dispatch, GpuError, Memory};
use dreamc_ir::Module;
use dreamc_plan::Plan;
use std::any::Any;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// A back end's own type for a run of device memory. It is freed when dropped, after the commands that use it.
pub type Allocated = Box<dyn Any + Send + Sync>;

/// A back end's own type for a compiled plan, or for a graph of commands.
pub type Compiled = Box<dyn Any + Send + Sync>;

/// Offsets and sizes count bytes, and are even.
pub enum Command {
    Dispatch(Dispatch),
    /// The two ranges do not overlap.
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
        /// Whether it makes a new buffer of memory from the pool.
        is_allocation: bool,
    },
    Write {
        memory: Memory,
        offset: u64,
        bytes: Vec<u8>,
    },
    /// A back end sees only those that have a graph.
    Repeat(Arc<Sequence>),
}

/// Commands that are run many times. None is a `Write` or a `Repeat`.
pub struct Sequence {
    /// From [`Backend::capture`]. First, so that the memory and kernels that it names outlive it.
    pub graph: Option<Compiled>,
    pub commands: Vec<Command>,
}

impl Command {
    pub fn as_dispatch(&self) -> Option<&Dispatch> {
        if let Self::Dispatch(dispatch) = self { Some(dispatch) } else { None }
    }
}

/// What follows a run of commands.
pub enum Then<'a> {
    Return,
    Wait,
    /// Waits too. `offset` and the length are even.
    Read {
        memory: &'a Memory,
        offset: u64,
        bytes: &'a mut [u8],
    },
}

/// Why a run of commands ended early.
#[derive(Debug)]
pub struct Fault {
    /// The command that failed, or their number if what followed them did. None after it was started.
    pub position: usize,
    pub error: GpuError,
    /// Whether that command is sure to have changed nothing.
    pub can_retry: bool,
}

/// What a dispatch may bind.
#[derive(Clone, Copy)]
pub struct BindingRules {
    /// A buffer starts at a multiple of this many bytes.
    pub alignment: u64,
    /// Whether one memory may be both a read-only binding and a writable one.
    pub mixes_uses: bool,
}

/// Memory holds elements in their device layout, which `Shape` gives. One thread at a time calls `write`, `run`
/// and `time`, and they take effect in that order. Any thread may call the others meanwhile.
pub trait Backend: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    fn binding_rules(&self) -> BindingRules;

    /// Those that its SPIR-V declares.
    fn execution_modes(&self) -> dreamc_naga::ExecutionModes {
        Default::default()
    }

    /// All the memory that buffers may lie in, in use or not.
    fn memory_bytes(&self) -> u64 {
        host_memory_bytes()
    }

    /// Zeroed. `size` is a positive multiple of 4.
    fn allocate(&self, size: u64) -> Result<Allocated, GpuError>;

    /// See [`super::Loan`]. Any number of threads may call a guest's `write` and `run` at once.
    fn is_guest(&self) -> bool {
        false
    }

    /// Memory that may hold anything.
    fn allocate_dirty(&self, size: u64) -> Result<Allocated, GpuError> {
        self.allocate(size)
    }

    /// For a guest: memory that is another's, and as aligned as bindings must be.
    fn borrow(&self, _address: u64, _size: u64) -> Option<Allocated> {
        None
    }

    /// Whether the program may copy to `memory`, or else from it.
    fn permit(&self, _memory: &Memory, _is_destination: bool) -> Result<(), GpuError> {
        Ok(())
    }

    /// `plan` was made for this device's profile, from a shader of `module`.
    fn compile(&self, module: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError>;

    /// What runs all of `commands` with one call of the driver, if there is such a thing.
    fn capture(&self, _commands: &[Command]) -> Option<Compiled> {
        None
    }

    /// A [`Command::Write`] without a copy of the bytes.
    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError>;

    /// Starts `commands` in order. It may wait, and must once the driver holds much work.
    fn run(&self, commands: &[&Command], then: &mut Then) -> Result<(), Fault>;

    /// Runs a [`Command::Dispatch`] and waits for it. Gives the device time of all its passes together.
    fn time(&self, dispatch: &Command) -> Result<Duration, GpuError>;

    /// `DeviceLost` once the device is.
    fn check(&self) -> Result<(), GpuError>;
}

/// That of the machine, or of the container that this runs in.
pub(crate) fn host_memory_bytes() -> u64 {
    static BYTES: LazyLock<u64> = LazyLock::new(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    });
    *BYTES
}
