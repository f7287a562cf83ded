//! Pictures and plots. A `sample` is any array of pixels, which shows their layout.

use super::arrays::texts_of;
use super::files::{Fault, fitting, load, save};
use crate::host::{Host, Object, Registry, Stop};
use dreamc_formats::plot::{Plot, Series};
use dreamc_formats::{Image, Picture, Pixel, exr, jpeg, png};

pub(super) fn register(registry: &mut Registry) {
    registry.add("png_read", |_: &Host, path: String, sample: Object| read(&path, &sample, png::read));
    registry.add("jpeg_read", |_: &Host, path: String, sample: Object| read(&path, &sample, jpeg::read));
    registry.add("exr_read", |_: &Host, path: String, sample: Object, channels: Object| {
        read(&path, &sample, |bytes| exr::read(bytes, &texts_of(&channels)))
    });
    registry.add(
        "png_write",
        |_: &Host, path: String, width: i32, height: i32, pixels: Object, bits: i32| {
            write(&path, width, height, &pixels, |image| png::write(image, bits))
        },
    );
    registry.add(
        "jpeg_write",
        |_: &Host, path: String, width: i32, height: i32, pixels: Object, quality: i32| {
            write(&path, width, height, &pixels, |image| jpeg::write(image, quality))
        },
    );
    registry.add(
        "exr_write",
        |_: &Host, path: String, width: i32, height: i32, pixels: Object, bits: i32, channels: Object| {
            write(&path, width, height, &pixels, |image| exr::write(image, bits, &texts_of(&channels)))
        },
    );
    registry.add(
        "plot_write",
        |_: &Host,
         path: String,
         width: i32,
         height: i32,
         title: String,
         x_label: String,
         y_label: String,
         log_y: bool,
         all: Object| {
            let series = (0..all.length()).map(|index| series_at(&all, index)).collect();
            let plot = Plot { title, x_label, y_label, log_y, series };
            save(&path, plot.to_png(width, height).map_err(Fault::misuse))
        },
    );
}

fn read(
    path: &str,
    sample: &Object,
    decode: impl FnOnce(&[u8]) -> dreamc_formats::Result<Picture>,
) -> (i32, String, i32, i32, Object) {
    let (failure, reason, (width, height, pixels)) = load(path, |bytes| {
        let picture = decode(&bytes)?;
        let pixels = Object::array(sample.layout(), picture.width * picture.height, |cells| {
            let cells: &mut [Pixel] = bytemuck::cast_slice_mut(cells);
            cells.iter_mut().zip(picture.pixels()).for_each(|(cell, pixel)| *cell = pixel);
        });
        Ok((picture.width as i32, picture.height as i32, fitting(pixels)?))
    });
    (failure, reason, width, height, pixels)
}

fn write(
    path: &str,
    width: i32,
    height: i32,
    pixels: &Object,
    encode: impl FnOnce(Image) -> dreamc_formats::Result<Vec<u8>>,
) -> Result<(i32, String, i64), Stop> {
    let image = Image::new(width, height, bytemuck::cast_slice(pixels.bytes()));
    save(path, image.and_then(encode).map_err(Fault::misuse))
}

/// An element of an array of the library's `PlotSeries`.
fn series_at(all: &Object, index: usize) -> Series {
    let numbers = |field| bytemuck::cast_slice(all.field_object(index, field).bytes()).to_vec();
    let (name, joined) = (all.field_object(index, 0).to_text(), all.field_bytes(index, 3) != [0]);
    Series { name, xs: numbers(1), ys: numbers(2), joined }
}
