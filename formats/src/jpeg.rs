//! JPEG pictures, turned the way up that their EXIF data says. No gamma or colour profile is applied.

use crate::picture::{Image, Picture, level, screen_size};
use crate::{Result, signature, zeros};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

/// A block of 8 x 8 takes at least a bit.
const MOST_PIXELS_PER_BYTE: f64 = 512.0;

/// The limit of libjpeg, and so of most programs that will read the file.
const LONGEST_SIDE: usize = 65500;

pub fn read(bytes: &[u8]) -> Result<Picture> {
    if !bytes.starts_with(signature::JPEG) {
        return Err(signature::mismatch(bytes, "a JPEG picture"));
    }
    let refusal = |error: DecodeErrors| match error {
        _ if error.is_recoverable_eof() => format!("it ends at byte {}, before its last pixel", bytes.len()),
        _ => format!("it is damaged, or a rare kind of JPEG: {}", error.to_string().trim().trim_matches('"')),
    };
    let any_size = u16::MAX.into();
    let options = DecoderOptions::default().set_max_width(any_size).set_max_height(any_size);
    // Cameras leave stray bytes between headers, which do no harm.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(refusal)?;
    let (width, height) = decoder.dimensions().expect("the headers are decoded");
    screen_size(width, height, bytes.len(), MOST_PIXELS_PER_BYTE)?;
    // A lenient decoder makes up the pixels that it cannot read.
    decoder.set_options(options.set_strict_mode(true));
    let mut samples = zeros(3 * width * height)?;
    decoder.decode_into(&mut samples).map_err(refusal)?;

    let orientation = decoder.exif().and_then(|data| orientation(data)).unwrap_or(1);
    let is_transposed = matches!(orientation, 5..=8);
    let (flips_x, flips_y) = (matches!(orientation, 2 | 3 | 7 | 8), matches!(orientation, 3 | 4 | 6 | 7));
    let pixel_at = Box::new(move |x, y| {
        let (x, y): (usize, usize) = if is_transposed { (y, x) } else { (x, y) };
        let (x, y) = (if flips_x { width - 1 - x } else { x }, if flips_y { height - 1 - y } else { y });
        let sample = |channel: usize| f32::from(samples[3 * (y * width + x) + channel]) / 255.0;
        [sample(0), sample(1), sample(2), 1.0]
    });
    let (width, height) = if is_transposed { (height, width) } else { (width, height) };
    Ok(Picture { width, height, pixel_at })
}

/// Editors often break other fields, which does not spoil this one.
fn orientation(data: &[u8]) -> Option<u32> {
    let fields = exif::Reader::new().continue_on_error(true).read_raw(data.to_vec());
    let fields = fields.or_else(|error| error.distill_partial_result(drop)).ok()?;
    fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)
}

/// Clamps each value.
pub fn write(image: Image, quality: i32) -> Result<Vec<u8>> {
    let Image { width, height, pixels } = image;
    if !(1..=100).contains(&quality) {
        return Err(format!("a quality is from 1 to 100, not {quality}"));
    }
    if width.max(height) > LONGEST_SIDE {
        return Err(format!("a JPEG has sides of up to {LONGEST_SIDE} pixels, not {width} x {height}"));
    }
    image.refuse_nan()?;
    if let Some(position) = pixels.iter().position(|pixel| level(pixel[3]) < u8::MAX) {
        let advice = "write a PNG, or an `Image` of its `colors()`";
        return Err(format!("{} is not opaque, and a JPEG has no alpha: {advice}", image.place(position)));
    }
    let samples = Vec::from_iter(pixels.iter().flat_map(|pixel| &pixel[..3]).map(|&value| level(value)));
    let mut bytes = Vec::new();
    let encoder = jpeg_encoder::Encoder::new(&mut bytes, quality as u8);
    let encoded = encoder.encode(&samples, width as u16, height as u16, jpeg_encoder::ColorType::Rgb);
    encoded.map_err(|error| error.to_string())?;
    Ok(bytes)
}
