//! The back end on NVIDIA's CUDA driver. The driver and NVRTC are loaded when they are first wanted.

mod chain;
mod context;
mod gpus;
mod graph;
mod images;
mod kernel;
mod nvrtc;
mod places;
mod submit;

pub(crate) use gpus::{Candidate, candidates, open_guest};
pub use nvrtc::Nvrtc;

use crate::device::{
    Allocated, Backend, BindingRules, Command, Compiled, DeviceInfo, Fault, GpuError, Memory, Then, lock,
};
use context::{Allocation, Context};
use dreamc_ir::Module;
use dreamc_plan::Plan;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) struct CudaDevice {
    info: DeviceInfo,
    compiler: kernel::Compiler,
    state: Mutex<submit::State>,
    context: Arc<Context>,
}

fn allocation(memory: &Memory) -> &Allocation {
    memory.downcast_ref().expect("a buffer is used only on its own device")
}

impl Backend for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn binding_rules(&self) -> BindingRules {
        // Kernels load up to 16 bytes at a time.
        BindingRules { alignment: 16, mixes_uses: true }
    }

    fn memory_bytes(&self) -> u64 {
        self.context.memory_bytes()
    }

    fn allocate(&self, size: u64) -> Result<Allocated, GpuError> {
        Ok(Box::new(self.context.allocate(size)?))
    }

    fn is_guest(&self) -> bool {
        self.context.is_guest()
    }

    fn allocate_dirty(&self, size: u64) -> Result<Allocated, GpuError> {
        Ok(Box::new(self.context.allocate_dirty(size)?))
    }

    fn borrow(&self, address: u64, size: u64) -> Option<Allocated> {
        self.is_guest().then(|| Box::new(self.context.borrow(Box::new(()), address, size)) as _)
    }

    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        allocation(memory).touch();
        allocation(memory).write(offset, bytes)
    }

    fn compile(&self, _: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        let kernels = plan.passes.iter().map(|pass| {
            let (source, name) = (dreamc_cuda::source(plan, pass)?, dreamc_cuda::entry_point(pass));
            self.load(&source, &name, dreamc_cuda::dynamic_shared_bytes(plan, pass) as u32)
        });
        Ok(Box::new(kernels.collect::<Result<Vec<_>, _>>()?))
    }

    fn capture(&self, commands: &[Command]) -> Option<Compiled> {
        if self.is_guest() { None } else { Some(Box::new(self.graph(commands)?)) }
    }

    fn run(&self, commands: &[&Command], then: &mut Then) -> Result<(), Fault> {
        let start_all = || self.start_all(commands);
        // A guest's caller allocates in between, and may change the context.
        if self.is_guest() || commands.len() < 2 { start_all() } else { self.context.hold(start_all) }?;
        let ended = match then {
            Then::Return => Ok(()),
            Then::Wait => self.context.wait(),
            Then::Read { memory, offset, bytes } => allocation(memory).read(*offset, bytes),
        };
        ended.map_err(|error| Fault { position: commands.len(), error, can_retry: false })
    }

    fn time(&self, dispatch: &Command) -> Result<Duration, GpuError> {
        self.time_alone(&mut lock(&self.state), dispatch)
    }

    fn check(&self) -> Result<(), GpuError> {
        self.context.check()
    }
}
