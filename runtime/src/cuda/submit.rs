//! Puts commands on a stream.
#![allow(unsafe_code)]

use super::chain::{self, Chains};
use super::context::{Allocation, Stream};
use super::graph::Graph;
use super::kernel::{Launch, LoadedPass, Timer};
use super::{CudaDevice, allocation, images};
use crate::device::{Command, Dispatch, Fault, GpuError, lock};
use dreamc_plan::{ArgumentSpace, Input, Pass, Scratch};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

/// What is kept from one submission to the next.
#[derive(Default)]
pub(super) struct State {
    pub kept: Kept,
    timer: Option<Timer>,
    narrower: Option<LoadedPass>,
    /// They are made when first wanted. If that fails, commands are started one by one.
    chains: Option<Result<Chains, GpuError>>,
}

/// A graph holds on to what it was captured with.
pub(super) type Kept = FxHashMap<Slot, Arc<Allocation>>;

/// Memory that all dispatches use in turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Slot {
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
    pub(super) fn start_all(&self, commands: &[&Command]) -> Result<(), Fault> {
        // The commands from `position` up to `linked` are known to be links.
        let (mut position, mut linked) = (0, 0);
        while let Some(command) = commands.get(position) {
            // A guest's scratch is its caller's, and goes back once the command is on the stream.
            let state = if self.context.is_guest() { &mut State::default() } else { &mut *lock(&self.state) };
            if linked <= position && !self.context.is_guest() {
                linked = position + commands[position..].iter().take_while(|it| chain::is_link(it)).count();
            }
            if position + chain::LENGTH <= linked
                && let Ok(chains) = state.chains.get_or_insert_with(|| self.chains())
            {
                let links = &commands[position..][..chain::LENGTH];
                links.iter().copied().for_each(images::note_writes);
                let started = chains.start(links);
                started.map_err(|error| Fault { position, error, can_retry: false })?;
                position += chain::LENGTH;
            } else {
                self.reserve(state, command).map_err(|error| Fault { position, error, can_retry: true })?;
                self.start(state, command).map_err(|error| Fault { position, error, can_retry: false })?;
                position += 1;
            }
        }
        Ok(())
    }

    /// Finds the memory that `command` needs besides its own.
    pub(super) fn reserve(&self, state: &mut State, command: &Command) -> Result<(), GpuError> {
        let Command::Dispatch(dispatch) = command else { return Ok(()) };
        let plan = &dispatch.kernel.plan;
        let scratch = plan.scratch.iter().enumerate();
        let scratch = scratch.map(|(k, scratch)| (Slot::of(k, scratch), dispatch.scratch_bytes(scratch)));
        let blocks = plan.passes.iter().filter(|pass| pass.arguments.space != ArgumentSpace::Immediate);
        for (slot, size) in scratch.chain(blocks.map(|pass| (Slot::Arguments, pass.arguments.size))) {
            if state.kept.get(&slot).is_none_or(|kept| kept.size < size) {
                state.kept.remove(&slot);
                let allocated = match slot {
                    Slot::Scratch(_) if self.context.is_guest() => self.context.allocate_dirty(size.max(4)),
                    _ => self.context.allocate(size.max(4)),
                };
                state.kept.insert(slot, Arc::new(allocated?));
            }
        }
        Ok(())
    }

    /// For a command whose memory has been reserved.
    fn start(&self, state: &mut State, command: &Command) -> Result<(), GpuError> {
        if let Command::Dispatch(dispatch) = command {
            self.refresh_images(&mut state.narrower, dispatch)?;
        }
        images::note_writes(command);
        put(self.context.stream(), &state.kept, command).inspect_err(|_| {
            // The pass that leaves scratch zero may not have run, and graphs go on using it.
            for (_, kept) in state.kept.drain() {
                _ = kept.clear(self.context.stream(), 0, kept.size);
            }
        })
    }

    pub(super) fn time_alone(&self, state: &mut State, dispatch: &Command) -> Result<Duration, GpuError> {
        self.reserve(state, dispatch)?;
        let timer = state.timer.take().map_or_else(|| self.timer(), Ok)?;
        let time = timer.time(|| self.start(state, dispatch));
        state.timer = Some(timer);
        time
    }
}

/// Writes and graphs go to the context's own stream in any case.
pub(super) fn put(stream: Stream, kept: &Kept, command: &Command) -> Result<(), GpuError> {
    match command {
        Command::Dispatch(dispatch) => launch_passes(stream, kept, dispatch),
        Command::Copy { source, source_offset, destination, destination_offset, size } => {
            let source = (allocation(source), *source_offset);
            allocation(destination).copy_from(stream, *destination_offset, source, *size)
        }
        Command::Clear { memory, offset, size, .. } => allocation(memory).clear(stream, *offset, *size),
        Command::Write { memory, offset, bytes } => allocation(memory).write(*offset, bytes),
        Command::Repeat(sequence) => {
            let graph = sequence.graph.as_ref().and_then(|graph| graph.downcast_ref::<Graph>());
            graph.expect("this back end captured it").launch()
        }
    }
}

pub(super) fn passes_of(dispatch: &Dispatch) -> impl Iterator<Item = (&Pass, &LoadedPass)> {
    let kernels: &Vec<LoadedPass> =
        dispatch.kernel.compiled.downcast_ref().expect("this back end compiled it");
    dispatch.kernel.plan.passes.iter().zip(kernels)
}

pub(super) fn launch_of<'a>(
    kept: &Kept,
    dispatch: &Dispatch,
    pass: &Pass,
    kernel: &'a LoadedPass,
) -> Launch<'a> {
    let addresses = pass.bindings.iter().map(|binding| match pass.inputs[binding.input] {
        Input::Scratch(k) => kept[&Slot::of(k, &dispatch.kernel.plan.scratch[k])].address,
        input => {
            let buffer = dispatch.passed(input).expect("CUDA binds no other buffers");
            allocation(&buffer.memory).address + buffer.offset
        }
    });
    let (addresses, mut last) =
        (addresses.chain(images::texture_objects(dispatch, pass)).collect(), Vec::new());
    dispatch.append_arguments(pass, &mut last);
    Launch { kernel, grid: dispatch.launched(pass), block: pass.workgroup_size, addresses, last }
}

fn launch_passes(stream: Stream, kept: &Kept, dispatch: &Dispatch) -> Result<(), GpuError> {
    for (pass, kernel) in passes_of(dispatch) {
        let mut launch = launch_of(kept, dispatch, pass, kernel);
        if pass.arguments.space != ArgumentSpace::Immediate {
            let memory = &kept[&Slot::Arguments];
            memory.write(0, &launch.last)?;
            launch.last = memory.address.to_ne_bytes().into();
        }
        // SAFETY: the kernel was written from this pass, and tests its indices against the lengths that
        // are among the parameters. Its scratch has been reserved for this grid.
        unsafe { launch.start(stream) }?;
    }
    Ok(())
}
