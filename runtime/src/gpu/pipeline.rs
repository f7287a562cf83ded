//! A compiled pass, and the bind groups that it has been used with.

use super::WgpuDevice;
use super::transfer::Allocation;
use crate::device::{GpuError, lock};
use dreamc_naga::Translated;
use dreamc_plan::{ArgumentSpace, ENTRY_POINT, Pass};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindGroup, BindingType, BufferBindingType, BufferSize};

/// Past this many for one pass, the kept bind groups are forgotten.
const MOST_BIND_GROUPS: usize = 256;

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    /// The buffers of constant data, by their position among the inputs.
    pub tables: FxHashMap<usize, Allocation>,
    layout: wgpu::BindGroupLayout,
    bind_groups: Arc<BindGroups>,
}

/// By the ids of their allocations, each of which removes its own when it is dropped.
pub(super) type BindGroups = Mutex<FxHashMap<Vec<u64>, BindGroup>>;

/// For one of the runtime's own shaders.
pub(super) fn built_in(device: &wgpu::Device, shader: wgpu::ShaderModuleDescriptor) -> wgpu::ComputePipeline {
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(shader),
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions::default(),
        cache: None,
    })
}

impl WgpuDevice {
    pub(super) fn pipeline(&self, pass: &Pass, translated: Translated) -> Result<Pipeline, GpuError> {
        let storage = |read_only| BufferBindingType::Storage { read_only };
        let (arguments, immediate_size) = match pass.arguments.space {
            ArgumentSpace::Immediate => (None, pass.arguments.size as u32),
            ArgumentSpace::Uniform => (Some(BufferBindingType::Uniform), 0),
            ArgumentSpace::Storage => (Some(storage(true)), 0),
        };
        let types = pass.bindings.iter().map(|binding| (storage(binding.readonly), false));
        let entries = (0..).zip(types.chain(arguments.map(|ty| (ty, true))));
        let entries = entries.map(|(binding, (ty, has_dynamic_offset))| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
            count: None,
        });
        let (label, entries) = (Some(pass.name.as_str()), &entries.collect::<Vec<_>>());
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let whole =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&whole)),
            module: &self.shader_module(pass, translated)?,
            entry_point: Some(ENTRY_POINT),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        let tables = pass.bindings.iter().filter(|binding| !binding.contents.is_empty()).map(|binding| {
            let (contents, usage) = (bytemuck::cast_slice(&binding.contents), wgpu::BufferUsages::STORAGE);
            let buffer = self.device.create_buffer_init(&BufferInitDescriptor { label, contents, usage });
            (binding.input, Allocation::new(buffer))
        });
        Ok(Pipeline { pipeline, tables: tables.collect(), layout, bind_groups: Arc::default() })
    }

    /// `buffers` has one allocation for each binding, then the one that holds the arguments if they are bound.
    pub(super) fn bind_group(&self, pipeline: &Pipeline, pass: &Pass, buffers: &[&Allocation]) -> BindGroup {
        let mut known = lock(&pipeline.bind_groups);
        if known.len() > MOST_BIND_GROUPS {
            known.clear();
        }
        let create = || {
            buffers.iter().for_each(|allocation| allocation.note_binding(&pipeline.bind_groups));
            let entries = buffers.iter().enumerate().map(|(binding, allocation)| {
                let size = BufferSize::new(pass.arguments.size).filter(|_| binding == pass.bindings.len());
                let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer: &allocation.buffer,
                    offset: 0,
                    size,
                });
                wgpu::BindGroupEntry { binding: binding as u32, resource }
            });
            let entries = &entries.collect::<Vec<_>>();
            self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.layout,
                entries,
            })
        };
        known.entry(buffers.iter().map(|allocation| allocation.id).collect()).or_insert_with(create).clone()
    }
}
