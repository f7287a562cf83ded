//! Keeps an image of each texture that the hardware reads, and fills it again whenever the texture's buffer has changed.

use super::pipeline::{self, Bound};
use super::transfer::{Allocation, WORD};
use super::{State, WgpuDevice, allocation};
use crate::device::{Dispatch, Encoding, ImageSource, TextureFormat, lock};
use dreamc_plan::{Image, Pass, Sampler};
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindingResource, BindingType, TextureUsages, TextureViewDimension};

/// As in the shader.
const WORKGROUP: [u32; 2] = [16, 8];
/// The rows that one dispatch copies take at most this much, which any device can bind.
const PIECE_BYTES: u64 = 32 << 20;
const MOST_ROWS: u64 = 1 << 18;

/// What all images of a device share.
#[derive(Default)]
pub(super) struct Imager {
    pipelines: Mutex<FxHashMap<wgpu::TextureFormat, wgpu::ComputePipeline>>,
    samplers: Mutex<FxHashMap<Sampler, wgpu::Sampler>>,
}

struct KeptImage {
    source: ImageSource,
    view: wgpu::TextureView,
    pipeline: wgpu::ComputePipeline,
    /// What fills it: each dispatch with its workgroups.
    pieces: Vec<(wgpu::BindGroup, [u32; 2])>,
    copied_version: Option<u64>,
}

/// One that a shader may write on every device, with its name in WGSL.
fn image_format(format: TextureFormat) -> (wgpu::TextureFormat, &'static str) {
    use wgpu::TextureFormat::*;
    match (format.image_encoding(), format.channels()) {
        (Encoding::Float32, 1) => (R32Float, "r32float"),
        (Encoding::Float32, 2) => (Rg32Float, "rg32float"),
        (Encoding::Float32, _) => (Rgba32Float, "rgba32float"),
        (Encoding::Float16, _) => (Rgba16Float, "rgba16float"),
        _ => (Rgba8Unorm, "rgba8unorm"),
    }
}

fn dimension(is_layered: bool) -> TextureViewDimension {
    if is_layered { TextureViewDimension::D2Array } else { TextureViewDimension::D2 }
}

/// Those of a pass's images, and then of its samplers.
pub(super) fn binding_types(pass: &Pass) -> impl Iterator<Item = BindingType> {
    let images = pass.images.iter().map(|image| BindingType::Texture {
        sample_type: wgpu::TextureSampleType::Float { filterable: !image.samplers.is_empty() },
        view_dimension: dimension(image.is_layered),
        multisampled: false,
    });
    images.chain(pass.numbered_samplers().map(|_| BindingType::Sampler(wgpu::SamplerBindingType::Filtering)))
}

