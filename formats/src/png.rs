//! PNG pictures, as red, green, blue and alpha from 0 to 1. Values are as stored: no gamma is applied.

use crate::picture::{Image, Picture, Pixel, level, screen_size};
use crate::{Result, signature, zeros};
use png::{BitDepth, ColorType, Decoder, DecodingError, Encoder, Transformations};
use std::io::{Cursor, ErrorKind};

/// Deflate packs no more bytes than this into one.
const BEST_COMPRESSION: f64 = 1032.0;

/// From samples of 8 or 16 bits.
fn pixel(bytes: &[u8], color: ColorType, depth: BitDepth) -> Pixel {
    let sample = |channel: usize| match depth {
        BitDepth::Sixteen => {
            f32::from(u16::from_be_bytes([bytes[2 * channel], bytes[2 * channel + 1]])) / 65535.0
        }
        _ => f32::from(bytes[channel]) / 255.0,
    };
    match color {
        ColorType::Grayscale => [sample(0), sample(0), sample(0), 1.0],
        ColorType::GrayscaleAlpha => [sample(0), sample(0), sample(0), sample(1)],
        ColorType::Rgba => [sample(0), sample(1), sample(2), sample(3)],
        // A palette has been expanded.
        ColorType::Rgb | ColorType::Indexed => [sample(0), sample(1), sample(2), 1.0],
    }
}

pub fn read(bytes: &[u8]) -> Result<Picture> {
    if !bytes.starts_with(signature::PNG) {
        return Err(signature::mismatch(bytes, "a PNG picture"));
    }
    let mut cursor = Cursor::new(bytes);
    decode(&mut cursor).unwrap_or_else(|error| match error {
        DecodingError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => {
            Err(format!("it ends at byte {}, before its last pixel", bytes.len()))
        }
        _ => {
            // The decoder goes on to list the flags of the chunk.
            let cause = error.to_string().replace("ChunkType { type:", "chunk");
            let cause = cause.split(", critical:").next().unwrap_or_default();
            Err(format!("it is damaged near byte {}: {cause}", cursor.position()))
        }
    })
}

fn decode(cursor: &mut Cursor<&[u8]>) -> std::result::Result<Result<Picture>, DecodingError> {
    let file_bytes = cursor.get_ref().len();
    let mut decoder = Decoder::new(cursor);
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info()?;
    let most_per_byte = BEST_COMPRESSION * 8.0 / header.bits_per_pixel() as f64;
    if let Err(fault) = screen_size(header.width as usize, header.height as usize, file_bytes, most_per_byte)
    {
        return Ok(Err(fault));
    }
    let mut reader = decoder.read_info()?;
    let mut samples = match zeros(reader.output_buffer_size().unwrap_or(usize::MAX)) {
        Ok(samples) => samples,
        Err(fault) => return Ok(Err(fault)),
    };
    let frame = reader.next_frame(&mut samples)?;
    let (width, height) = (frame.width as usize, frame.height as usize);
    let (color, depth) = (frame.color_type, frame.bit_depth);
    let size = color.samples() * depth as usize / 8;
    let pixel_at = Box::new(move |x, y| pixel(&samples[(y * width + x) * size..], color, depth));
    Ok(Ok(Picture { width, height, pixel_at }))
}

/// Clamps each value, and leaves alpha out if every pixel is opaque.
pub fn write(image: Image, bits: i32) -> Result<Vec<u8>> {
    let Image { width, height, pixels } = image;
    let depth = match bits {
        8 => BitDepth::Eight,
        16 => BitDepth::Sixteen,
        _ => return Err(format!("a sample has 8 or 16 bits, not {bits}")),
    };
    image.refuse_nan()?;
    let color = if pixels.iter().all(|pixel| pixel[3] >= 1.0) { ColorType::Rgb } else { ColorType::Rgba };
    let mut samples = Vec::with_capacity(pixels.len() * color.samples() * depth as usize / 8);
    for &value in pixels.iter().flat_map(|pixel| &pixel[..color.samples()]) {
        match depth {
            BitDepth::Eight => samples.push(level(value)),
            _ => samples.extend(((f64::from(value) * 65535.0).round() as u16).to_be_bytes()),
        }
    }
    encode(width as u32, height as u32, color, depth, &samples)
}

pub(crate) fn encode(
    width: u32,
    height: u32,
    color: ColorType,
    depth: BitDepth,
    samples: &[u8],
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, width, height);
    encoder.set_color(color);
    encoder.set_depth(depth);
    let written = encoder.write_header().and_then(|mut writer| {
        writer.write_image_data(samples)?;
        writer.finish()
    });
    written.map_err(|error| error.to_string())?;
    Ok(bytes)
}
