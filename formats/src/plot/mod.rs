//! Line plots, as PNG pictures.

mod axis;

use crate::{Result, quoted, zeros};
use axis::Axis;
use plotters::prelude::*;
use std::sync::Once;

const SIDES: std::ops::RangeInclusive<i32> = 200..=8192;

/// Past this, the width of a range overflows.
const LARGEST_VALUE: f64 = 1e300;

/// The heights of a legend's parts, in pixels.
const LEGEND_LINE: u32 = 19;
const LEGEND_MARGINS: u32 = 30;

const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(40, 40, 40);
const GRID: RGBColor = RGBColor(230, 230, 230);

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLORS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub struct Series {
    pub name: String,
    pub xs: Vec<f64>,
    pub ys: Vec<f64>,
    /// A line, or else dots.
    pub joined: bool,
}

pub struct Plot {
    pub title: String,
    pub x_label: String,
    pub y_label: String,
    pub log_y: bool,
    pub series: Vec<Series>,
}

/// The coordinates of a series, cut wherever a point has no place on the axes.
type Runs = Vec<Vec<(f64, f64)>>;

impl Plot {
    pub fn to_png(&self, width: i32, height: i32) -> Result<Vec<u8>> {
        if !SIDES.contains(&width) || !SIDES.contains(&height) {
            let (least, most) = SIDES.into_inner();
            return Err(format!("a plot's sides run from {least} to {most} pixels, not {width} x {height}"));
        }
        let runs = self.series.iter().map(|series| self.runs(series)).collect::<Result<Vec<_>>>()?;
        let (size, mut samples) = ((width as u32, height as u32), zeros(3 * (width * height) as usize)?);
        self.draw(&runs, BitMapBackend::with_buffer(&mut samples, size))
            .map_err(|error| error.to_string())?;
        crate::png::encode(size.0, size.1, png::ColorType::Rgb, png::BitDepth::Eight, &samples)
    }

    fn runs(&self, Series { name, xs, ys, .. }: &Series) -> Result<Runs> {
        if xs.len() != ys.len() {
            return Err(format!(
                "series {} has {} values of x and {} of y",
                quoted(name),
                xs.len(),
                ys.len()
            ));
        }
        if let Some(value) =
            xs.iter().chain(ys).find(|value| value.is_finite() && value.abs() > LARGEST_VALUE)
        {
            return Err(format!(
                "series {} holds {value:e}, and the limit is {LARGEST_VALUE:e}",
                quoted(name)
            ));
        }
        let points =
            Vec::from_iter(xs.iter().zip(ys).map(|(&x, &y)| (x, if self.log_y { y.log10() } else { y })));
        Ok(points.split(|(x, y)| !x.is_finite() || !y.is_finite()).map(<[_]>::to_vec).collect())
    }