impl WgpuDevice {
    /// The bind group of a pass with images, after recording what brings those up to date. It is not kept, since it
    /// would keep them alive.
    pub(super) fn bind_with_images<'a>(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        (dispatch, pass): (&Dispatch, &Pass),
        layout: &wgpu::BindGroupLayout,
        buffers: impl Iterator<Item = Bound<'a>>,
    ) -> wgpu::BindGroup {
        let views =
            Vec::from_iter(pass.images.iter().map(|image| self.image(state, recording, dispatch, image)));
        let samplers = Vec::from_iter(pass.numbered_samplers().map(|(_, sampler)| self.sampler(sampler)));
        let mut resources: Vec<BindingResource> = buffers.map(Bound::resource).collect();
        resources.extend(views.iter().map(BindingResource::TextureView));
        resources.extend(samplers.iter().map(BindingResource::Sampler));
        self.bind(layout, resources)
    }

    fn bind(&self, layout: &wgpu::BindGroupLayout, resources: Vec<BindingResource>) -> wgpu::BindGroup {
        let entries =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let entries = &entries.collect::<Vec<_>>();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
    }

    fn sampler(&self, sampler: Sampler) -> wgpu::Sampler {
        let mode = if sampler.wraps { wgpu::AddressMode::Repeat } else { wgpu::AddressMode::ClampToEdge };
        let descriptor = wgpu::SamplerDescriptor {
            address_mode_u: mode,
            address_mode_v: mode,
            mag_filter: wgpu::FilterMode::Linear,
            min_filter: wgpu::FilterMode::Linear,
            mipmap_filter: wgpu::MipmapFilterMode::Linear,
            ..Default::default()
        };
        lock(&self.imager.samplers)
            .entry(sampler)
            .or_insert_with(|| self.device.create_sampler(&descriptor))
            .clone()
    }

    fn image(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        dispatch: &Dispatch,
        image: &Image,
    ) -> wgpu::TextureView {
        let (memory, source) = dispatch.source_of(image);
        let texels = allocation(memory);
        let mut kept = lock(&texels.images);
        // A recording that was refused has brought nothing up to date, and an image may have been its cause.
        if std::mem::replace(&mut kept.refusals, state.refusals) != state.refusals {
            kept.images.clear();
        }
        let images = &mut kept.images;
        let image = match images.iter().position(|it| it.source == source) {
            Some(position) => &mut images[position],
            None => {
                images.drain(..images.len().saturating_sub(ImageSource::MOST_KEPT - 1));
                images.push_mut(self.new_image(texels, source))
            }
        };
        let version = texels.version.load(Ordering::Relaxed);
        if image.copied_version.replace(version) != Some(version) || texels.is_shared.load(Ordering::Relaxed)
        {
            recording.set_pipeline(&image.pipeline);
            for (bind_group, [x, y]) in &image.pieces {
                recording.set_bind_group(0, bind_group, &[]);
                recording.dispatch_workgroups(*x, *y, 1);
            }
        }
        image.view.clone()
    }

    fn new_image(&self, texels: &Allocation, source: ImageSource) -> KeptImage {
        let (layout, (format, name)) = (source.layout, image_format(source.layout.format));
        let texture = self.device.create_texture(&wgpu::TextureDescriptor {
            label: Some("the image of a texture"),
            size: wgpu::Extent3d {
                width: layout.width,
                height: layout.height,
                depth_or_array_layers: source.layers(),
            },
            mip_level_count: layout.levels,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: TextureUsages::TEXTURE_BINDING | TextureUsages::STORAGE_BINDING,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        let compile = || {
            let source = wgpu::ShaderSource::Wgsl(include_str!("images.wgsl").replace("FORMAT", name).into());
            pipeline::built_in(&self.device, wgpu::ShaderModuleDescriptor { label: None, source })
        };
        let pipeline = lock(&self.imager.pipelines).entry(format).or_insert_with(compile).clone();
        let pieces =
            (0..layout.levels).flat_map(|level| self.pieces(&pipeline, (texels, source), &texture, level));
        let pieces = pieces.collect();
        let whole = wgpu::TextureViewDescriptor {
            dimension: Some(dimension(source.is_layered)),
            ..Default::default()
        };
        KeptImage { source, view: texture.create_view(&whole), pipeline, pieces, copied_version: None }
    }

    /// The dispatches that fill one level.
    fn pieces(
        &self,
        pipeline: &wgpu::ComputePipeline,
        (allocation, source): (&Allocation, ImageSource),
        texture: &wgpu::Texture,
        level: u32,
    ) -> Vec<(wgpu::BindGroup, [u32; 2])> {
        let view = texture.create_view(&wgpu::TextureViewDescriptor {
            dimension: Some(TextureViewDimension::D2Array),
            base_mip_level: level,
            mip_level_count: Some(1),
            ..Default::default()
        });
        let ([width, height], row_bytes) =
            (source.layout.size(level), WORD * source.layout.row_floats(level));
        let (rows, step) = (height * source.layers(), (PIECE_BYTES / row_bytes).min(MOST_ROWS) as u32);
        let piece = |first: u32| {
            let start = source.offset + WORD * source.layout.start(level) + u64::from(first) * row_bytes;
            let (count, lead) =
                (step.min(rows - first), start % u64::from(self.limits.min_storage_buffer_offset_alignment));
            let texels =
                Bound { allocation, offset: start - lead, size: lead + u64::from(count) * row_bytes };
            let block = [
                (lead / WORD) as u32,
                source.layout.format.channels() as u32,
                width,
                height,
                first,
                count,
                0,
                0,
            ];
            let (contents, usage) = (bytemuck::bytes_of(&block), wgpu::BufferUsages::UNIFORM);
            let block =
                self.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
            let resources =
                vec![texels.resource(), block.as_entire_binding(), BindingResource::TextureView(&view)];
            let groups = [width.div_ceil(WORKGROUP[0]), count.div_ceil(WORKGROUP[1])];
            (self.bind(&pipeline.get_bind_group_layout(0), resources), groups)
        };
        (0..rows).step_by(step as usize).map(piece).collect()
    }
}

/// The images of one allocation.
#[derive(Default)]
pub(super) struct KeptImages {
    images: Vec<KeptImage>,
    /// Those of the device when it was last asked for one.
    refusals: u64,
}
