//! What the library's textures call.

use super::gpu::{buffer, buffer_object, device, native, outcome, status, writable};
use super::{Host, Object, Registry, Stop, queue};
use crate::device::{GpuError, TextureFormat, TextureLayout};

fn layout(counts: [i32; 4], format: i32) -> Result<TextureLayout, GpuError> {
    TextureLayout::new(counts.map(i64::from), TextureFormat::numbered(format)?)
}

fn no_room() -> GpuError {
    GpuError::OutOfMemory("the host has no room for the texture's texels".into())
}

pub(super) fn register(registry: &mut Registry) {
    registry.add("gpu_filters_textures", |_: &Host, handle: Object| {
        device(&handle).is_ok_and(|device| device.info().profile.filters_textures && !device.is_exact())
    });
    registry.add(
        "gpu_texture_alloc",
        |host: &Host, handle: Object, width: i32, height: i32, levels: i32, layers: i32, format: i32| {
            let allocate = |layout| device(&handle)?.allocate_texels(layout);
            outcome(
                host,
                layout([width, height, levels, layers], format).and_then(allocate).map(buffer_object),
            )
        },
    );
    registry.add("gpu_texture_channels", |_: &Host, format: i32| {
        TextureFormat::numbered(format).map_or(0, |format| format.channels() as i32)
    });
    registry.add(
        "gpu_texture_level",
        |host: &Host,
         texels: Object,
         width: i32,
         height: i32,
         levels: i32,
         layers: i32,
         _channels: i32,
         format: i32,
         level: i32| {
            let part = |texels| layout([width, height, levels, layers], format)?.level(texels, level.into());
            outcome(host, native(&texels, "texture").and_then(part).map(buffer_object))
        },
    );
    registry.add("gpu_texels_write", |host: &Host, texels: Object, format: i32, bytes: Object| {
        let write = |format: TextureFormat| format.write(writable(host, &texels)?, bytes.bytes());
        status(host, TextureFormat::numbered(format).and_then(write))
    });
    registry.add("gpu_texels_read", |host: &Host, texels: Object, format: i32| {
        let read = |format: TextureFormat| {
            let texels = buffer(&texels)?;
            let bytes = queue::waiting(host, texels.device(), || format.read(texels))?;
            Object::byte_array(&bytes).ok_or_else(no_room)
        };
        outcome(host, TextureFormat::numbered(format).and_then(read))
    });
    registry.add("gpu_pack_pixels", |_: &Host, format: i32, pixels: Object| {
        let bytes =
            TextureFormat::numbered(format).map(|it| it.pack_pixels(bytemuck::cast_slice(pixels.bytes())));
        Object::byte_array(&bytes.unwrap_or_default()).ok_or_else(Stop::out_of_memory)
    });
    registry.add("gpu_unpack_pixels", |_: &Host, format: i32, bytes: Object, count: i32, sample: Object| {
        let format = TextureFormat::numbered(format).expect("the bytes were read in it");
        let fill = |pixels: &mut [u8]| format.unpack_pixels(bytes.bytes(), bytemuck::cast_slice_mut(pixels));
        Object::array(sample.layout(), count as usize, fill).ok_or_else(Stop::out_of_memory)
    });
}
