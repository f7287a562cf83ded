//! What the formats of pictures share.

use crate::Result;

/// Red, green, blue and alpha. The colours are not multiplied by alpha.
pub type Pixel = [f32; 4];

/// 16384 squared.
const MOST_PIXELS: u64 = 1 << 28;

/// A decoded picture, which keeps its samples as the decoder gave them.
pub struct Picture {
    pub width: usize,
    pub height: usize,
    /// From x and y.
    pub(crate) pixel_at: Box<dyn Fn(usize, usize) -> Pixel>,
}

impl Picture {
    /// Row by row, from the top.
    pub fn pixels(&self) -> impl Iterator<Item = Pixel> {
        (0..self.height).flat_map(move |y| (0..self.width).map(move |x| (self.pixel_at)(x, y)))
    }
}

/// Refuses a header's size before anything is allocated for it. No file gives more than `most_per_byte` pixels
/// for each of its bytes.
pub(crate) fn screen_size(width: usize, height: usize, file_bytes: usize, most_per_byte: f64) -> Result<()> {
    let pixels = (width as u64).saturating_mul(height as u64);
    let claim = format!("its header claims {width} x {height} pixels");
    if pixels > MOST_PIXELS {
        return Err(format!("{claim}, and the limit is {MOST_PIXELS}"));
    }
    if pixels as f64 > file_bytes as f64 * most_per_byte {
        return Err(format!("{claim}, which its {file_bytes} bytes cannot hold"));
    }
    Ok(())
}

/// A picture to be written.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) pixels: &'a [Pixel],
}

impl<'a> Image<'a> {
    pub fn new(width: i32, height: i32, pixels: &'a [Pixel]) -> Result<Self> {
        if width < 1 || height < 1 || width as u64 * height as u64 != pixels.len() as u64 {
            return Err(format!("a picture of {width} x {height} cannot have {} pixels", pixels.len()));
        }
        Ok(Self { width: width as usize, height: height as usize, pixels })
    }

    /// Names a pixel in a message.
    pub(crate) fn place(&self, position: usize) -> String {
        format!("the pixel at ({}, {})", position % self.width, position / self.width)
    }

    pub(crate) fn refuse_nan(&self) -> Result<()> {
        let found = self.pixels.iter().position(|pixel| pixel.iter().any(|value| value.is_nan()));
        found.map_or(Ok(()), |position| Err(format!("{} is NaN", self.place(position))))
    }
}

/// The nearest of 256 levels. The cast saturates.
pub(crate) fn level(value: f32) -> u8 {
    (value * 255.0).round() as u8
}