    fn draw(
        &self,
        runs: &[Runs],
        backend: BitMapBackend,
    ) -> std::result::Result<(), Box<dyn std::error::Error>> {
        static FONTS: Once = Once::new();
        FONTS.call_once(|| {
            let font =
                plotters::style::register_font(FONT, FontStyle::Normal, epaint_default_fonts::UBUNTU_LIGHT);
            assert!(font.is_ok(), "the font is built in");
        });
        let points = || runs.iter().flatten().flatten();
        let x_axis = Axis::around(points().map(|point| point.0), false);
        let y_axis = Axis::around(points().map(|point| point.1), self.log_y);
        let longest =
            |axis: &Axis| axis.ticks().iter().map(|(_, label)| label.len() as u32).max().unwrap_or(1);
        let room_for = |label: &str| if label.is_empty() { 0 } else { 22 };
        let (text, (width, height)) = ((FONT, 15).into_font().color(&INK), backend.get_size());
        let y_room = (8 * longest(&y_axis) + 14 + room_for(&self.y_label)).min(width / 2);
        // A label is centred on its tick, which may stand at the right edge.
        let right_room = (4 * longest(&x_axis) + 4).clamp(24, width / 4);
        let x_ticks = (width - y_room - right_room) / (8 * longest(&x_axis) + 16);

        let area = backend.into_drawing_area();
        area.fill(&WHITE)?;
        let mut builder = ChartBuilder::on(&area);
        builder
            .margin(12)
            .margin_right(right_room)
            .x_label_area_size(24 + room_for(&self.x_label))
            .y_label_area_size(y_room);
        if !self.title.is_empty() {
            builder.caption(one_line(&self.title), (FONT, 19).into_font().color(&INK));
        }
        let mut chart = builder.build_cartesian_2d(x_axis, y_axis)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(x_ticks as usize)
            .y_labels(height as usize / 30)
            .bold_line_style(GRID)
            .max_light_lines(0);
        mesh.axis_style(INK).label_style(text.clone()).axis_desc_style(text.clone());
        mesh.x_desc(one_line(&self.x_label)).y_desc(one_line(&self.y_label)).draw()?;

        let named = self.series.iter().filter(|series| !series.name.is_empty()).count();
        let lines = (chart.plotting_area().dim_in_pixel().1.saturating_sub(LEGEND_MARGINS) / LEGEND_LINE)
            .max(1) as usize;
        let (listed, mut entries) = (if named > lines { lines - 1 } else { named }, 0);
        for ((series, runs), &color) in self.series.iter().zip(runs).zip(COLORS.iter().cycle()) {
            for run in runs {
                let mut pixels = Vec::from_iter(run.iter().map(|point| chart.backend_coord(point)));
                pixels.dedup();
                if !series.joined || pixels.len() == 1 {
                    pixels.sort_unstable();
                    pixels.dedup();
                    pixels
                        .into_iter()
                        .try_for_each(|at| area.draw(&Circle::new(at, 2, color.mix(0.6).filled())))?;
                    continue;
                }
                let pixels = Vec::from_iter(pixels.chunk_by(|a, b| a.0 == b.0).flat_map(outline));
                // Only a thin line is drawn smoothly, so a thick one is several.
                for (right, down) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
                    area.draw(&PathElement::new(
                        Vec::from_iter(pixels.iter().map(|(x, y)| (x + right, y + down))),
                        color,
                    ))?;
                }
            }
            if !series.name.is_empty() && entries < listed {
                entries += 1;
                let (left, right, half) = if series.joined { (0, 20, 1) } else { (7, 13, 3) };
                let key = move |(x, y)| {
                    Rectangle::new([(x + left, y - half), (x + right, y + half)], color.filled())
                };
                chart.draw_series(None::<Circle<(f64, f64), i32>>)?.label(one_line(&series.name)).legend(key);
            }
        }
        if listed < named {
            chart.draw_series(None::<Circle<(f64, f64), i32>>)?.label(format!("and {} more", named - listed));
        }
        if named > 0 {
            let corner = emptiest_corner(points().map(|point| chart.backend_coord(point)), width, height);
            let mut legend = chart.configure_series_labels();
            legend
                .position(corner)
                .label_font(text)
                .background_style(WHITE.mix(0.85))
                .border_style(GRID)
                .draw()?;
        }
        Ok(area.present()?)
    }
}

/// A path that covers the same pixels as any number of points in one column.
fn outline(column: &[(i32, i32)]) -> impl Iterator<Item = (i32, i32)> {
    let all = || column.iter().copied();
    let corners = [all().next(), all().min(), all().max(), all().next_back()];
    corners.into_iter().flatten().take(if column.len() == 1 { 1 } else { 4 })
}

/// As much of `text` as the widest plot could show.
fn one_line(text: &str) -> String {
    text.chars().take(1000).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn emptiest_corner(pixels: impl Iterator<Item = (i32, i32)>, width: u32, height: u32) -> SeriesLabelPosition {
    let mut counts = [[0_usize; 3]; 3];
    pixels.for_each(|(x, y)| {
        counts[(3 * y as u32 / height).min(2) as usize][(3 * x as u32 / width).min(2) as usize] += 1
    });
    let corners = [
        (counts[0][2], SeriesLabelPosition::UpperRight),
        (counts[0][0], SeriesLabelPosition::UpperLeft),
        (counts[2][2], SeriesLabelPosition::LowerRight),
        (counts[2][0], SeriesLabelPosition::LowerLeft),
    ];
    corners.into_iter().min_by_key(|&(count, _)| count).expect("there are corners").1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_names_and_long_labels_stay_inside_the_picture() {
        let line = |index: i32| Series {
            name: format!("series {index}"),
            xs: vec![1.7e9, 1.7e9 + 2.0],
            ys: vec![0.0, index.into()],
            joined: true,
        };
        let [title, x_label, y_label] = ["", "", ""].map(String::from);
        let plot = Plot { title, x_label, y_label, log_y: false, series: (0..30).map(line).collect() };
        let runs = Vec::from_iter(plot.series.iter().map(|series| plot.runs(series).unwrap()));
        let mut samples = vec![0; 3 * 400 * 260];
        plot.draw(&runs, BitMapBackend::with_buffer(&mut samples, (400, 260))).unwrap();
        let is_blank = |samples: &[u8]| samples.iter().all(|&sample| sample == 255);
        assert!(is_blank(&samples[3 * 400 * 250..]), "the legend reaches the bottom");
        assert!(samples.chunks(3 * 400).all(|row| is_blank(&row[3 * 397..])), "a label reaches the edge");
    }
}
