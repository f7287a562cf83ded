//! PNG files: pictures and plots.

use super::files::{Fault, fitting, load, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::plot::{Plot, Series};
use dreamc_formats::png::{self, Pixel};

pub(super) fn register(registry: &mut Registry) {
    registry.add("png_read", |_: &Host, path: String, sample: Object| {
        let (failure, reason, (width, height, pixels)) = load(&path, |bytes| {
            let picture = png::read(&bytes)?;
            let pixels = Object::array(sample.layout(), picture.width * picture.height, |cells| {
                let cells: &mut [Pixel] = bytemuck::cast_slice_mut(cells);
                cells.iter_mut().zip(picture.pixels()).for_each(|(cell, pixel)| *cell = pixel);
            });
            Ok((picture.width as i32, picture.height as i32, fitting(pixels)?))
        });
        (failure, reason, width, height, pixels)
    });
    registry.add(
        "png_write",
        |_: &Host, path: String, width: i32, height: i32, pixels: Object, bits: i32| {
            save(
                &path,
                png::write(width, height, bytemuck::cast_slice(pixels.bytes()), bits).map_err(Fault::misuse),
            )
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

/// An element of an array of the library's `PlotSeries`.
fn series_at(all: &Object, index: usize) -> Series {
    let numbers = |field| bytemuck::cast_slice(all.field_object(index, field).bytes()).to_vec();
    let (name, joined) = (all.field_object(index, 0).to_text(), all.field_bytes(index, 3) != [0]);
    Series { name, xs: numbers(1), ys: numbers(2), joined }
}
