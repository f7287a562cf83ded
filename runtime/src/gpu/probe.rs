//! Asks a device, by running a shader, what Vulkan has no query for.

use super::{WgpuDevice, allocation};
use crate::device::{Backend, GpuError, lock};
use dreamc_ir::Target;
use dreamc_plan::CellOrder;

impl WgpuDevice {
    pub(super) fn cell_order(&self) -> Result<Option<CellOrder>, GpuError> {
        let profile = Some(&self.info.profile).filter(|profile| profile.target == Some(Target::Vulkan));
        let Some(plan) = profile.and_then(CellOrder::probe) else { return Ok(None) };
        let mut answers = [0f32; CellOrder::ANSWERS];
        let (pass, memory) = (&plan.passes[0], self.allocate(size_of_val(&answers) as u64)?);
        let translated = dreamc_naga::translate(&plan, pass)?;
        self.guarded(|| {
            let (pipeline, mut submission) = (self.pipeline(pass, translated)?, self.begin());
            let mut recording =
                submission.encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
            recording.set_pipeline(&pipeline.pipeline);
            recording.set_bind_group(0, &self.bind_group(&pipeline, pass, &[allocation(&memory)]), &[]);
            recording.dispatch_workgroups(1, 1, 1);
            drop(recording);
            self.finish(&mut lock(&self.state), submission)
        })?;
        self.read(&memory, 0, bytemuck::cast_slice_mut(&mut answers))?;
        Ok(CellOrder::from_answers(&answers))
    }
}
