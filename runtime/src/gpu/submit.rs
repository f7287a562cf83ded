//! Submits commands in batches, waits for them, and times them.

use super::record::Step;
use super::transfer::Allocation;
use super::{State, Submission, WgpuDevice, allocation};
use crate::device::{Backend, Command, Fault, GpuError, Then};
use std::time::{Duration, Instant};
use wgpu::BufferUsages;

/// A longer list goes in several submissions, so that the device runs one while the host records the next.
const BATCH_COMMANDS: usize = 256;
/// An idle device gets only so many at first, and then twice as many each time.
const FIRST_COMMANDS: usize = 24;
/// Where each submission is waited for, they are longer. On Metal, wgpu makes up to three command buffers of two
/// commands, and loses the device at 4096.
pub(super) const MOST_COMMANDS: usize = 2048;
/// Past this many submissions, the host waits for the oldest, which bounds their memory.
const MOST_IN_FLIGHT: usize = 64;
/// A device that is lost after this long was probably reset for it.
const WATCHDOG: Duration = Duration::from_secs(2);

pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: Allocation,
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
    pub(super) fn run_all(
        &self,
        state: &mut State,
        commands: &[&Command],
        then: &mut Then,
    ) -> Result<(), Fault> {
        let started = Instant::now();
        let fault = |position, error| Fault {
            position,
            error: blame_watchdog(error, started.elapsed()),
            can_retry: true,
        };
        let mut most = if self.witness.is_some() { MOST_COMMANDS } else { BATCH_COMMANDS };
        // The last batch takes a read along, which saves a submission.
        let (mut position, mut fetched) = (0, false);
        while let Some(first) = commands.get(position) {
            if let Command::Write { memory, offset, bytes } = first {
                self.upload(state, allocation(memory), *offset, bytes)
                    .map_err(|error| fault(position, error))?;
                position += 1;
                continue;
            }
            // A write takes effect at the start of a submission.
            let ramp =
                if self.witness.is_some() { most } else { FIRST_COMMANDS << state.in_flight.len().min(4) };
            let batch = commands[position..].iter().take(most.min(ramp));
            let end =
                position + batch.take_while(|command| !matches!(command, Command::Write { .. })).count();
            let fetch = match then {
                Then::Read { memory, offset, bytes } if end == commands.len() && most > 1 => {
                    Some((allocation(memory), *offset, bytes.len()))
                }
                _ => None,
            };
            let outcome = self.submit(state, |state, submission| {
                let steps = Step::all(&commands[position..end]);
                self.record_into(state, &mut submission.encoder, submission.proof.as_mut(), &steps, None)?;
                fetch.map_or(Ok(()), |(source, offset, len)| {
                    self.fetch(state, submission, source, offset, len)
                })
            });
            match outcome {
                Ok(()) => (position, fetched) = (end, fetch.is_some()),
                // None of the batch has run. One command at a time shows which is at fault.
                Err(_) if most > 1 && self.check().is_ok() => most = 1,
                Err(error) => return Err(fault(position, error)),
            }
        }
        let ended = match then {
            Then::Return => Ok(()),
            Then::Wait => self.wait(state),
            Then::Read { memory, offset, bytes } => {
                self.download(state, allocation(memory), *offset, bytes, fetched)
            }
        };
        ended.map_err(|error| fault(position, error))
    }

    /// Submits what `record` records, after all writes so far. If this fails, either none of it runs or the device is lost.
    pub(super) fn submit<'a>(
        &'a self,
        state: &mut State,
        record: impl FnOnce(&mut State, &mut Submission<'a>) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let recorded = self.guarded(|| {
            let encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
            let mut submission =
                Submission { encoder, proof: self.witness.as_ref().map(|witness| witness.begin()) };
            record(state, &mut submission)?;
            if let Some(proof) = &mut submission.proof {
                proof.end(&self.queue, &mut submission.encoder);
            }
            Ok((submission.encoder.finish(), submission.proof))
        });
        let submitted = recorded.and_then(|(commands, proof)| {
            let index = self.guarded(|| Ok(self.queue.submit([commands])))?;
            Ok((index, proof))
        });
        let (index, proof) = submitted.inspect_err(|_| {
            // wgpu may have begun to map buffers for it.
            (state.refusals, state.readback) = (state.refusals + 1, None);
            if let Some(witness) = &self.witness {
                _ = self.guarded(|| witness.unmap());
            }
        })?;
        state.has_writes = false;
        state.in_flight.extend(index);
        match proof {
            Some(proof) => {
                self.wait(state)?;
                proof
                    .holds()
                    .then_some(())
                    .ok_or_else(|| self.lose("the system stopped its work before the end"))
            }
            None if state.in_flight.len() > MOST_IN_FLIGHT => self.wait_for(state.in_flight.pop_front()),
            None => Ok(()),
        }
    }

    pub(super) fn wait(&self, state: &mut State) -> Result<(), GpuError> {
        if state.has_writes {
            self.submit(state, |_, _| Ok(()))?;
        }
        state.backlog = 0;
        state.in_flight.clear();
        self.wait_for(None)
    }

    /// For one submission, or else for all.
    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), GpuError> {
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.guarded(|| poll().map(drop).map_err(|error| self.lose(error))).map_err(|error| self.lose(error))
    }

    pub(super) fn time_alone(&self, state: &mut State, dispatch: &Command) -> Result<Duration, GpuError> {
        self.wait(state)?;
        let started = Instant::now();
        self.timed(state, &Step::all(&[dispatch])).map_err(|error| blame_watchdog(error, started.elapsed()))
    }

    /// Without timestamps, the time includes that of submitting and waiting.
    fn timed(&self, state: &mut State, steps: &[Step]) -> Result<Duration, GpuError> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let started = Instant::now();
            self.submit(state, |state, it| {
                self.record_into(state, &mut it.encoder, it.proof.as_mut(), steps, None)
            })?;
            return self.wait(state).map(|()| started.elapsed());
        }
        let mut stamps = [0u64; 2];
        let timer = match state.timer.take() {
            Some(timer) => timer,
            None => Timer {
                queries: self.guarded(|| {
                    let (label, ty) = (None, wgpu::QueryType::Timestamp);
                    Ok(self.device.create_query_set(&wgpu::QuerySetDescriptor { label, ty, count: 2 }))
                })?,
                resolved: self.new_allocation(
                    size_of_val(&stamps) as u64,
                    BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
                )?,
            },
        };
        self.submit(state, |state, Submission { encoder, proof }| {
            self.record_into(state, encoder, proof.as_mut(), steps, Some(&timer.queries))?;
            encoder.resolve_query_set(&timer.queries, 0..2, &timer.resolved.buffer, 0);
            Ok(())
        })?;
        self.download(state, &timer.resolved, 0, bytemuck::cast_slice_mut(&mut stamps), false)?;
        state.timer = Some(timer);
        let ticks = stamps[1].saturating_sub(stamps[0]) as f64;
        Ok(Duration::from_nanos((ticks * f64::from(self.queue.get_timestamp_period())) as u64))
    }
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
