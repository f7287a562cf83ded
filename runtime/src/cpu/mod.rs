//! The built-in device: shaders as machine code, on all cores.

mod checked;
mod contraction;
mod launch;
mod memory;
mod subgroup;
mod sums;
mod threads;

pub use contraction::{Contraction, ContractionAxis};
pub(crate) use subgroup::subgroup_operation;

use crate::device::{
    Allocated, Backend, BackendKind, BindingRules, Command, Compiled, DeviceInfo, DeviceKind, Dispatch,
    Fault, GpuError, Loan, Memory, Then, groups_for, lock,
};
use crate::host::Session;
use crate::jit::Jit;
use dreamc_cranelift::KernelSource;
use dreamc_diagnostics::Origin;
use dreamc_ir::Module;
use dreamc_plan::{Pass, Plan, Profile};
use launch::{Arguments, CompiledPass};
use memory::Block;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) struct CpuDevice {
    info: DeviceInfo,
    /// Held while anything touches this device's memory. A guest has none, since its calls share no memory.
    queue: Option<Mutex<Queue>>,
}

/// Stands for the sole right to read and write a device's memory.
pub(super) struct Queue {
    /// Set when the test that is running on this device runs out of time, or a guest's caller is interrupted.
    interrupt: Option<Arc<AtomicBool>>,
}

enum CompiledPlan {
    Ready {
        passes: Vec<CompiledPass>,
        _code: Box<Mutex<Jit>>,
    },
    /// The running program compiles it, and knows it by this number.
    Checked(u64, Arc<Module>),
    Contraction,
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
        let interrupt = Session::with_running(Session::interrupt_flag).flatten();
        Self { info, queue: Some(Mutex::new(Queue { interrupt })) }
    }

    pub fn guest() -> Self {
        Self { queue: None, ..Self::new(false) }
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        match &self.queue {
            Some(queue) => work(&mut lock(queue)),
            None => work(&mut Queue { interrupt: Loan::with(|loan| loan.interrupt.cloned()) }),
        }
    }

    fn execute(&self, queue: &mut Queue, command: &Command) -> Result<(), GpuError> {
        match command {
            Command::Dispatch(dispatch) => self.dispatch(queue, dispatch)?,
            Command::Clear { memory, offset, size, .. } => Block::of(memory).clear(queue, *offset, *size),
            Command::Copy { source, source_offset, destination, destination_offset, size } => {
                let source = (Block::of(source), *source_offset);
                Block::of(destination).copy_from(queue, *destination_offset, source, *size);
            }
            Command::Write { memory, offset, bytes } => Block::of(memory).write(queue, *offset, bytes),
            Command::Repeat(_) => unreachable!("this device captures no graphs"),
        }
        Ok(())
    }

    fn dispatch(&self, queue: &mut Queue, dispatch: &Dispatch) -> Result<(), GpuError> {
        if let Some(grid) = &dispatch.grid {
            let (mut threads, counts) = ([1; 3], &grid.threads);
            let bytes = bytemuck::cast_slice_mut(&mut threads[..counts.len as usize]);
            Block::of(&counts.memory).read(queue, counts.offset, bytes);
            let known =
                Dispatch { groups: groups_for(threads, grid.workgroup_size), grid: None, ..dispatch.clone() };
            return if known.groups.contains(&0) { Ok(()) } else { self.dispatch(queue, &known) };
        }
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
                CompiledPlan::Checked(number, module) => {
                    checked::run(module, plan, (*number, position), pass, &arguments)?
                }
                CompiledPlan::Contraction => contraction::run(&arguments, dispatch)?,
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

    fn binding_rules(&self) -> BindingRules {
        BindingRules { alignment: 1, mixes_uses: true }
    }

    fn allocate(&self, size: u64) -> Result<Allocated, GpuError> {
        Ok(Box::new(Block::zeroed(size)?))
    }

    fn is_guest(&self) -> bool {
        self.queue.is_none()
    }

    fn borrow(&self, address: u64, size: u64) -> Option<Allocated> {
        self.is_guest().then(|| Box::new(Block::borrowed(address, size)) as _)
    }

    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        self.with_queue(|queue| Block::of(memory).write(queue, offset, bytes));
        Ok(())
    }

    fn compile(&self, module: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        static CHECKED_PLANS: AtomicU64 = AtomicU64::new(0);
        // The runtime's own shaders are not part of the program.
        if self.info.profile.checked && plan.passes[0].function.origin == Origin::User {
            let number = CHECKED_PLANS.fetch_add(1, Ordering::Relaxed);
            return Ok(Box::new(CompiledPlan::Checked(number, module.clone())));
        }
        let interruptible = self.is_guest() || module.tests.iter().any(|(_, timeout)| timeout.is_some());
        let (mut jit, mut passes) = (Jit::default(), Vec::new());
        for pass in &plan.passes {
            let (entry, code) = jit.kernel(&plan.shapes, None, source(pass, interruptible))?;
            passes.push(CompiledPass::new(entry, code));
        }
        Ok(Box::new(CompiledPlan::Ready { passes, _code: Box::new(Mutex::new(jit)) }))
    }

    fn run(&self, commands: &[&Command], then: &mut Then) -> Result<(), Fault> {
        self.with_queue(|queue| {
            for (position, command) in commands.iter().enumerate() {
                self.execute(queue, command).map_err(|error| Fault { position, error, can_retry: false })?;
            }
            if let Then::Read { memory, offset, bytes } = then {
                Block::of(memory).read(queue, *offset, bytes);
            }
            Ok(())
        })
    }

    fn time(&self, dispatch: &Command) -> Result<Duration, GpuError> {
        let start = Instant::now();
        self.with_queue(|queue| self.execute(queue, dispatch)).map(|()| start.elapsed())
    }

    fn check(&self) -> Result<(), GpuError> {
        Ok(())
    }
}
