//! How a texture's texels lie in its buffer, and what its format makes of them.

use super::{Buffer, Device, Dispatch, GpuError};
use dreamc_ir::{Scalar, Shape};
use dreamc_plan::Contract;
use half::f16;
use std::ops::Range;

const LONGEST_SIDE: i64 = 16384;
const MOST_LAYERS: i64 = 2048;

/// The numbers are those of `GpuTextureFormat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TextureFormat(u8);

/// How a format keeps one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Unorm8,
    /// The same along sRGB's curve, but for alpha.
    Srgb8,
    Float16,
    Float32,
}

/// Each format's channels, their encoding, and whether blue comes before red.
const FORMATS: [(usize, Encoding, bool); 12] = [
    (1, Encoding::Unorm8, false),
    (2, Encoding::Unorm8, false),
    (4, Encoding::Unorm8, false),
    (4, Encoding::Srgb8, false),
    (4, Encoding::Unorm8, true),
    (4, Encoding::Srgb8, true),
    (1, Encoding::Float16, false),
    (2, Encoding::Float16, false),
    (4, Encoding::Float16, false),
    (1, Encoding::Float32, false),
    (2, Encoding::Float32, false),
    (4, Encoding::Float32, false),
];

fn invalid(reason: String) -> GpuError {
    GpuError::InvalidResource(reason)
}

impl Encoding {
    pub fn bytes(self) -> usize {
        match self {
            Self::Unorm8 | Self::Srgb8 => 1,
            Self::Float16 => 2,
            Self::Float32 => 4,
        }
    }

    /// `stored` is a channel as the format has it: before sRGB's curve, and from 0 to 1 for a byte.
    fn pack(self, stored: f32, bytes: &mut [u8]) {
        match self {
            Self::Unorm8 | Self::Srgb8 => bytes[0] = (255.0 * stored).round() as u8,
            Self::Float16 => bytes.copy_from_slice(&f16::from_f32(stored).to_le_bytes()),
            Self::Float32 => bytes.copy_from_slice(&stored.to_le_bytes()),
        }
    }

    fn unpack(self, bytes: &[u8]) -> f32 {
        match self {
            Self::Unorm8 | Self::Srgb8 => f32::from(bytes[0]) / 255.0,
            Self::Float16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::Float32 => bytemuck::pod_read_unaligned(bytes),
        }
    }
}

impl TextureFormat {
    pub fn numbered(number: i32) -> Result<Self, GpuError> {
        let known = u8::try_from(number).ok().filter(|&it| usize::from(it) < FORMATS.len());
        known.map(Self).ok_or_else(|| invalid(format!("no texture format has the number {number}")))
    }

    pub fn number(self) -> i32 {
        self.0.into()
    }

    pub fn channels(self) -> usize {
        FORMATS[usize::from(self.0)].0
    }

    pub fn encoding(self) -> Encoding {
        FORMATS[usize::from(self.0)].1
    }

    /// How an image keeps each channel. sRGB's values are already linear here, and a byte would lose the dark ones.
    pub(crate) fn image_encoding(self) -> Encoding {
        if self.encoding() == Encoding::Srgb8 { Encoding::Float16 } else { self.encoding() }
    }

    /// The bytes of the number at this position among texels, in the format's own order.
    fn bytes_of(self, number: usize) -> Range<usize> {
        let is_swapped = FORMATS[usize::from(self.0)].2 && number.is_multiple_of(2);
        let (position, size) = (if is_swapped { number ^ 2 } else { number }, self.encoding().bytes());
        position * size..(position + 1) * size
    }

    fn is_curved(self, number: usize) -> bool {
        self.encoding() == Encoding::Srgb8 && number % 4 != 3
    }

    /// Replaces `texels`, a level of a texture, by `bytes` in this format.
    pub fn write(self, texels: &Buffer, bytes: &[u8]) -> Result<(), GpuError> {
        let (encoding, wanted) = (self.encoding(), texels.len() * self.encoding().bytes());
        if bytes.len() != wanted {
            return Err(invalid(format!(
                "this level of the texture takes {wanted} bytes, not {}",
                bytes.len()
            )));
        }
        let linear: [f32; 256] = std::array::from_fn(|byte| from_srgb(byte as f64 / 255.0) as f32);
        texels.write_with(0, texels.len(), |part, piece| {
            for (number, float) in part.zip(piece.as_chunks_mut().0) {
                let channel = &bytes[self.bytes_of(number)];
                let value = if self.is_curved(number) {
                    linear[usize::from(channel[0])]
                } else {
                    encoding.unpack(channel)
                };
                *float = value.to_le_bytes();
            }
        })
    }

    /// The bytes that `texels` have in this format.
    pub fn read(self, texels: &Buffer) -> Result<Vec<u8>, GpuError> {
        let mut bytes = vec![0; texels.len() * self.encoding().bytes()];
        texels.read_with(0, texels.len(), |part, piece| {
            for (number, &float) in part.zip(piece.as_chunks().0) {
                let value = f32::from_le_bytes(float);
                let stored = if self.is_curved(number) { to_srgb(value.into()) as f32 } else { value };
                self.encoding().pack(stored, &mut bytes[self.bytes_of(number)]);
            }
        })?;
        Ok(bytes)
    }

    /// The bytes that store a picture's pixels, without the channels that this format lacks.
    pub(crate) fn pack_pixels(self, pixels: &[[f32; 4]]) -> Vec<u8> {
        let mut bytes = vec![0; pixels.len() * self.channels() * self.encoding().bytes()];
        let channels = pixels.iter().flat_map(|pixel| &pixel[..self.channels()]).enumerate();
        channels
            .for_each(|(number, &stored)| self.encoding().pack(stored, &mut bytes[self.bytes_of(number)]));
        bytes
    }

