//! Running a pass under `--checked`: on the program's own thread, one workgroup after another.
#![allow(unsafe_code)]

use super::launch::Arguments;
use super::memory::Block;
use crate::device::GpuError;
use crate::host::{Races, Session};
use dreamc_ir::Module;
use dreamc_plan::{Pass, Plan};

/// `key` is the number of the plan and the position of the pass.
pub(super) fn run(
    module: &Module,
    plan: &Plan,
    key: (u64, usize),
    pass: &Pass,
    arguments: &Arguments,
) -> Result<(), GpuError> {
    let outcome = Session::with_running(|session| {
        let (entry, scratch_bytes) =
            session.checked_kernel(module, key, super::source(pass, false)).map_err(GpuError::Stopped)?;
        let scratch = Block::zeroed(scratch_bytes)?;
        session.races.replace(plan.is_differentiable.then(|| races(pass, arguments, &scratch)));
        // SAFETY: the arguments are those of this pass, and the scratch memory is of the size it needs.
        let outcome = unsafe { session.run_checked(entry, arguments.launch(&arguments.slots, &scratch)) };
        session.races.take();
        outcome.map_err(|stop| GpuError::Stopped(stop.in_thread(session.thread(), &plan.name)))
    });
    outcome
        .unwrap_or_else(|| Err(GpuError::Validation("only a Dream program can run checked shaders".into())))
}

fn races(pass: &Pass, arguments: &Arguments, scratch: &Block) -> Races {
    let writable = pass.bindings.iter().filter(|binding| !binding.readonly).map(|binding| {
        let (slot, stride) =
            (arguments.slots[binding.input], arguments.element(binding.input).packing().stride());
        slot.value..slot.value + stride * slot.length as u64
    });
    let start = scratch.start().addr() as u64;
    Races::new(writable.collect(), start..start + scratch.size() as u64)
}
