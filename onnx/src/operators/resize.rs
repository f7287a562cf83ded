//! Resizing, one axis at a time. Where each result lies depends only on the shapes, so the host makes tables of the
//! taps and their weights.

use super::Lowering::One;
use super::call::{axes_of, refuse, require};
use super::{Call, Operator, operator};
use crate::element::OnnxElement;
use crate::size::Size;
use crate::tensor::{Number, Tensor};
use crate::{Element, Result};

/// In the table of one axis.
const MOST_TAPS: i64 = 1 << 26;

struct Axis {
    from: Size,
    to: Size,
    scale: Number,
    /// The part of the input that `tf_crop_and_resize` takes.
    region: [f64; 2],
}

impl Axis {
    /// Where cell `k` of the output lies in the input.
    fn source(&self, mode: &str, k: f64, is_nearest: bool) -> f64 {
        let (from, to, scale) = (self.from.value() as f64, self.to.value() as f64, self.scale.float());
        let ([start, end], width) = (self.region, scale * from);
        // A scale such as 1/3 has been rounded to a `float`. Other runtimes divide in that, and so find the cell that is meant.
        let unscaled =
            |x: f64| if is_nearest && from < 1e6 { f64::from((x / scale) as f32) } else { x / scale };
        match mode {
            "asymmetric" => unscaled(k),
            "align_corners" if to == 1.0 => 0.0,
            "align_corners" => k * (from - 1.0) / (to - 1.0),
            "pytorch_half_pixel" if to == 1.0 => 0.0,
            "tf_half_pixel_for_nn" => unscaled(k + 0.5),
            "tf_crop_and_resize" if to == 1.0 => 0.5 * (start + end) * (from - 1.0),
            "tf_crop_and_resize" => (start + k * (end - start) / (to - 1.0)) * (from - 1.0),
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / width) + unscaled(k + 0.5) - 0.5,
            _ => unscaled(k + 0.5) - 0.5,
        }
    }

    fn resample(&self, call: &Call, x: &Tensor, axis: usize) -> Result<Tensor> {
        let is_old = call.node.opset < 11 || call.name() == "Upsample";
        let placing =
            call.text("coordinate_transformation_mode", if is_old { "asymmetric" } else { "half_pixel" });
        let (mode, last) = (call.text("mode", "nearest"), (self.from.value() - 1) as f64);
        let squeeze = if call.flag("antialias") { self.scale.float().min(1.0) } else { 1.0 };
        let reach = (if mode == "cubic" { 2.0 } else { 1.0 } / squeeze).ceil();
        let varies = [if call.flag("antialias") { self.scale.origin() } else { Size::ONE }];
        let taps = if mode == "nearest" { Size::ONE } else { Size::following(&varies, (2.0 * reach) as i64) };
        let fits = (0..=MOST_TAPS).contains(&self.to.value().saturating_mul(taps.value()))
            && (last >= 0.0 || self.to.value() == 0);
        require(fits, || {
            format!("axis {axis} of {} cannot be resized to {}", x.described(), self.to.value())
        })?;
        // Rounding must not move a place that is whole, or halfway, to one side of that.
        let snapped = |place: f64| {
            Some((2.0 * place).round() / 2.0).filter(|near| (near - place).abs() < 1e-9).unwrap_or(place)
        };
        let places = Vec::from_iter(
            (0..self.to.value()).map(|k| snapped(self.source(placing, k as f64, mode == "nearest"))),
        );
        let y = if mode == "nearest" {
            let old_rounding = if self.scale.float() < 1.0 { "ceil" } else { "floor" };
            let rounding =
                call.text("nearest_mode", if is_old { old_rounding } else { "round_prefer_floor" });
            let nearest = |&place: &f64| match rounding {
                "floor" => place.floor(),
                "ceil" => place.ceil(),
                "round_prefer_ceil" => (place + 0.5).floor(),
                _ => (place - 0.5).ceil(),
            };
            x.take(
                axis,
                &Tensor::table(
                    Element::I32,
                    vec![self.to],
                    places.iter().map(|it| nearest(it).min(last).max(0.0)),
                ),
            )
        } else {
            let cells =
                |place: f64| (0..taps.value()).map(move |tap| place.floor() + 1.0 - reach + tap as f64);
            let weight = |place: f64, cell: f64| match (cell - place).abs() * squeeze {
                _ if call.flag("exclude_outside") && !(0.0..=last).contains(&cell) => 0.0,
                distance if mode != "cubic" => (1.0 - distance).max(0.0),
                distance => cubic_pieces(call.float("cubic_coeff_a", -0.75))
                    .get(distance as usize)
                    .map_or(0.0, |piece| {
                        piece.iter().rev().fold(0.0, |sum, coefficient| sum * distance + coefficient)
                    }),
            };
            let weights = places.iter().flat_map(|&place| {
                let total: f64 = cells(place).map(|cell| weight(place, cell)).sum();
                cells(place).map(move |cell| if total == 0.0 { 0.0 } else { weight(place, cell) / total })
            });
            let indices = places.iter().flat_map(|&place| cells(place)).map(|cell| cell.min(last).max(0.0));
            let [indices, weights] = [
                Tensor::table(Element::I32, vec![self.to, taps], indices),
                Tensor::table(x.element, vec![self.to, taps], weights),
            ];
            let weights = weights.transposed().regroup(2..2, &vec![Size::ONE; x.rank() - 1 - axis]);
            (x.take(axis, &indices.transposed()) * weights).sum(&[axis]).squeeze(axis)
        };
        if placing != "tf_crop_and_resize" {
            return Ok(y);
        }
        let is_inside = Tensor::table(
            Element::Bool,
            vec![self.to],
            places.iter().map(|it| (0.0..=last).contains(it).into()),
        );
        Ok(y.when(&is_inside.along(axis, x.rank()), call.float("extrapolation_value", 0.0)))
    }
}

