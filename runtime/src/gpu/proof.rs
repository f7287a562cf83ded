//! Has each submission prove that it finished, where the API would not tell.
//!
//! wgpu takes a Metal command buffer that the system stopped for one that succeeded. It makes a command
//! buffer of the pending writes, of each compute pass and of each run of copies, and any may be stopped
//! alone. So each ends by leaving a mark: the writes set a *tally* to the submission's number and zero,
//! a pass adds one to it, and a run of copies files it as a *receipt*, which the host then reads.

use super::submit::MOST_COMMANDS;
use crate::device::GpuError;
use std::sync::atomic::{AtomicU32, Ordering};
use wgpu::BufferUsages;

/// The number of the submission, and how many of its passes have finished.
type Tally = [u32; 2];

const TALLY_BYTES: u64 = size_of::<Tally>() as u64;

/// What a device keeps for its proofs.
pub(super) struct Witness {
    tally: wgpu::Buffer,
    receipts: wgpu::Buffer,
    count_pass: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    submissions: AtomicU32,
}

/// What one submission must leave behind.
pub(super) struct Proof<'a> {
    witness: &'a Witness,
    tally: Tally,
    receipts: Vec<Tally>,
}

impl Witness {
    pub fn new(device: &wgpu::Device) -> Self {
        let buffer = |size, usage| {
            let usage = usage | BufferUsages::COPY_DST;
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        let tally = buffer(TALLY_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let receipts = buffer(TALLY_BYTES * (MOST_COMMANDS as u64 + 1), BufferUsages::MAP_READ);
        let count_pass = super::pipeline::built_in(device, wgpu::include_wgsl!("proof.wgsl"));
        let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &count_pass.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: tally.as_entire_binding() }],
        });
        Self { tally, receipts, count_pass, bind_group, submissions: AtomicU32::new(1) }
    }

    /// After a submission that was refused. wgpu objects if there is nothing to unmap.
    pub fn unmap(&self) -> Result<(), GpuError> {
        self.receipts.unmap();
        Ok(())
    }

    pub fn begin(&self) -> Proof<'_> {
        let tally = [self.submissions.fetch_add(1, Ordering::Relaxed), 0];
        Proof { witness: self, tally, receipts: Vec::new() }
    }
}

impl Proof<'_> {
    /// To be the last dispatch of each pass. Those of one pass run in order.
    pub fn end_pass(&mut self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.witness.count_pass);
        pass.set_bind_group(0, &self.witness.bind_group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.tally[1] += 1;
    }

    /// To be the last of each run of copies.
    pub fn end_copies(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let Witness { tally, receipts, .. } = self.witness;
        encoder.copy_buffer_to_buffer(tally, 0, receipts, self.receipt_bytes(), TALLY_BYTES);
        self.receipts.push(self.tally);
    }

    /// To be the last thing recorded, and the last write before the submission.
    pub fn end(&mut self, queue: &wgpu::Queue, encoder: &mut wgpu::CommandEncoder) {
        queue.write_buffer(&self.witness.tally, 0, bytemuck::bytes_of(&[self.tally[0], 0]));
        self.end_copies(encoder);
        encoder.map_buffer_on_submit(
            &self.witness.receipts,
            wgpu::MapMode::Read,
            ..self.receipt_bytes(),
            drop,
        );
    }

    /// Whether all of the submission ran, once the device is idle.
    pub fn holds(self) -> bool {
        let (receipts, expected): (_, &[u8]) = (&self.witness.receipts, bytemuck::cast_slice(&self.receipts));
        let holds = receipts.get_mapped_range(..self.receipt_bytes()).map(|found| *found == *expected);
        holds.inspect(|_| receipts.unmap()).unwrap_or(false)
    }

    fn receipt_bytes(&self) -> u64 {
        size_of_val(&self.receipts[..]) as u64
    }
}

#[cfg(test)]
mod tests {
    use crate::device::{Backend, BackendKind, Block, Command, Fault, GpuError, Then, lock};
    use crate::gpu::{Submission, WgpuDevice, adapters, allocation};

    fn witnessed() -> Option<WgpuDevice> {
        let mut candidates = adapters::candidates().into_iter();
        let candidate = candidates.find(|candidate| candidate.info.backend == BackendKind::WebGpu);
        assert!(candidate.is_some() || std::env::var_os("CI").is_none(), "CI needs a wgpu device");
        let mut candidate = candidate?;
        candidate.info.profile.target = Some(dreamc_ir::Target::Metal);
        Some(candidate.open().unwrap())
    }

    /// Submits passes and runs of copies in turn. The one at `stopped` goes to an encoder that never runs.
    fn submit(device: &WgpuDevice, stopped: Option<usize>) -> Result<(), GpuError> {
        device.submit(&mut lock(&device.state), |_, Submission { encoder, proof }| {
            let mut unused = device.device.create_command_encoder(&Default::default());
            for part in 0..4 {
                let encoder = if stopped == Some(part) { &mut unused } else { &mut *encoder };
                match (part % 2, proof.as_mut().unwrap()) {
                    (0, proof) => proof.end_copies(encoder),
                    (_, proof) => proof.end_pass(&mut encoder.begin_compute_pass(&Default::default())),
                }
            }
            Ok(())
        })
    }

    #[test]
    fn a_submission_of_which_any_part_did_not_run_loses_the_device() {
        for stopped in 0..4 {
            let Some(device) = witnessed() else { return };
            // What this leaves in the receipts must not pass for the next one's.
            submit(&device, None).unwrap();
            let error = submit(&device, Some(stopped)).unwrap_err();
            assert!(matches!(&error, GpuError::DeviceLost(reason) if reason.contains("stopped")), "{error}");
            assert_eq!(device.check(), Err(error));
        }
    }

    #[test]
    fn a_submission_that_is_refused_does_not_lose_the_device() {
        let Some(device) = witnessed() else { return };
        let [gone, kept] = [(); 2].map(|()| Block::foreign(device.allocate(4).unwrap(), 4));
        allocation(&gone).buffer.destroy();
        let [gone, kept] =
            [gone, kept].map(|memory| Command::Clear { memory, offset: 0, size: 4, is_allocation: false });
        let fault = device.run(&[&kept, &gone, &kept], &mut Then::Wait).unwrap_err();
        assert!(matches!(fault, Fault { position: 1, error: GpuError::Validation(_), .. }), "{fault:?}");
        device.run(&[&kept], &mut Then::Wait).unwrap();
    }
}
