//! Queues commands on the stream, and waits for them.
#![allow(unsafe_code)]

use super::context::Allocation;
use super::kernel::{LoadedPass, Timer};
use super::{CudaDevice, allocation};
use crate::device::{Command, Dispatch, GpuError, dispatches};
use dreamc_plan::{ArgumentSpace, Input, Pass, Scratch};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// What is kept from one submission to the next.
#[derive(Default)]
pub(super) struct State {
    kept: FxHashMap<Slot, Allocation>,
    timer: Option<Timer>,
}

/// Memory that all dispatches use in turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    /// By its position in a plan.
    Scratch(usize),
    /// Scratch that is zero whenever no dispatch is running.
    Zeroed(usize),
    /// For a block that is too large to be a kernel's parameter.
    Arguments,
}

impl Slot {
    fn of(position: usize, scratch: &Scratch) -> Self {
        if scratch.zeroed { Self::Zeroed(position) } else { Self::Scratch(position) }
    }
}

impl CudaDevice {
    pub(super) fn run(
        &self,
        state: &mut State,
        commands: &[Command],
        timed: bool,
    ) -> Result<Vec<Duration>, GpuError> {
        // All memory is found first, so that nothing runs if there is too little.
        for dispatch in dispatches(commands) {
            self.reserve(state, dispatch)?;
        }
        if timed && state.timer.is_none() {
            state.timer = Some(self.timer()?);
        }
        let (timer, mut times) = (state.timer.as_ref().filter(|_| timed), Vec::new());
        let queued = commands.iter().try_for_each(|command| match (command, timer) {
            (Command::Dispatch(dispatch), Some(timer)) => {
                timer.time(|| dispatch_passes(state, dispatch)).map(|time| times.push(time))
            }
            (Command::Dispatch(dispatch), None) => dispatch_passes(state, dispatch),
            (Command::Copy { source, source_offset, destination, destination_offset, size }, _) => {
                allocation(destination).copy_from(
                    *destination_offset,
                    allocation(source),
                    *source_offset,
                    *size,
                )
            }
            (Command::Clear { memory, offset, size }, _) => allocation(memory).clear(*offset, *size),
        });
        if queued.is_err() {
            // The pass that leaves scratch zero may not have run.
            state.kept.clear();
        }
        queued.and(self.context.wait()).map(|()| times)
    }

    fn reserve(&self, state: &mut State, dispatch: &Dispatch) -> Result<(), GpuError> {
        let plan = &dispatch.kernel.plan;
        let scratch = plan.scratch.iter().enumerate();
        let scratch = scratch.map(|(k, scratch)| (Slot::of(k, scratch), dispatch.scratch_bytes(scratch)));
        let blocks = plan.passes.iter().filter(|pass| pass.arguments.space != ArgumentSpace::Immediate);
        for (slot, size) in scratch.chain(blocks.map(|pass| (Slot::Arguments, pass.arguments.size))) {
            if state.kept.get(&slot).is_none_or(|kept| kept.size < size) {
                state.kept.remove(&slot);
                state.kept.insert(slot, self.context.allocate(size.max(4))?);
            }
        }
        Ok(())
    }
}

fn dispatch_passes(state: &State, dispatch: &Dispatch) -> Result<(), GpuError> {
    let kernels: &Vec<LoadedPass> =
        dispatch.kernel.compiled.downcast_ref().expect("this back end compiled it");
    dispatch.kernel.plan.passes.iter().zip(kernels).try_for_each(|(pass, kernel)| {
        let parameters = parameters(state, dispatch, pass)?;
        // SAFETY: the kernel was written from this pass, and tests its indices against the lengths that
        // are among the parameters. Its scratch has been reserved for this grid.
        unsafe { kernel.launch(dispatch.launched(pass), pass.workgroup_size, &parameters) }
    })
}

/// The bytes of each parameter of a pass's kernel.
fn parameters(state: &State, dispatch: &Dispatch, pass: &Pass) -> Result<Vec<Vec<u8>>, GpuError> {
    let pointer = |memory: &Allocation| memory.address.to_ne_bytes().to_vec();
    let buffers = pass.bindings.iter().map(|binding| match pass.inputs[binding.input] {
        Input::Scratch(k) => &state.kept[&Slot::of(k, &dispatch.kernel.plan.scratch[k])],
        Input::Parameter(k) => allocation(&dispatch.buffer(k).expect("the parameter is a buffer").memory),
        other => unreachable!("{other:?} is no buffer on CUDA"),
    });
    let mut parameters: Vec<_> = buffers.map(pointer).collect();
    let block = dispatch.arguments(pass);
    if pass.arguments.space == ArgumentSpace::Immediate {
        parameters.push(block);
    } else {
        let memory = &state.kept[&Slot::Arguments];
        memory.write(0, &block)?;
        parameters.push(pointer(memory));
    }
    Ok(parameters)
}
