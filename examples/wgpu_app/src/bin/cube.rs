//! Draws a neural texture on a turning cube, and saves one turn as an animated PNG. The argument counts its frames.
//!
//! The fragment shader is the application's own. dreamc gave it one function at build time, and does not run here.

mod neural_texture {
    include!(concat!(env!("OUT_DIR"), "/neural_texture.rs"));
}

use dreamc::wgpu::{self, BufferUsages, TextureUsages};
use neural_texture::exports;
use std::collections::HashSet;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const SIDE: u32 = 256;
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let frames: u32 = std::env::args().nth(1).map_or(Ok(60), |count| count.parse())?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;

    // An application that composes shaders as naga modules would take `exports::naga_module()`.
    debug_assert!(exports::naga_module().functions.iter().any(|(_, it)| it.name.as_deref() == Some("neural_color")));
    let source = [exports::WGSL, include_str!("../../../web/cube.wgsl")].concat();
    let module = gpu.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) });
    let pipeline = gpu.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState { module: &module, entry_point: None, compilation_options: Default::default(), buffers: &[] },
        fragment: Some(wgpu::FragmentState { module: &module, entry_point: None, compilation_options: Default::default(), targets: &[Some(FORMAT.into())] }),
        primitive: wgpu::PrimitiveState { cull_mode: Some(wgpu::Face::Back), ..Default::default() },
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    });

    let buffer = |contents, usage| gpu.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
    let angle = buffer(&[0; 4], BufferUsages::UNIFORM | BufferUsages::COPY_DST);
    let weights = buffer(exports::WEIGHTS, BufferUsages::STORAGE);
    let groups = [(0, &angle), (1, &weights)].map(|(group, buffer)| {
        gpu.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(group),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() }],
        })
    });
    let target = gpu.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: SIDE, height: SIDE, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: FORMAT,
        usage: TextureUsages::RENDER_ATTACHMENT | TextureUsages::COPY_SRC,
        view_formats: &[],
        texture_binding_view_dimension: None,
    });
    let pixels = buffer(&[0; (4 * SIDE * SIDE) as usize], BufferUsages::MAP_READ | BufferUsages::COPY_DST);

    let mut file = png::Encoder::new(std::fs::File::create("cube.png")?, SIDE, SIDE);
    file.set_color(png::ColorType::Rgba);
    file.set_animated(frames, 0)?;
    let (mut file, mut colours) = (file.write_header()?, HashSet::<[u8; 4]>::new());
    for frame in 0..frames {
        let turned = std::f32::consts::TAU * frame as f32 / frames as f32;
        queue.write_buffer(&angle, 0, &turned.to_le_bytes());
        let mut encoder = gpu.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &target.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            ..Default::default()
        });
        pass.set_pipeline(&pipeline);
        (0..).zip(&groups).for_each(|(number, group)| pass.set_bind_group(number, group, &[]));
        pass.draw(0..6, 0..6);
        drop(pass);
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * SIDE), ..Default::default() };
        let copy = wgpu::TexelCopyBufferInfo { buffer: &pixels, layout };
        encoder.copy_texture_to_buffer(target.as_image_copy(), copy, target.size());
        encoder.map_buffer_on_submit(&pixels, wgpu::MapMode::Read, .., drop);
        queue.submit([encoder.finish()]);
        gpu.poll(wgpu::PollType::wait_indefinitely())?;

        let drawn = pixels.get_mapped_range(..)?.to_vec();
        pixels.unmap();
        colours.extend(drawn.as_chunks().0);
        file.write_image_data(&drawn)?;
    }
    file.finish()?;
    println!("wrote cube.png: {frames} frames, in which the cube has {} colours", colours.len());
    Ok(())
}
