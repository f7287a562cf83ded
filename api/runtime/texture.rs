//! Textures and samplers.

use super::buffer::signed;
use super::{Buffer, Call, Device, GpuError, Tape};
use crate::{Element, Vector};
use dreamc_runtime::device::{self as inner, Encoding, TextureLayout};

/// A `GpuTextureFormat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TextureFormat {
    R8Unorm,
    Rg8Unorm,
    Rgba8Unorm,
    Rgba8UnormSrgb,
    Bgra8Unorm,
    Bgra8UnormSrgb,
    R16Float,
    Rg16Float,
    Rgba16Float,
    R32Float,
    Rg32Float,
    Rgba32Float,
}

/// What [`Device::texture`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextureDesc {
    /// Its width, height, levels and layers.
    counts: [usize; 4],
    format: TextureFormat,
}

impl TextureDesc {
    /// With one level and one layer.
    pub fn new(width: usize, height: usize, format: TextureFormat) -> Self {
        Self { counts: [width, height, 1, 1], format }
    }

    /// Each level is half as wide and as high as the one before, rounded down.
    #[must_use]
    pub fn mip_levels(mut self, count: usize) -> Self {
        self.counts[2] = count;
        self
    }

    /// Layers are pictures of one size.
    #[must_use]
    pub fn layers(mut self, count: usize) -> Self {
        self.counts[3] = count;
        self
    }
}

/// A `GpuTexture`. Clones share their memory.
#[derive(Clone, Debug)]
pub struct Texture {
    texels: Buffer<f32>,
    layout: TextureLayout,
}

/// A `GpuStorageTexture<T>`. Clones share their memory.
#[derive(Clone, Debug)]
pub struct StorageTexture<T> {
    texels: Buffer<T>,
    size: Vector<i32, 2>,
}

/// What a [`StorageTexture`] may hold.
pub trait Texel: Element + sealed::Sealed {}

mod sealed {
    use crate::Vector;

    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for u32 {}
    impl Sealed for Vector<f32, 2> {}
    impl Sealed for Vector<f32, 4> {}
}

impl<T: Element + sealed::Sealed> Texel for T {}

/// A `GpuAddressMode`: what lies past a texture's edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum AddressMode {
    ClampToEdge,
    Repeat,
    MirrorRepeat,
}

crate::element! {
    /// A `GpuSampler`. It is plain data, which belongs to no device.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Sampler {
        filter: i32,
        address: i32,
    }
}

impl Sampler {
    /// Takes the nearest texel of the nearest level.
    pub fn nearest(address: AddressMode) -> Self {
        Self { filter: 0, address: address as i32 }
    }

    /// Blends between texels, and between levels.
    pub fn linear(address: AddressMode) -> Self {
        Self { filter: 1, address: address as i32 }
    }
}

crate::element! {
    struct GpuTextureLayout { width: i32, height: i32, levels: i32, layers: i32, channels: i32, format: i32 }
}

fn layout_of(desc: &TextureDesc) -> Result<TextureLayout, GpuError> {
    let format = inner::TextureFormat::numbered(desc.format as i32);
    format.and_then(|format| TextureLayout::new(desc.counts.map(signed), format)).map_err(GpuError::new)
}

impl Device {
    /// A texture of zeros.
    pub fn texture(&self, desc: &TextureDesc) -> Result<Texture, GpuError> {
        let layout = layout_of(desc)?;
        Ok(Texture { texels: Buffer::wrap(self.inner.allocate_texels(layout))?, layout })
    }

    /// A storage texture of zeros.
    pub fn storage_texture<T: Texel>(
        &self,
        width: usize,
        height: usize,
    ) -> Result<StorageTexture<T>, GpuError> {
        layout_of(&TextureDesc::new(width, height, TextureFormat::R32Float))?;
        Ok(StorageTexture {
            texels: self.buffer_zeroed(width * height)?,
            size: Vector([width as i32, height as i32]),
        })
    }
}

impl Texture {
    /// That of its first level.
    pub fn width(&self) -> usize {
        self.layout.width as usize
    }

    /// That of its first level.
    pub fn height(&self) -> usize {
        self.layout.height as usize
    }

    /// Replaces a level by bytes in the texture's format: layer after layer, in packed rows from the top.
    pub fn write(&self, level: usize, bytes: &[u8]) -> Result<(), GpuError> {
        self.level(level).and_then(|texels| self.layout.format.write(&texels, bytes)).map_err(GpuError::new)
    }

    /// A level as [`Self::write`] takes it, once all submitted work has finished.
    pub fn read(&self, level: usize) -> Result<Vec<u8>, GpuError> {
        self.level(level).and_then(|texels| self.layout.format.read(&texels)).map_err(GpuError::new)
    }

    fn level(&self, level: usize) -> Result<inner::Buffer, inner::GpuError> {
        self.layout.level(&self.texels.inner, signed(level))
    }

    /// Its own memory, with a float for each channel, level after level. Its format must be one of 32-bit floats.
    pub fn texels(&self) -> Result<Buffer<f32>, GpuError> {
        match self.layout.format.encoding() {
            Encoding::Float32 => Ok(self.texels.clone()),
            _ => Err(GpuError::invalid("only a texture of 32-bit floats lends out its texels".to_owned())),
        }
    }
}

impl<T> StorageTexture<T> {
    /// In texels.
    pub fn width(&self) -> usize {
        self.size.0[0] as usize
    }

    /// In texels.
    pub fn height(&self) -> usize {
        self.size.0[1] as usize
    }

    /// Its own memory, in rows from the top, to read, write or watch.
    pub fn texels(&self) -> &Buffer<T> {
        &self.texels
    }
}

impl Call {
    /// For a `GpuTexture`.
    pub fn texture(self, texture: &Texture) -> Self {
        let [width, height, levels, layers, channels, format] = texture.layout.fields();
        let layout = GpuTextureLayout { width, height, levels, layers, channels, format };
        self.of_kind(Some(dreamc_ir::TextureKind::Sampled)).memory(&texture.texels.inner, None).value(&layout)
    }

    /// For a `GpuStorageTexture<T>`.
    pub fn storage_texture<T>(self, texture: &StorageTexture<T>) -> Self {
        self.of_kind(Some(dreamc_ir::TextureKind::Storage))
            .memory(&texture.texels.inner, None)
            .value(&texture.size)
    }
}

impl Tape {
    /// [`Self::watch`] for a texture of any format. The gradients lie as [`Texture::texels`] do.
    pub fn watch_texture(&self, texture: &Texture) -> Result<Buffer<f32>, GpuError> {
        self.watch(&texture.texels)
    }
}
