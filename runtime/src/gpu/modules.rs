//! Hands shaders to wgpu without its run-time checks, which would repeat the plan's own.
#![allow(unsafe_code)]

use super::WgpuDevice;
use crate::device::{BackendKind, GpuError};
use dreamc_naga::Translated;
use dreamc_plan::{ENTRY_POINT, Pass};
use std::borrow::Cow;
use wgpu::{ShaderModuleDescriptor, ShaderRuntimeChecks, ShaderSource};

impl WgpuDevice {
    pub(super) fn shader_module(
        &self,
        pass: &Pass,
        translated: Translated,
    ) -> Result<wgpu::ShaderModule, GpuError> {
        let label = Some(pass.name.as_str());
        let source = match self.info.backend {
            BackendKind::Vulkan if self.device.features().contains(wgpu::Features::PASSTHROUGH_SHADERS) => {
                let entry_point = wgpu::PassthroughShaderEntryPoint {
                    name: ENTRY_POINT.into(),
                    workgroup_size: pass.workgroup_size.into(),
                };
                let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                    label,
                    entry_points: vec![entry_point].into(),
                    spirv: Some(translated.spirv(&self.extensions.execution_modes(&self.device))?.into()),
                    ..Default::default()
                };
                // SAFETY: the code comes from a module that naga validated, whose features the device has;
                // its bindings are those of the layout that `pass` gives; and the plan keeps every access
                // inside its buffer.
                return Ok(unsafe { self.device.create_shader_module_passthrough(descriptor) });
            }
            BackendKind::WebGpu => ShaderSource::Wgsl(translated.wgsl()?.into()),
            _ => ShaderSource::Naga(Cow::Owned(translated.module)),
        };
        let descriptor = ShaderModuleDescriptor { label, source };
        // SAFETY: the plan keeps every access inside its buffer and every divisor from zero. A loop that
        // never ends is the program's own, as it would be on the host.
        Ok(unsafe { self.device.create_shader_module_trusted(descriptor, ShaderRuntimeChecks::unchecked()) })
    }
}
