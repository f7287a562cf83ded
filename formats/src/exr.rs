//! OpenEXR pictures, whose values are linear and have any size.
//!
//! The format's colours are multiplied by alpha, and a [`Pixel`]'s are not, so they are converted. Channels that
//! the caller names are plain data, and are not.

use crate::element::Number;
use crate::picture::{Image, Picture, Pixel, screen_size};
use crate::{Element, Result, listed, quoted, signature, zeros};
use exr::block::reader::ChunksReader;
use exr::meta::header::Header;
use exr::prelude::{
    AnyChannel, AnyChannels, Compression, Encoding, Error, FlatSamples, SampleType, Text, WritableImage, f16,
};
use std::collections::HashSet;
use std::io::Cursor;
use std::panic::catch_unwind;

const RGBA: [&str; 4] = ["R", "G", "B", "A"];

/// The channels of one part of a file, by position, with the components of a pixel that each fills.
struct Choice {
    part: usize,
    channels: Vec<(usize, Components)>,
}

type Components = std::ops::Range<usize>;

/// With no `names`, the colours and alpha. One name gives greys, and more fill a pixel's components in order.
pub fn read(bytes: &[u8], names: &[String]) -> Result<Picture> {
    if !bytes.starts_with(signature::EXR) {
        return Err(signature::mismatch(bytes, "an OpenEXR picture"));
    }
    // Some of the decompressors panic on damaged data.
    let decoded = catch_unwind(|| decode(bytes, names));
    let (width, height, mut pixels) = decoded.map_err(|_| "its compressed pixels are damaged")??;
    if names.is_empty() {
        // Light with no alpha, such as a flame's, keeps its colour.
        for pixel in pixels.iter_mut().filter(|pixel| pixel[3] != 0.0) {
            *pixel = [pixel[0] / pixel[3], pixel[1] / pixel[3], pixel[2] / pixel[3], pixel[3]];
        }
    }
    Ok(Picture { width, height, pixel_at: Box::new(move |x, y| pixels[y * width + x]) })
}

fn decode(bytes: &[u8], names: &[String]) -> Result<(usize, usize, Vec<Pixel>)> {
    let reader = exr::block::read(Cursor::new(bytes), false).map_err(refusal)?;
    let Choice { part, channels } = choose(reader.headers(), names)?;
    let header = reader.headers()[part].clone();
    let (width, height) = (header.layer_size.width(), header.layer_size.height());
    // Deflate packs at most 1032 bytes into one, and some methods shrink the samples first.
    let best_compression = match header.compression {
        Compression::DWAA(_) | Compression::DWAB(_) => 128.0 * 1032.0,
        _ => 2.0 * 1032.0,
    };
    screen_size(width, height, bytes.len(), best_compression / header.channels.bytes_per_pixel as f64)?;
    let chunks = reader
        .filter_chunks(false, |_, tile, block| block.layer == part && tile.is_largest_resolution_level());
    let mut pixels: Vec<Pixel> = zeros(width * height)?;
    pixels.fill([0.0, 0.0, 0.0, 1.0]);

    let mut corners = HashSet::new();
    for block in chunks.map_err(refusal)?.sequential_decompressor(false) {
        let block = block.map_err(refusal)?;
        let exr::block::BlockIndex { layer, level, pixel_position: corner, .. } = block.index;
        // There are as many blocks as the picture needs, so one that is out of place leaves a hole.
        if layer != part || level != exr::math::Vec2(0, 0) || !corners.insert(corner) {
            return Err(format!("it is damaged: the block at ({}, {}) is out of place", corner.0, corner.1));
        }
        for line in block.lines(&header.channels) {
            let (channel, start) = (&header.channels.list[line.location.channel], line.location.position);
            for (_, components) in channels.iter().filter(|(index, _)| *index == line.location.channel) {
                let samples = line.value.chunks_exact(channel.sample_type.bytes_per_sample());
                for (sample, pixel) in samples.zip(&mut pixels[start.y() * width + start.x()..]) {
                    let value = value_of(sample, channel.sample_type);
                    let fault = |fault| format!("a sample of {} {fault}", quoted(&channel.name.to_string()));
                    pixel[components.clone()].fill(value.map_err(fault)?);
                }
            }
        }
    }
    Ok((width, height, pixels))
}

fn value_of(sample: &[u8], kind: SampleType) -> Result<f32> {
    let element = match kind {
        SampleType::F16 => Element::F16,
        SampleType::F32 => Element::F32,
        SampleType::U32 => Element::U32,
    };
    match element.load(sample) {
        // These are names of objects, which must not be rounded.
        Number::Whole(whole) if whole as f32 as i128 != whole => {
            Err(format!("is {whole}, which `float` cannot hold"))
        }
        number => Ok(number.real() as f32),
    }
}

fn refusal(error: Error) -> String {
    match error {
        Error::NotSupported(what) => format!("it is a kind of OpenEXR that cannot be read: {what}"),
        Error::Invalid(what) => format!("it is damaged or cut short: {what}"),
        _ => format!("it is damaged: {error}"),
    }
}

