//! A host that knows nothing of dreamc: plain wgpu.

use crate::support::gpu_devices;
use dreamc::wgpu::util::{BufferInitDescriptor, DeviceExt};
use dreamc::wgpu::{self, BufferUsages, TextureUsages};
use std::sync::LazyLock;

pub enum Code<'a> {
    Wgsl(&'a str),
    SpirV(&'a [u8]),
}

pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

static GPU: LazyLock<Option<Gpu>> = LazyLock::new(|| {
    gpu_devices().first()?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let required_features = wgpu::Features::PASSTHROUGH_SHADERS;
    let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    Some(Gpu { device, queue })
});

impl Gpu {
    pub fn open() -> Option<&'static Self> {
        GPU.as_ref()
    }

    fn module(&self, code: Code) -> wgpu::ShaderModule {
        match code {
            Code::Wgsl(text) => self.device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(text.into()),
            }),
            Code::SpirV(bytes) => {
                let entry_point =
                    wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (1, 1, 1) };
                let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                    entry_points: vec![entry_point].into(),
                    spirv: Some(wgpu::util::make_spirv_raw(bytes)),
                    ..Default::default()
                };
                // SAFETY: a compiler has just accepted it, and its bindings are those of the test's layout.
                #[allow(unsafe_code)]
                unsafe {
                    self.device.create_shader_module_passthrough(descriptor)
                }
            }
        }
    }

    fn buffer(&self, contents: &[u8], usage: BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
    }

    fn group(
        &self,
        stages: wgpu::ShaderStages,
        bound: Vec<(u32, wgpu::BindingType, wgpu::BindingResource)>,
    ) -> (wgpu::BindGroupLayout, wgpu::BindGroup) {
        let (types, entries): (Vec<_>, Vec<_>) = bound
            .into_iter()
            .map(|(binding, ty, resource)| {
                (
                    wgpu::BindGroupLayoutEntry { binding, visibility: stages, ty, count: None },
                    wgpu::BindGroupEntry { binding, resource },
                )
            })
            .unzip();
        let layout = self
            .device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &types });
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });
        (layout, group)
    }

    fn layout(&self, groups: &[(wgpu::BindGroupLayout, wgpu::BindGroup); 2]) -> wgpu::PipelineLayout {
        let bind_group_layouts = &[Some(&groups[0].0), Some(&groups[1].0)];
        self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts,
            immediate_size: 0,
        })
    }

    /// The floats that `copy` puts into a new buffer.
    fn finish(
        &self,
        mut encoder: wgpu::CommandEncoder,
        count: usize,
        copy: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
    ) -> Vec<f64> {
        let read = self.buffer(&vec![0; 4 * count], BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        copy(&mut encoder, &read);
        encoder.map_buffer_on_submit(&read, wgpu::MapMode::Read, .., Result::unwrap);
        self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        let bytes = read.get_mapped_range(..).unwrap();
        bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect()
    }

    /// See [`super::callers::Caller::each`].
    pub fn compute(&self, code: Code, buffers: &[(u32, Vec<u8>)], count: usize) -> Vec<f64> {
        let results = self.buffer(&vec![0; 4 * count], BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let descriptor = wgpu::TextureDescriptor {
            mip_level_count: 2,
            ..square(2, wgpu::TextureFormat::R8Unorm, TextureUsages::TEXTURE_BINDING)
        };
        let picture = self.device.create_texture_with_data(
            &self.queue,
            &descriptor,
            Default::default(),
            &[0, 255, 51, 153, 255],
        );
        let (view, sample_type) =
            (picture.create_view(&Default::default()), wgpu::TextureSampleType::Float { filterable: false });
        let texture = wgpu::BindingType::Texture {
            sample_type,
            view_dimension: wgpu::TextureViewDimension::D2,
            multisampled: false,
        };
        let own = vec![
            (0, storage(false), results.as_entire_binding()),
            (1, texture, wgpu::BindingResource::TextureView(&view)),
        ];
        // wgpu closes the gaps between bindings, which SPIR-V that is passed through would not follow.
        let gaps = (0..buffers.first().map_or(0, |(first, _)| *first)).map(|at| (at, vec![0; 4]));
        let buffers: Vec<_> = gaps
            .chain(buffers.to_vec())
            .map(|(at, bytes)| (at, self.buffer(&bytes, BufferUsages::STORAGE)))
            .collect();
        let exported =
            buffers.iter().map(|(at, buffer)| (*at, storage(true), buffer.as_entire_binding())).collect();
        let groups = [own, exported].map(|bound| self.group(wgpu::ShaderStages::COMPUTE, bound));
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.layout(&groups)),
            module: &self.module(code),
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        (0..).zip(&groups).for_each(|(number, (_, group))| pass.set_bind_group(number, group, &[]));
        pass.dispatch_workgroups(count as u32, 1, 1);
        drop(pass);
        self.finish(encoder, count, |encoder, read| encoder.copy_buffer_to_buffer(&results, 0, read, 0, None))
    }

    /// Draws as `examples/web/cube.wgsl` asks, and gives four floats for each pixel.
    pub fn draw_cube(&self, source: &str, weights: &[u8], angle: f32, side: u32) -> Vec<f64> {
        let (angle, weights) = (
            self.buffer(&angle.to_le_bytes(), BufferUsages::UNIFORM),
            self.buffer(weights, BufferUsages::STORAGE),
        );
        let bound = [(buffer_of(wgpu::BufferBindingType::Uniform), &angle), (storage(true), &weights)];
        let groups = bound.map(|(ty, buffer)| {
            self.group(wgpu::ShaderStages::VERTEX_FRAGMENT, vec![(0, ty, buffer.as_entire_binding())])
        });
        let (module, format) = (&self.module(Code::Wgsl(source)), wgpu::TextureFormat::Rgba32Float);
        let pipeline = self.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: Some(&self.layout(&groups)),
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(format.into())],
            }),
            primitive: wgpu::PrimitiveState { cull_mode: Some(wgpu::Face::Back), ..Default::default() },
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let target = self.device.create_texture(&square(
            side,
            format,
            TextureUsages::RENDER_ATTACHMENT | TextureUsages::COPY_SRC,
        ));
        let (view, mut encoder) = (
            &target.create_view(&Default::default()),
            self.device.create_command_encoder(&Default::default()),
        );
        let attachment = wgpu::RenderPassColorAttachment {
            view,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        };
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(attachment)],
            ..Default::default()
        });
        pass.set_pipeline(&pipeline);
        (0..).zip(&groups).for_each(|(number, (_, group))| pass.set_bind_group(number, group, &[]));
        pass.draw(0..6, 0..6);
        drop(pass);
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(16 * side), ..Default::default() };
        self.finish(encoder, (4 * side * side) as usize, |encoder, buffer| {
            encoder.copy_texture_to_buffer(
                target.as_image_copy(),
                wgpu::TexelCopyBufferInfo { buffer, layout },
                target.size(),
            )
        })
    }
}

fn buffer_of(ty: wgpu::BufferBindingType) -> wgpu::BindingType {
    wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None }
}

fn storage(read_only: bool) -> wgpu::BindingType {
    buffer_of(wgpu::BufferBindingType::Storage { read_only })
}

fn square(side: u32, format: wgpu::TextureFormat, usage: TextureUsages) -> wgpu::TextureDescriptor<'static> {
    wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: side, height: side, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage,
        view_formats: &[],
        texture_binding_view_dimension: None,
    }
}