    /// The other way. One channel gives an opaque grey.
    pub(crate) fn unpack_pixels(self, bytes: &[u8], pixels: &mut [[f32; 4]]) {
        for (texel, pixel) in pixels.iter_mut().enumerate() {
            let channel =
                |k: usize| self.encoding().unpack(&bytes[self.bytes_of(texel * self.channels() + k)]);
            *pixel = match self.channels() {
                1 => [channel(0), channel(0), channel(0), 1.0],
                2 => [channel(0), channel(1), 0.0, 1.0],
                _ => std::array::from_fn(channel),
            };
        }
    }
}

fn from_srgb(stored: f64) -> f64 {
    if stored <= 0.04045 { stored / 12.92 } else { ((stored + 0.055) / 1.055).powf(2.4) }
}

fn to_srgb(linear: f64) -> f64 {
    if linear <= 0.0031308 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

/// The buffer has a float for each channel, as a shader reads it. It holds level after level, within a level layer
/// after layer, and then rows from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TextureLayout {
    pub width: u32,
    pub height: u32,
    pub levels: u32,
    pub layers: u32,
    pub format: TextureFormat,
}

impl TextureLayout {
    pub fn new([width, height, levels, layers]: [i64; 4], format: TextureFormat) -> Result<Self, GpuError> {
        if [width, height].iter().any(|side| !(1..=LONGEST_SIDE).contains(side)) {
            let reason =
                format!("a texture cannot be {width} x {height}: each side runs from 1 to {LONGEST_SIDE}");
            return Err(invalid(reason));
        }
        let most = i64::from(width.max(height).ilog2()) + 1;
        if !(1..=most).contains(&levels) {
            let reason =
                format!("a texture of {width} x {height} has from 1 to {most} mip levels, not {levels}");
            return Err(invalid(reason));
        }
        if !(1..=MOST_LAYERS).contains(&layers) {
            return Err(invalid(format!("a texture has from 1 to {MOST_LAYERS} layers, not {layers}")));
        }
        let [width, height, levels, layers] = [width, height, levels, layers].map(|count| count as u32);
        Ok(Self { width, height, levels, layers, format })
    }

    /// That of the texture whose buffer is this parameter of a shader's function.
    pub(super) fn passed(contract: &Contract, values: &[u8], parameter: usize) -> Result<Self, GpuError> {
        let [width, height, levels, layers, channels, format] = std::array::from_fn(|field| {
            let offset = contract.layout.fields[parameter + 1 + field].offset as usize;
            bytemuck::pod_read_unaligned::<i32>(&values[offset..][..4])
        });
        let format = TextureFormat::numbered(format)?;
        if channels != format.channels() as i32 {
            let name = &contract.names[parameter];
            return Err(invalid(format!(
                "`{name}` has {channels} channels, and a texture that is dispatched has 1, 2 or 4"
            )));
        }
        Self::new([width, height, levels, layers].map(i64::from), format)
    }

    /// The plain data of a `GpuTexture`.
    pub fn fields(self) -> [i32; 6] {
        let Self { width, height, levels, layers, format } = self;
        [width, height, levels, layers, format.channels() as u32, format.0.into()].map(|field| field as i32)
    }

    pub fn size(self, level: u32) -> [u32; 2] {
        [self.width, self.height].map(|side| (side >> level).max(1))
    }

    /// The floats in one row of a level.
    pub fn row_floats(self, level: u32) -> u64 {
        u64::from(self.size(level)[0]) * self.format.channels() as u64
    }

    /// The floats before a level.
    pub fn start(self, level: u32) -> u64 {
        let floats = |level| self.row_floats(level) * u64::from(self.size(level)[1] * self.layers);
        (0..level).map(floats).sum()
    }

    /// The part of a texture's buffer that holds a level.
    pub fn level(self, texels: &Buffer, level: i64) -> Result<Buffer, GpuError> {
        let Some(level) = u32::try_from(level).ok().filter(|&level| level < self.levels) else {
            let last = self.levels - 1;
            return Err(invalid(format!("the texture has the mip levels from 0 to {last}, and not {level}")));
        };
        texels.slice(self.start(level) as i64, (self.start(level + 1) - self.start(level)) as i64)
    }
}

impl Device {
    /// The buffer of a zeroed texture.
    pub fn allocate_texels(&self, layout: TextureLayout) -> Result<Buffer, GpuError> {
        self.allocate(
            &Shape::Scalar(Scalar::F32),
            layout.start(layout.levels).try_into().unwrap_or(usize::MAX),
        )
    }
}

/// What an image is a copy of, within one memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ImageSource {
    /// In bytes.
    pub offset: u64,
    pub layout: TextureLayout,
    /// Or else the image has the first layer alone.
    pub is_layered: bool,
}

impl ImageSource {
    /// Past this many for one memory, its images are forgotten.
    pub const MOST_KEPT: usize = 4;

    pub fn layers(self) -> u32 {
        if self.is_layered { self.layout.layers } else { 1 }
    }
}

impl Dispatch {
    /// The texels of one of a pass's images.
    pub(crate) fn source_of(&self, image: &dreamc_plan::Image) -> (&super::Memory, ImageSource) {
        let buffer = self.buffer(image.parameter).expect("the parameter is a buffer");
        let layout = TextureLayout::passed(&self.kernel.contract, &self.values, image.parameter);
        let layout = layout.expect("it was checked when the dispatch was made");
        (&buffer.memory, ImageSource { offset: buffer.offset, layout, is_layered: image.is_layered })
    }

    pub(crate) fn has_images(&self) -> bool {
        self.kernel.plan.passes.iter().any(|pass| !pass.images.is_empty())
    }
}
