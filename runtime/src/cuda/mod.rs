//! The back end on NVIDIA's CUDA driver. The driver and NVRTC are loaded when they are first wanted.

mod cache;
mod context;
mod gpus;
mod kernel;
mod nvrtc;
mod places;
mod submit;

pub(crate) use gpus::{Candidate, candidates};
pub use nvrtc::Nvrtc;

use crate::device::{Backend, Command, Compiled, DeviceInfo, GpuError, Memory, lock};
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

    fn allocate(&self, size: u64) -> Result<Memory, GpuError> {
        Ok(Arc::new(self.context.allocate(size)?))
    }

    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        allocation(memory).write(offset, bytes)
    }

    fn read(&self, memory: &Memory, offset: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        allocation(memory).read(offset, bytes)
    }

    fn compile(&self, _: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        let kernels = plan.passes.iter().map(|pass| {
            let (source, name) = (dreamc_cuda::source(plan, pass)?, dreamc_cuda::entry_point(pass));
            self.load(&source, &name, dreamc_cuda::dynamic_shared_bytes(plan, pass) as u32)
        });
        Ok(Box::new(kernels.collect::<Result<Vec<_>, _>>()?))
    }

    fn submit(&self, commands: &[Command], timed: bool) -> Result<Vec<Duration>, GpuError> {
        self.run(&mut lock(&self.state), commands, timed)
    }

    fn check(&self) -> Result<(), GpuError> {
        self.context.check()
    }
}
