//! Keeps an image of each texture that the hardware filters, and fills it again whenever the texture's buffer has changed.
#![allow(unsafe_code)]

use super::context::{Allocation, Context};
use super::kernel::{Launch, LoadedPass};
use super::{CudaDevice, allocation};
use crate::device::{Command, Dispatch, Encoding, GpuError, ImageSource, lock};
use cudarc::driver::sys::{self, CUaddress_mode, CUarray_format, CUfilter_mode, CUmemorytype};
use dreamc_plan::{Pass, Sampler};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

const THREADS: u32 = 256;

/// Makes floats into halves, or else into bytes.
const NARROW: &str = r#"
    extern "C" __global__ void narrow_kernel(void *to, const float *from, unsigned long long halves, unsigned count) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= count) return;
        if (halves) {
            unsigned short half;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(from[i]));
            ((unsigned short *)to)[i] = half;
        } else {
            ((unsigned char *)to)[i] = (unsigned char)(255.0f * from[i] + 0.5f);
        }
    }"#;

pub(super) struct KeptImage {
    context: Arc<Context>,
    source: ImageSource,
    array: sys::CUmipmappedArray,
    /// The one that clamps, and then the one that wraps.
    objects: Vec<sys::CUtexObject>,
    copied_version: Option<u64>,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for KeptImage {}

/// To be called for each command, in order, after its own images have been refreshed.
pub(super) fn note_writes(command: &Command) {
    match command {
        Command::Dispatch(dispatch) => {
            let buffers = dispatch.kernel.contract.buffers.iter().zip(&dispatch.buffers);
            buffers
                .filter(|(usage, _)| usage.access.writes())
                .for_each(|(_, it)| allocation(&it.memory).touch());
        }
        Command::Copy { destination: memory, .. }
        | Command::Clear { memory, .. }
        | Command::Write { memory, .. } => {
            allocation(memory).touch();
        }
        Command::Repeat(sequence) => sequence.commands.iter().for_each(note_writes),
    }
}

/// Those that `pass` takes, after [`CudaDevice::refresh_images`].
pub(super) fn texture_objects(dispatch: &Dispatch, pass: &Pass) -> Vec<sys::CUtexObject> {
    let object = |(image, sampler): (_, Sampler)| {
        let (memory, source) = dispatch.source_of(image);
        let images = lock(&allocation(memory).images);
        let image = images.iter().find(|it| it.source == source).expect("it was just refreshed");
        image.objects[usize::from(sampler.wraps)]
    };
    pass.sampled_images().map(object).collect()
}

impl CudaDevice {
    /// Starts what brings the images of `dispatch` up to date. `narrower` is the kernel for that, once it is loaded.
    pub(super) fn refresh_images(
        &self,
        narrower: &mut Option<LoadedPass>,
        dispatch: &Dispatch,
    ) -> Result<(), GpuError> {
        let wanted = || {
            dispatch.kernel.plan.passes.iter().flat_map(|pass| &pass.images).map(|it| dispatch.source_of(it))
        };
        for (memory, source) in wanted() {
            let texels = allocation(memory);
            let mut images = lock(&texels.images);
            let position = images.iter().position(|it| it.source == source);
            if position.is_none() && images.len() >= ImageSource::MOST_KEPT {
                images.retain(|image| wanted().any(|(_, source)| source == image.source));
            }
            let image = match position {
                Some(position) => &mut images[position],
                None => images.push_mut(KeptImage::new(&self.context, source)?),
            };
            let version = texels.version.load(Ordering::Relaxed);
            if image.copied_version != Some(version) {
                self.fill(narrower, image, texels)?;
                image.copied_version = Some(version);
            }
        }
        Ok(())
    }

