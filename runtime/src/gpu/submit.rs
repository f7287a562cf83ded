//! Records commands, runs them, and times them.

use super::pipeline::Pipeline;
use super::proof::Proof;
use super::transfer::{Allocation, STORAGE, WORD};
use super::{State, Submission, WgpuDevice, allocation};
use crate::device::{Command, Dispatch, GpuError, dispatches};
use dreamc_plan::{ArgumentSpace, Arrangement, Input};
use std::time::{Duration, Instant};
use wgpu::BufferUsages;

/// A longer list goes in several submissions, which bounds the memory of one. On Metal, wgpu makes up to
/// three command buffers of two commands, and loses the device at 4096.
pub(super) const MOST_COMMANDS: usize = 2048;
/// A device that is lost after this long was probably reset for it.
const WATCHDOG: Duration = Duration::from_secs(2);

pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: Allocation,
}

/// wgpu cannot record such a command.
pub(super) fn splits_a_word(command: &Command) -> bool {
    let bounds = match command {
        Command::Dispatch(_) => 0,
        Command::Copy { source_offset, destination_offset, size, .. } => {
            source_offset | destination_offset | size
        }
        Command::Clear { offset, size, .. } => offset | size,
    };
    !bounds.is_multiple_of(WORD)
}

fn blame_watchdog(error: GpuError, running: Duration) -> GpuError {
    match error {
        GpuError::DeviceLost(reason) if running >= WATCHDOG => GpuError::DeviceLost(format!(
            "{reason}; the work had run for {running:.0?}, so the driver's watchdog may have stopped it"
        )),
        other => other,
    }
}

impl WgpuDevice {
    pub(super) fn run(
        &self,
        state: &mut State,
        commands: &[Command],
        timed: bool,
    ) -> Result<Vec<Duration>, GpuError> {
        let mut times = Vec::new();
        let batches = commands.chunk_by(|a, b| !timed && !splits_a_word(a) && !splits_a_word(b));
        for batch in batches.flat_map(|batch| batch.chunks(MOST_COMMANDS)) {
            let started = Instant::now();
            let outcome = self.guarded(|| match &batch[0] {
                Command::Copy { source, source_offset, destination, destination_offset, size }
                    if splits_a_word(&batch[0]) =>
                {
                    allocation(destination).touch();
                    let mut bytes = vec![0; *size as usize];
                    self.download(state, &allocation(source).buffer, *source_offset, &mut bytes)?;
                    self.upload(state, &allocation(destination).buffer, *destination_offset, &bytes)
                }
                Command::Clear { memory, offset, size } if splits_a_word(&batch[0]) => {
                    allocation(memory).touch();
                    self.upload(state, &allocation(memory).buffer, *offset, &vec![0; *size as usize])
                }
                Command::Dispatch(_) if timed => self.time(state, batch).map(|time| times.push(time)),
                _ => {
                    let submission = self.record(state, batch, None)?;
                    self.finish(state, submission)
                }
            });
            outcome.map_err(|error| blame_watchdog(error, started.elapsed()))?;
        }
        Ok(times)
    }

