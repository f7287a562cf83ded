//! The built-in device: shaders as machine code, on all cores.

mod checked;
mod launch;
mod memory;
mod subgroup;
mod sums;

pub(crate) use subgroup::subgroup_operation;

use crate::device::{
    Backend, BackendKind, Command, Compiled, DeviceInfo, DeviceKind, Dispatch, GpuError, Memory, lock,
};
use crate::jit::Jit;
use dreamc_cranelift::KernelSource;
use dreamc_diagnostics::Origin;
use dreamc_ir::Module;
use dreamc_plan::{Pass, Plan, Profile};
use launch::{Arguments, CompiledPass};
use memory::Block;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub(crate) struct CpuDevice {
    info: DeviceInfo,
    /// Held while anything touches this device's memory.
    queue: Mutex<Queue>,
}

/// Stands for the sole right to read and write a device's memory.
pub(super) struct Queue(());

enum CompiledPlan {
    Ready {
        passes: Vec<CompiledPass>,
        _code: Box<Mutex<Jit>>,
    },
    /// The running program compiles it, and knows it by this number.
    Checked(u64),
}

impl CpuDevice {
    /// A `checked` device runs threads in order, and stops at the first bad access or new NaN.
    pub fn new(checked: bool) -> Self {
        let info = DeviceInfo {
            name: "dreamc CPU".into(),
            backend: BackendKind::Cpu,
            kind: DeviceKind::BuiltIn,
            driver: format!("built in, {}", std::env::consts::ARCH),
            profile: Profile::cpu(checked),
        };
        Self { info, queue: Mutex::new(Queue(())) }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    fn dispatch(&self, queue: &mut Queue, dispatch: &Dispatch) -> Result<(), GpuError> {
        let compiled: &CompiledPlan =
            dispatch.kernel.compiled.downcast_ref().expect("the device's own kernel");
        let plan = &dispatch.kernel.plan;
        for (position, pass) in plan.passes.iter().enumerate() {
            let arguments = Arguments::new(queue, dispatch, pass);
            match compiled {
                CompiledPlan::Ready { passes, .. } if plan.exact => {
                    passes[position].run_repeatably(&arguments)?
                }
                CompiledPlan::Ready { passes, .. } => passes[position].run(&arguments)?,
                CompiledPlan::Checked(number) => checked::run(plan, (*number, position), pass, &arguments)?,
            }
        }
        Ok(())
    }
}

fn source(pass: &Pass, interruptible: bool) -> KernelSource<'_> {
    KernelSource { function: &pass.function, workgroup_size: pass.workgroup_size, interruptible }
}

impl Backend for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, size: u64) -> Result<Memory, GpuError> {
        Ok(Arc::new(Block::zeroed(size)?))
    }

    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        Block::of(memory).write(&mut self.queue(), offset, bytes);
        Ok(())
    }

    fn read(&self, memory: &Memory, offset: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        Block::of(memory).read(&self.queue(), offset, bytes);
        Ok(())
    }

    fn compile(&self, module: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        static CHECKED_PLANS: AtomicU64 = AtomicU64::new(0);
        // The runtime's own shaders are not part of the program.
        if self.info.profile.checked && plan.passes[0].function.origin == Origin::User {
            return Ok(Box::new(CompiledPlan::Checked(CHECKED_PLANS.fetch_add(1, Ordering::Relaxed))));
        }
        let interruptible = module.tests.iter().any(|(_, timeout)| timeout.is_some());
        let (mut jit, mut passes) = (Jit::default(), Vec::new());
        for pass in &plan.passes {
            let (entry, code) = jit.kernel(&plan.shapes, None, source(pass, interruptible))?;
            passes.push(CompiledPass::new(entry, code));
        }
        Ok(Box::new(CompiledPlan::Ready { passes, _code: Box::new(Mutex::new(jit)) }))
    }

    fn submit(&self, commands: &[Command], timed: bool) -> Result<Vec<Duration>, GpuError> {
        let (mut queue, mut times) = (self.queue(), Vec::new());
        for command in commands {
            match command {
                Command::Dispatch(dispatch) => {
                    let start = timed.then(Instant::now);
                    self.dispatch(&mut queue, dispatch)?;
                    times.extend(start.map(|start| start.elapsed()));
                }
                Command::Clear { memory, offset, size } => {
                    Block::of(memory).clear(&mut queue, *offset, *size)
                }
                Command::Copy { source, source_offset, destination, destination_offset, size } => {
                    let source = (Block::of(source), *source_offset);
                    Block::of(destination).copy_from(&mut queue, *destination_offset, source, *size);
                }
            }
        }
        Ok(times)
    }

    fn check(&self) -> Result<(), GpuError> {
        Ok(())
    }
}
