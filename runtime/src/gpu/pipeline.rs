//! A compiled pass, and the bind groups that it has been used with.

use super::transfer::{Allocation, WORD};
use super::{WgpuDevice, allocation, images};
use crate::device::{BoundBuffer, GpuError, lock};
use dreamc_naga::Translated;
use dreamc_plan::{ArgumentSpace, ENTRY_POINT, Pass};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindGroup, BindingType, BufferBindingType, BufferSize};

/// Past this many for one pass, the kept bind groups are forgotten.
const MOST_BIND_GROUPS: usize = 1 << 14;

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    /// The buffers of constant data, by their position among the inputs.
    pub tables: FxHashMap<usize, Allocation>,
    pub layout: wgpu::BindGroupLayout,
    bind_groups: Arc<BindGroups>,
}

/// An allocation removes its own when it is dropped.
pub(super) type BindGroups = Mutex<FxHashMap<Arc<Key>, BindGroup>>;

/// For each binding: the id of its allocation, its offset and its size.
pub(super) type Key = [u64];

/// Part of an allocation, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Bound<'a> {
    pub allocation: &'a Allocation,
    pub offset: u64,
    pub size: u64,
}

impl<'a> Bound<'a> {
    pub fn whole(allocation: &'a Allocation) -> Self {
        Self { allocation, offset: 0, size: allocation.buffer.size() }
    }

    pub fn of(buffer: &'a BoundBuffer) -> Self {
        let size = buffer.size.max(WORD).next_multiple_of(WORD);
        Self { allocation: allocation(&buffer.memory), offset: buffer.offset, size }
    }

    pub fn resource(self) -> wgpu::BindingResource<'a> {
        let (buffer, size) = (&self.allocation.buffer, BufferSize::new(self.size));
        wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: self.offset, size })
    }
}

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
        let (module, label) = (self.shader_module(pass, translated)?, Some(pass.name.as_str()));
        let tables = pass.bindings.iter().filter(|binding| !binding.contents.is_empty()).map(|binding| {
            let (contents, usage) = (bytemuck::cast_slice(&binding.contents), wgpu::BufferUsages::STORAGE);
            let buffer = self.device.create_buffer_init(&BufferInitDescriptor { label, contents, usage });
            (binding.input, Allocation::new(buffer))
        });
        let readonly = pass.bindings.iter().map(|binding| binding.readonly);
        let pipeline = self.pipeline_of(
            &pass.name,
            &module,
            readonly,
            (pass.arguments.space, pass.arguments.size),
            images::binding_types(pass),
        );
        Ok(Pipeline { tables: tables.collect(), ..pipeline })
    }

    /// `module` binds a buffer for each of `readonly`, then its arguments unless they are immediate, and then `others`.
    pub(super) fn pipeline_of(
        &self,
        name: &str,
        module: &wgpu::ShaderModule,
        readonly: impl IntoIterator<Item = bool>,
        (space, argument_bytes): (ArgumentSpace, u64),
        others: impl IntoIterator<Item = BindingType>,
    ) -> Pipeline {
        let storage = |read_only| BufferBindingType::Storage { read_only };
        let (arguments, immediate_size) = match space {
            ArgumentSpace::Immediate => (None, argument_bytes as u32),
            ArgumentSpace::Uniform => (Some(BufferBindingType::Uniform), 0),
            ArgumentSpace::Storage => (Some(storage(true)), 0),
        };
        let types = readonly.into_iter().map(|readonly| (storage(readonly), false));
        let buffers = types.chain(arguments.map(|ty| (ty, true)));
        let buffers = buffers.map(|(ty, has_dynamic_offset)| BindingType::Buffer {
            ty,
            has_dynamic_offset,
            min_binding_size: None,
        });
        let entries = (0..).zip(buffers.chain(others)).map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty,
            count: None,
        });
        let (label, entries) = (Some(name), &entries.collect::<Vec<_>>());
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let whole =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&whole)),
            module,
            entry_point: Some(ENTRY_POINT),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { pipeline, tables: FxHashMap::default(), layout, bind_groups: Arc::default() }
    }

    /// `buffers` has one for each binding, then the arguments if they are bound. `key` is only room to work in.
    pub(super) fn bind_group<'a>(
        &self,
        pipeline: &Pipeline,
        buffers: impl Iterator<Item = Bound<'a>> + Clone,
        key: &mut Vec<u64>,
    ) -> BindGroup {
        key.clear();
        buffers.clone().for_each(|bound| key.extend([bound.allocation.id, bound.offset, bound.size]));
        if let Some(known) = lock(&pipeline.bind_groups).get(&key[..]) {
            return known.clone();
        }
        let key: Arc<Key> = key[..].into();
        let entries = (0..).zip(buffers).map(|(binding, bound)| {
            bound.allocation.note_binding(&pipeline.bind_groups, &key);
            wgpu::BindGroupEntry { binding, resource: bound.resource() }
        });
        let (layout, entries) = (&pipeline.layout, &entries.collect::<Vec<_>>());
        let bind_group =
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        let mut known = lock(&pipeline.bind_groups);
        if known.len() > MOST_BIND_GROUPS {
            known.clear();
        }
        known.insert(key, bind_group.clone());
        bind_group
    }
}
