//! Records dispatches, copies and clears in a command encoder.

use super::arrange::Layer;
use super::moves::{self, Move};
use super::pipeline::{Bound, Pipeline};
use super::proof::Proof;
use super::transfer::STORAGE;
use super::{State, WgpuDevice};
use crate::device::{Command, Dispatch, GpuError};
use dreamc_plan::{ArgumentSpace, Input};
use wgpu::BufferUsages;

/// Among so many dispatches, small moves are worth a shader of their own.
const MANY_DISPATCHES: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Dispatch(&'a Dispatch),
    /// By the shader.
    Move(Move<'a>),
    /// By wgpu, between passes.
    Transfer(Move<'a>),
}

impl<'a> Step<'a> {
    /// For commands that are not writes.
    pub fn all(commands: &[&'a Command]) -> Vec<Self> {
        let is_busy = commands.iter().filter_map(|command| command.as_dispatch()).count() >= MANY_DISPATCHES;
        let step = |command: &&'a Command| match Move::of(command) {
            Some(moved) if moved.needs_shader() || is_busy && moved.is_small() => Self::Move(moved),
            Some(moved) => Self::Transfer(moved),
            None => Self::Dispatch(command.as_dispatch().expect("this back end captures no graphs")),
        };
        commands.iter().map(step).collect()
    }
}

/// Memory that the steps of one recording share.
#[derive(Default)]
struct Workspace {
    /// The contents of `State::arguments`.
    blocks: Vec<u8>,
    immediates: Vec<u8>,
    key: Vec<u64>,
}

impl WgpuDevice {
    fn block_alignment(&self) -> u64 {
        self.limits
            .min_uniform_buffer_offset_alignment
            .max(self.limits.min_storage_buffer_offset_alignment)
            .into()
    }

    /// Makes room for the scratch of `steps`, and for the arguments that are not immediate.
    fn prepare(&self, state: &mut State, steps: &[Step]) -> Result<(), GpuError> {
        let (alignment, mut block_bytes) = (self.block_alignment(), 0);
        for step in steps {
            match *step {
                Step::Dispatch(dispatch) => {
                    let plan = &dispatch.kernel.plan;
                    for (position, scratch) in plan.scratch.iter().enumerate() {
                        let pool =
                            if scratch.zeroed { &mut state.zeroed_scratch } else { &mut state.scratch };
                        pool.resize_with(pool.len().max(position + 1), || None);
                        self.reserve(&mut pool[position], dispatch.scratch_bytes(scratch), STORAGE)?;
                    }
                    if plan.passes.iter().any(|pass| pass.inputs.contains(&Input::Arranged)) {
                        self.prepare_arranged(state, &layers(dispatch))?;
                    }
                    let blocks = plan.passes.iter().map(|pass| &pass.arguments);
                    let bound = blocks.filter(|block| block.space != ArgumentSpace::Immediate);
                    block_bytes += bound.map(|block| block.size.next_multiple_of(alignment)).sum::<u64>();
                }
                Step::Move(moved) => {
                    if state.mover.is_none() {
                        state.mover = Some(self.guarded(|| Ok(self.mover()))?);
                    }
                    block_bytes +=
                        moved.pieces().count() as u64 * moves::ARGUMENT_BYTES.next_multiple_of(alignment);
                }
                Step::Transfer(_) => {}
            }
        }
        if block_bytes > 0 {
            let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
            self.reserve(&mut state.arguments, block_bytes.next_power_of_two(), usage)?;
        }
        Ok(())
    }

    pub(super) fn record_into(
        &self,
        state: &mut State,
        encoder: &mut wgpu::CommandEncoder,
        mut proof: Option<&mut Proof>,
        steps: &[Step],
        queries: Option<&wgpu::QuerySet>,
    ) -> Result<(), GpuError> {
        self.prepare(state, steps)?;
        let mut workspace = Workspace::default();
        let is_transfer = |step: &Step| matches!(step, Step::Transfer(_));
        for run in steps.chunk_by(|a, b| is_transfer(a) == is_transfer(b)) {
            if is_transfer(&run[0]) {
                for step in run {
                    if let Step::Transfer(moved) = step {
                        moved.record(encoder);
                    }
                }
                if let Some(proof) = &mut proof {
                    proof.end_copies(encoder);
                }
                continue;
            }
            let timestamp_writes = queries.map(|query_set| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(0),
                end_of_pass_write_index: Some(1),
            });
            let mut recording =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for step in run {
                match *step {
                    Step::Dispatch(dispatch) => {
                        self.record_dispatch(state, &mut recording, dispatch, &mut workspace)
                    }
                    Step::Move(moved) | Step::Transfer(moved) => {
                        self.record_move(state, &mut recording, moved, &mut workspace)
                    }
                }
            }
            if let Some(proof) = &mut proof {
                proof.end_pass(&mut recording);
            }
        }
        if let Some(arguments) = state.arguments.as_ref().filter(|_| !workspace.blocks.is_empty()) {
            self.queue.write_buffer(&arguments.buffer, 0, &workspace.blocks);
        }
        Ok(())
    }

    /// Where the next block of arguments starts.
    fn begin_block(&self, blocks: &mut Vec<u8>) -> u32 {
        blocks.resize(blocks.len().next_multiple_of(self.block_alignment() as usize), 0);
        blocks.len() as u32
    }

    fn record_move(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        moved: Move,
        workspace: &mut Workspace,
    ) {
        let (pipeline, arguments) =
            state.mover.as_ref().zip(state.arguments.as_ref()).expect("it was prepared");
        moved.destination.0.touch();
        recording.set_pipeline(&pipeline.pipeline);
        for piece in moved.pieces() {
            let (buffers, block, groups) = self.dispatch_for(piece);
            let offset = self.begin_block(&mut workspace.blocks);
            workspace.blocks.extend(bytemuck::bytes_of(&block));
            let arguments = Bound { size: moves::ARGUMENT_BYTES, ..Bound::whole(arguments) };
            let bind_group =
                self.bind_group(pipeline, buffers.into_iter().chain([arguments]), &mut workspace.key);
            recording.set_bind_group(0, &bind_group, &[offset]);
            recording.dispatch_workgroups(groups, 1, 1);
        }
    }

    fn record_dispatch(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        dispatch: &Dispatch,
        workspace: &mut Workspace,
    ) {
        let kernel = &dispatch.kernel;
        let pipelines: &Vec<Pipeline> = kernel.compiled.downcast_ref().expect("this back end compiled it");
        for (pass, pipeline) in kernel.plan.passes.iter().zip(pipelines) {
            let is_immediate = pass.arguments.space == ArgumentSpace::Immediate;
            let arranged = pass
                .inputs
                .contains(&Input::Arranged)
                .then(|| self.arranged(state, recording, &layers(dispatch)));
            let buffers = pass.bindings.iter().map(|binding| {
                let bound = match pass.inputs[binding.input] {
                    Input::Scratch(scratch) if kernel.plan.scratch[scratch].zeroed => {
                        state.zeroed_scratch[scratch].as_ref().map(Bound::whole)
                    }
                    Input::Scratch(scratch) => state.scratch[scratch].as_ref().map(Bound::whole),
                    Input::Tables(_) => pipeline.tables.get(&binding.input).map(Bound::whole),
                    Input::Arranged => arranged.as_deref().map(Bound::whole),
                    input => dispatch.passed(input).map(Bound::of),
                };
                bound.expect("each binding has its memory")
            });
            for (bound, _) in buffers.clone().zip(&pass.bindings).filter(|(_, binding)| !binding.readonly) {
                bound.allocation.touch();
            }
            let arguments = state.arguments.as_ref().filter(|_| !is_immediate);
            let arguments = arguments.map(|all| Bound { size: pass.arguments.size, ..Bound::whole(all) });
            let buffers = buffers.chain(arguments);
            let bind_group = match pass.images.is_empty() {
                true => self.bind_group(pipeline, buffers, &mut workspace.key),
                false => self.bind_with_images(state, recording, (dispatch, pass), &pipeline.layout, buffers),
            };
            recording.set_pipeline(&pipeline.pipeline);
            if is_immediate {
                recording.set_bind_group(0, &bind_group, &[]);
                workspace.immediates.clear();
                dispatch.append_arguments(pass, &mut workspace.immediates);
                if !workspace.immediates.is_empty() {
                    recording.set_immediates(0, &workspace.immediates);
                }
            } else {
                recording.set_bind_group(0, &bind_group, &[self.begin_block(&mut workspace.blocks)]);
                dispatch.append_arguments(pass, &mut workspace.blocks);
            }
            let [x, y, z] = dispatch.launched(pass);
            recording.dispatch_workgroups(x, y, z);
        }
    }
}

fn layers(dispatch: &Dispatch) -> Vec<Layer<'_>> {
    let passed = |parameter| Bound::of(dispatch.buffer(parameter).expect("the parameter is a buffer"));
    dispatch.kernel.plan.arranged.iter().map(|&(parameter, how)| (passed(parameter), how)).collect()
}