    fn fill(
        &self,
        narrower: &mut Option<LoadedPass>,
        image: &KeptImage,
        texels: &Allocation,
    ) -> Result<(), GpuError> {
        let ImageSource { offset, layout, .. } = image.source;
        let (count, encoding) = (layout.start(layout.levels), layout.format.image_encoding());
        let floats = texels.range(offset, 4 * count);
        if encoding == Encoding::Float32 {
            return image.copy_from(floats);
        }
        let kernel = match narrower {
            Some(kernel) => kernel,
            None => narrower.insert(self.load(NARROW, "narrow_kernel", 0)?),
        };
        let narrowed = self.context.allocate_dirty(count * encoding.bytes() as u64)?;
        let launch = Launch {
            kernel,
            grid: [(count as u32).div_ceil(THREADS), 1, 1],
            block: [THREADS, 1, 1],
            addresses: vec![narrowed.address, floats, (encoding == Encoding::Float16).into()],
            last: (count as u32).to_ne_bytes().into(),
        };
        // SAFETY: these are the kernel's parameters, and both memories hold `count` numbers.
        unsafe { launch.start(self.context.stream()) }?;
        image.copy_from(narrowed.address)
    }
}

impl KeptImage {
    fn new(context: &Arc<Context>, source: ImageSource) -> Result<Self, GpuError> {
        let layout = source.layout;
        let shape = sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: layout.width as usize,
            Height: layout.height as usize,
            Depth: if source.is_layered { layout.layers as usize } else { 0 },
            Format: match layout.format.image_encoding() {
                Encoding::Float32 => CUarray_format::CU_AD_FORMAT_FLOAT,
                Encoding::Float16 => CUarray_format::CU_AD_FORMAT_HALF,
                _ => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8,
            },
            NumChannels: layout.format.channels() as u32,
            Flags: if source.is_layered { sys::CUDA_ARRAY3D_LAYERED } else { 0 },
        };
        let mut array = null_mut();
        context.call(|_| {
            // SAFETY: it reads the descriptor, and writes one handle.
            unsafe { sys::cuMipmappedArrayCreate(&mut array, &shape, layout.levels) }.result()
        })?;
        let mut image =
            Self { context: context.clone(), source, array, objects: Vec::new(), copied_version: None };
        for mode in [CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP, CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP] {
            image.objects.push(image.new_object(mode)?);
        }
        Ok(image)
    }

    fn new_object(&self, mode: CUaddress_mode) -> Result<sys::CUtexObject, GpuError> {
        // SAFETY: zeros are valid in every field, and what the driver asks of those that are reserved.
        let mut resource: sys::CUDA_RESOURCE_DESC = unsafe { std::mem::zeroed() };
        resource.resType = sys::CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
        resource.res.mipmap.hMipmappedArray = self.array;
        let sampler = sys::CUDA_TEXTURE_DESC {
            addressMode: [mode; 3],
            filterMode: CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
            flags: sys::CU_TRSF_NORMALIZED_COORDINATES | sys::CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION,
            maxAnisotropy: 1,
            mipmapFilterMode: CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
            mipmapLevelBias: 0.0,
            minMipmapLevelClamp: 0.0,
            maxMipmapLevelClamp: (self.source.layout.levels - 1) as f32,
            borderColor: [0.0; 4],
            reserved: [0; 12],
        };
        let mut object = 0;
        self.context.call(|_| {
            // SAFETY: it reads the descriptors, and writes one handle. The array outlives the object.
            unsafe { sys::cuTexObjectCreate(&mut object, &resource, &sampler, null()) }.result()
        })?;
        Ok(object)
    }

    /// `numbers` lie as the texture's floats do, in the image's encoding.
    fn copy_from(&self, numbers: sys::CUdeviceptr) -> Result<(), GpuError> {
        let layout = self.source.layout;
        let size = layout.format.image_encoding().bytes() as u64;
        for level in 0..layout.levels {
            let (row_bytes, height) =
                ((size * layout.row_floats(level)) as usize, layout.size(level)[1] as usize);
            let mut array = null_mut();
            self.context.call(|_| {
                // SAFETY: it writes one handle, which belongs to the whole array.
                unsafe { sys::cuMipmappedArrayGetLevel(&mut array, self.array, level) }.result()
            })?;
            let copy = sys::CUDA_MEMCPY3D {
                srcXInBytes: 0,
                srcY: 0,
                srcZ: 0,
                srcLOD: 0,
                srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                srcHost: null(),
                srcDevice: numbers + size * layout.start(level),
                srcArray: null_mut(),
                reserved0: null_mut(),
                srcPitch: row_bytes,
                srcHeight: height,
                dstXInBytes: 0,
                dstY: 0,
                dstZ: 0,
                dstLOD: 0,
                dstMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
                dstHost: null_mut(),
                dstDevice: 0,
                dstArray: array,
                reserved1: null_mut(),
                dstPitch: 0,
                dstHeight: 0,
                WidthInBytes: row_bytes,
                Height: height,
                Depth: self.source.layers() as usize,
            };
            // SAFETY: the level lies within `numbers`, which are not freed before the stream's work.
            self.context.call(|stream| unsafe { sys::cuMemcpy3DAsync_v2(&copy, stream) }.result())?;
        }
        Ok(())
    }
}

impl Drop for KeptImage {
    fn drop(&mut self) {
        // SAFETY: this is their only owner.
        self.context.release(|| unsafe {
            self.objects.iter().try_for_each(|&object| sys::cuTexObjectDestroy(object).result())?;
            sys::cuMipmappedArrayDestroy(self.array).result()
        });
    }
}