fn choose(parts: &[Header], names: &[String]) -> Result<Choice> {
    // Where there are several parts, a channel also goes by `part.channel`.
    let full_names = Vec::from_iter(parts.iter().map(|part| {
        let prefix = part.own_attributes.layer_name.as_ref().filter(|_| parts.len() > 1);
        let prefix = prefix.map_or(String::new(), |name| format!("{}.", text_of(name)));
        let names = part.channels.list.iter().map(|channel| text_of(&channel.name));
        Vec::from_iter(
            names.map(|name| if name.starts_with(&prefix) { name } else { format!("{prefix}{name}") }),
        )
    }));
    let find = |part: usize, name: &str| {
        let is_named = |(channel, full): (&exr::meta::attribute::ChannelDescription, &String)| {
            channel.name.bytes() == name.as_bytes() || full == name
        };
        parts[part].channels.list.iter().zip(&full_names[part]).position(is_named)
    };
    let with = |names: &[&str]| {
        (0..parts.len()).find_map(|part| {
            let channels = names.iter().enumerate().map(|(component, name)| {
                Some((find(part, name)?, if names.len() == 1 { 0..3 } else { component..component + 1 }))
            });
            Some(Choice { part, channels: channels.collect::<Option<_>>()? })
        })
    };
    let all = full_names.concat();
    let known = || listed(all.iter().map(String::as_str));
    if !names.is_empty() {
        check_count(names)?;
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let absent = || {
            format!(
                "it does not have {} together; its channels are {}",
                listed(names.iter().copied()),
                known()
            )
        };
        return with(&names).ok_or_else(absent);
    }
    // Beside `RY` and `BY`, `Y` is only the brightness of a picture in colour.
    let grey = || with(&["Y"]).filter(|choice| find(choice.part, "RY").is_none());
    let only = || (all.len() == 1 && all[0] != "A").then(|| Choice { part: 0, channels: vec![(0, 0..3)] });
    let mut choice = with(&RGBA[..3]).or_else(grey).or_else(only).ok_or_else(|| {
        format!("it has no channels `R`, `G` and `B`: pass as `channels` up to four of {}", known())
    })?;
    choice.channels.extend(find(choice.part, "A").map(|alpha| (alpha, 3..4)));
    Ok(choice)
}

fn text_of(name: &Text) -> String {
    String::from_utf8_lossy(name.bytes()).into_owned()
}

fn check_count(names: &[String]) -> Result<()> {
    match names.len() {
        ..=4 => Ok(()),
        count => Err(format!("a pixel holds up to 4 channels, not {count}")),
    }
}

/// With no `names`, the colours, and alpha unless every pixel is opaque. Else a pixel's first components, as they are.
pub fn write(image: Image, bits: i32, names: &[String]) -> Result<Vec<u8>> {
    check_count(names)?;
    let element = match bits {
        16 => Element::F16,
        32 => Element::F32,
        _ => return Err(format!("a sample has 16 or 32 bits, not {bits}")),
    };
    let is_color = names.is_empty();
    let names = match is_color {
        true => RGBA[..if image.pixels.iter().all(|pixel| pixel[3] == 1.0) { 3 } else { 4 }].to_vec(),
        false => Vec::from_iter(names.iter().map(String::as_str)),
    };
    let channels = names.iter().enumerate().map(|(component, &name)| {
        if !(1..=255).contains(&name.len()) || name.contains('\0') || names[..component].contains(&name) {
            return Err(format!(
                "each channel needs its own name of 1 to 255 bytes, which {} is not",
                quoted(name)
            ));
        }
        let mut cells = zeros::<u8>(image.pixels.len() * element.bytes())?;
        for (position, (pixel, cell)) in
            image.pixels.iter().zip(cells.chunks_exact_mut(element.bytes())).enumerate()
        {
            let factor = if is_color && component < 3 { pixel[3] } else { 1.0 };
            let stored = element.store(Number::Real(f64::from(pixel[component]) * f64::from(factor)), cell);
            stored.map_err(|fault| format!("{} of {} {fault}", quoted(name), image.place(position)))?;
        }
        let samples = match element {
            Element::F16 => {
                FlatSamples::F16(cells.as_chunks().0.iter().map(|&cell| f16::from_le_bytes(cell)).collect())
            }
            _ => FlatSamples::F32(cells.as_chunks().0.iter().map(|&cell| f32::from_le_bytes(cell)).collect()),
        };
        Ok(AnyChannel::new(Text::from_slice_unchecked(name.as_bytes()), samples))
    });
    let (size, channels) = ((image.width, image.height), AnyChannels::sort(channels.collect::<Result<_>>()?));
    let mut bytes = Vec::new();
    let file = exr::image::Image::from_encoded_channels(size, Encoding::SMALL_LOSSLESS, channels);
    file.write().non_parallel().to_buffered(Cursor::new(&mut bytes)).map_err(|error| error.to_string())?;
    Ok(bytes)
}
