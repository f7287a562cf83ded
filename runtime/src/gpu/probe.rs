//! Asks a device, by running a shader, what Vulkan has no query for.

use super::WgpuDevice;
use super::pipeline::Bound;
use super::transfer::STORAGE;
use crate::device::{GpuError, lock};
use dreamc_ir::Target;
use dreamc_plan::CellOrder;

impl WgpuDevice {
    pub(super) fn cell_order(&self) -> Result<Option<CellOrder>, GpuError> {
        let profile = Some(&self.info.profile).filter(|profile| profile.target == Some(Target::Vulkan));
        let Some(plan) = profile.and_then(CellOrder::probe) else { return Ok(None) };
        let mut answers = [0f32; CellOrder::ANSWERS];
        let (pass, memory) = (&plan.passes[0], self.new_allocation(size_of_val(&answers) as u64, STORAGE)?);
        let (translated, state) = (dreamc_naga::translate(&plan, pass)?, &mut lock(&self.state));
        self.submit(state, |_, submission| {
            let pipeline = self.pipeline(pass, translated)?;
            let bind_group = self.bind_group(&pipeline, [Bound::whole(&memory)].into_iter(), &mut Vec::new());
            let mut recording =
                submission.encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
            recording.set_pipeline(&pipeline.pipeline);
            recording.set_bind_group(0, &bind_group, &[]);
            recording.dispatch_workgroups(1, 1, 1);
            Ok(())
        })?;
        self.download(state, &memory, 0, bytemuck::cast_slice_mut(&mut answers), false)?;
        Ok(CellOrder::from_answers(&answers))
    }
}