/// The coefficients of the cubic kernel in rising powers of the distance, below 1 and below 2.
pub(super) fn cubic_pieces(a: f64) -> [[f64; 4]; 2] {
    [[1.0, 0.0, -(a + 3.0), a + 2.0], [-4.0 * a, 8.0 * a, -5.0 * a, a]]
}

/// As in other runtimes, the product is rounded to a `float` first. So ten cells at a scale of 0.7 become seven.
fn scaled_len([len, scale]: [i64; 2]) -> i64 {
    let exact = len as f64 * f64::from_bits(scale as u64);
    (exact as i64).max((exact as f32) as i64).min(exact.ceil() as i64)
}

/// For each of `from`, its new size and its scale.
fn targets(call: &mut Call, from: &[Size]) -> Result<Vec<(Size, Number)>> {
    let is_old = call.node.opset < 11 || call.name() == "Upsample";
    let scales = call.numbers(if is_old { 1 } else { 2 })?.unwrap_or_default();
    let sizes = if call.optional(3).is_some() { call.sizes(3)? } else { Vec::new() };
    if scales.len() == from.len() && sizes.is_empty() {
        require(scales.iter().all(|scale| scale.float() > 0.0), || "a scale is not positive".into())?;
        let scaled = |(&len, &scale): (&Size, &Number)| match scale.float() {
            factor if scale.is_fixed() && factor.fract() == 0.0 && factor < 1e9 => {
                (len * factor as i64, scale)
            }
            factor => {
                let operands = [len, Size::following(&[scale.origin()], factor.to_bits() as i64)];
                (Size::derived(operands, scaled_len), scale)
            }
        };
        return Ok(from.iter().zip(&scales).map(scaled).collect());
    } else if sizes.len() != from.len() {
        return refuse(format!("it needs either {0} scales or {0} sizes", from.len()));
    }
    let ratios = sizes.iter().zip(from).map(|(to, from)| to.value() as f64 / from.value() as f64);
    let origin = Size::following(&[&sizes, from].concat(), 1);
    let common = match call.text("keep_aspect_ratio_policy", "stretch") {
        "not_larger" => ratios.fold(f64::INFINITY, f64::min),
        "not_smaller" => ratios.fold(0.0, f64::max),
        _ => {
            return Ok(sizes
                .iter()
                .zip(ratios)
                .map(|(&to, ratio)| (to, Number::Float(ratio, origin)))
                .collect());
        }
    };
    let rounded = |len: Size| Size::following(&[len, origin], (common * len.value() as f64 + 0.5) as i64);
    Ok(from.iter().map(|&len| (rounded(len), Number::Float(common, origin))).collect())
}

fn resize(call: &mut Call) -> Result<Tensor> {
    let input = call.input(0)?;
    let is_nearest = call.text("mode", "nearest") == "nearest";
    require(is_nearest || input.element.is_float(), || {
        format!("dreamc interpolates floats, and not {}", input.element.dtype())
    })?;
    let axes =
        call.ints("axes").map_or(Ok((0..input.rank()).collect()), |axes| axes_of(axes, input.rank()))?;
    let targets = targets(call, &Vec::from_iter(axes.iter().map(|&axis| input.shape[axis])))?;
    let crops = call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
    let regions = if crops { call.numbers(1)?.unwrap_or_default() } else { Vec::new() };
    require(!crops || regions.len() == 2 * axes.len(), || {
        format!("the region should be {} numbers", 2 * axes.len())
    })?;
    let mut x = if is_nearest { input.clone() } else { input.widened() };
    for (k, (&axis, (to, scale))) in axes.iter().zip(targets).enumerate() {
        let (from, region) =
            (x.shape[axis], if crops { [k, k + axes.len()].map(|k| regions[k].float()) } else { [0.0, 1.0] });
        // A picture's side that only happens to stay is resampled all the same, so that other sizes need no other shaders.
        let is_same =
            scale.float() == 1.0 && region == [0.0, 1.0] && (from == to || axis < 2 || scale.is_fixed());
        if !is_same {
            x = Axis { from, to, scale, region }.resample(call, &x, axis)?;
        }
    }
    Ok(x.cast(input.element))
}

const RESIZE: &str = "antialias axes:ints cubic_coeff_a:float exclude_outside extrapolation_value:float \
    coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize \
    keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic \
    nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Resize", 10, 4, RESIZE, One(resize)),
    operator("Upsample", 9, 2, "mode=nearest|linear", One(resize)),
];