    /// Without timestamps, the time includes that of submitting and waiting.
    fn time(&self, state: &mut State, batch: &[Command]) -> Result<Duration, GpuError> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let (submission, started) = (self.record(state, batch, None)?, Instant::now());
            return self.finish(state, submission).map(|()| started.elapsed());
        }
        let mut stamps = [0u64; 2];
        let timer = match state.timer.take() {
            Some(timer) => timer,
            None => Timer {
                queries: self.device.create_query_set(&wgpu::QuerySetDescriptor {
                    label: None,
                    ty: wgpu::QueryType::Timestamp,
                    count: 2,
                }),
                resolved: self.new_allocation(
                    size_of_val(&stamps) as u64,
                    BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
                )?,
            },
        };
        let mut submission = self.record(state, batch, Some(&timer.queries))?;
        submission.encoder.resolve_query_set(&timer.queries, 0..2, &timer.resolved.buffer, 0);
        self.finish(state, submission)?;
        self.download(state, &timer.resolved.buffer, 0, bytemuck::cast_slice_mut(&mut stamps))?;
        state.timer = Some(timer);
        let ticks = stamps[1].saturating_sub(stamps[0]) as f64;
        Ok(Duration::from_nanos((ticks * f64::from(self.queue.get_timestamp_period())) as u64))
    }

    /// Makes room for the scratch of `commands`, and uploads the arguments that are not immediate.
    /// Returns the offset of each such block.
    fn prepare(&self, state: &mut State, commands: &[Command]) -> Result<Vec<u32>, GpuError> {
        let alignment = self
            .limits
            .min_uniform_buffer_offset_alignment
            .max(self.limits.min_storage_buffer_offset_alignment);
        let (mut blocks, mut offsets) = (Vec::new(), Vec::new());
        for dispatch in dispatches(commands) {
            let plan = &dispatch.kernel.plan;
            for (position, scratch) in plan.scratch.iter().enumerate() {
                let pool = if scratch.zeroed { &mut state.zeroed_scratch } else { &mut state.scratch };
                pool.resize_with(pool.len().max(position + 1), || None);
                self.reserve(&mut pool[position], dispatch.scratch_bytes(scratch), STORAGE)?;
            }
            if plan.passes.iter().any(|pass| pass.inputs.contains(&Input::Arranged)) {
                self.prepare_arranged(state, &layers(dispatch))?;
            }
            for pass in plan.passes.iter().filter(|pass| pass.arguments.space != ArgumentSpace::Immediate) {
                blocks.resize(blocks.len().next_multiple_of(alignment as usize), 0);
                offsets.push(blocks.len() as u32);
                blocks.extend(dispatch.arguments(pass));
            }
        }
        if !blocks.is_empty() {
            let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
            let allocation =
                self.reserve(&mut state.arguments, blocks.len().next_power_of_two() as u64, usage)?;
            self.queue.write_buffer(&allocation.buffer, 0, &blocks);
        }
        Ok(offsets)
    }

    fn record(
        &self,
        state: &mut State,
        commands: &[Command],
        queries: Option<&wgpu::QuerySet>,
    ) -> Result<Submission<'_>, GpuError> {
        let Submission { mut encoder, mut proof } = self.begin();
        self.record_into(state, &mut encoder, proof.as_mut(), commands, queries)?;
        Ok(Submission { encoder, proof })
    }

    pub(super) fn record_into(
        &self,
        state: &mut State,
        encoder: &mut wgpu::CommandEncoder,
        mut proof: Option<&mut Proof>,
        commands: &[Command],
        queries: Option<&wgpu::QuerySet>,
    ) -> Result<(), GpuError> {
        let mut offsets = self.prepare(state, commands)?.into_iter();
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch(_));
        for run in commands.chunk_by(|a, b| is_dispatch(a) == is_dispatch(b)) {
            if !is_dispatch(&run[0]) {
                run.iter().for_each(|command| record_transfer(encoder, command));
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
            dispatches(run)
                .for_each(|dispatch| self.record_dispatch(state, &mut recording, dispatch, &mut offsets));
            if let Some(proof) = &mut proof {
                proof.end_pass(&mut recording);
            }
        }
        Ok(())
    }

    fn record_dispatch(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        dispatch: &Dispatch,
        offsets: &mut impl Iterator<Item = u32>,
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
                let memory = match pass.inputs[binding.input] {
                    Input::Scratch(scratch) if kernel.plan.scratch[scratch].zeroed => {
                        state.zeroed_scratch[scratch].as_ref()
                    }
                    Input::Scratch(scratch) => state.scratch[scratch].as_ref(),
                    Input::Parameter(parameter) => Some(passed(dispatch, parameter)),
                    Input::Tables(_) => pipeline.tables.get(&binding.input),
                    _ => arranged.as_deref(),
                };
                memory
                    .inspect(|memory| {
                        if !binding.readonly {
                            memory.touch()
                        }
                    })
                    .expect("each binding has its memory")
            });
            let buffers: Vec<_> = buffers.chain(state.arguments.as_ref().filter(|_| !is_immediate)).collect();
            let offset = if is_immediate { None } else { offsets.next() };
            recording.set_pipeline(&pipeline.pipeline);
            recording.set_bind_group(0, &self.bind_group(pipeline, pass, &buffers), offset.as_slice());
            if is_immediate && pass.arguments.size > 0 {
                recording.set_immediates(0, &dispatch.arguments(pass));
            }
            let [x, y, z] = dispatch.launched(pass);
            recording.dispatch_workgroups(x, y, z);
        }
    }
}

fn record_transfer(encoder: &mut wgpu::CommandEncoder, command: &Command) {
    match command {
        Command::Copy { source, source_offset, destination, destination_offset, size } => {
            allocation(destination).touch();
            let (source, destination) = (&allocation(source).buffer, &allocation(destination).buffer);
            encoder.copy_buffer_to_buffer(source, *source_offset, destination, *destination_offset, *size);
        }
        Command::Clear { memory, offset, size } => {
            allocation(memory).touch();
            encoder.clear_buffer(&allocation(memory).buffer, *offset, Some(*size));
        }
        Command::Dispatch(_) => unreachable!("a dispatch is recorded in a pass"),
    }
}

fn layers(dispatch: &Dispatch) -> Vec<(&Allocation, Arrangement)> {
    dispatch.kernel.plan.arranged.iter().map(|&(parameter, how)| (passed(dispatch, parameter), how)).collect()
}

fn passed(dispatch: &Dispatch, parameter: usize) -> &Allocation {
    allocation(&dispatch.buffer(parameter).expect("the parameter is a buffer").memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loss_during_long_work_is_put_down_to_the_watchdog() {
        let blame = |error, seconds| blame_watchdog(error, Duration::from_secs(seconds)).to_string();
        let lost = || GpuError::DeviceLost("lost".into());
        assert_eq!(
            blame(lost(), 5),
            "lost; the work had run for 5s, so the driver's watchdog may have stopped it"
        );
        assert_eq!(blame(lost(), 0), "lost");
        assert_eq!(blame(GpuError::Validation("refused".into()), 5), "refused");
    }
}
