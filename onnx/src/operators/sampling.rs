//! Reading pictures at places that are data.

use super::Lowering::One;
use super::call::require;
use super::resize::cubic_pieces;
use super::{Call, Operator, operator};
use crate::size::Size;
use crate::tensor::{Coordinate, Function, Tensor};
use crate::{Element, Result};

/// Moves places outside of an axis of `len` cells back into it, as the padding mode says.
fn folded(call: &Call, places: &Tensor, len: Size) -> Tensor {
    let inside = match call.text("padding_mode", "zeros") {
        "zeros" => return places.clone(),
        "border" => places.clone(),
        _ => {
            let (low, span) = if call.flag("align_corners") { (0.0, (len - 1).max(1)) } else { (-0.5, len) };
            let phase = (places - low).modulo(span * 2);
            phase.min(-&phase + span * 2) + low
        }
    };
    inside.max(0.0).min(len - 1)
}

/// The cells that a place reads along one axis, and their weights. The first axis of `taps` numbers them.
fn interpolate(call: &Call, place: &Tensor, len: Size, taps: &Tensor) -> (Tensor, Tensor) {
    let (cells, weights) = match call.text("mode", "linear") {
        "nearest" => (folded(call, place, len).unary(Function::Round), Tensor::scalar(place.element, 1.0)),
        "cubic" | "bicubic" => {
            let cells = place.unary(Function::Floor) + (taps - 1.0);
            let distance = (&cells - place).abs();
            let zero = Tensor::scalar(place.element, 0.0);
            let [near, far] = cubic_pieces(-0.75)
                .map(|piece| piece.iter().rev().fold(zero.clone(), |sum, &it| sum * &distance + it));
            (folded(call, &cells, len), near.when(&distance.at_most(1.0), far))
        }
        _ => {
            let place = folded(call, place, len);
            let first = place.unary(Function::Floor);
            let rest = place - &first;
            (first + taps, (1.0 - &rest).when(&taps.equals(0.0), rest))
        }
    };
    (cells.cast(Element::I32), weights)
}

fn grid_sample(call: &mut Call) -> Result<Tensor> {
    let input = call.floats().and(call.ranked(0, 3..=5))?;
    let (x, axes) = (input.widened(), input.rank() - 2);
    let grid = call.ranked(1, x.rank()..=x.rank())?.cast(x.element);
    let fits = grid.shape[0].equals(x.shape[0]) && grid.shape[axes + 1].value() == axes as i64;
    require(fits, || format!("the grid {} does not suit {}", grid.described(), x.described()))?;
    let count = Size::of(match call.text("mode", "linear") {
        "nearest" => 1,
        "cubic" | "bicubic" => 4,
        _ => 2,
    });
    let shape = [&vec![count; axes][..], &x.shape[..2], &grid.shape[1..=axes]].concat();
    let (mut lookups, mut weights) = (Vec::new(), Tensor::scalar(x.element, 1.0));
    for (k, &len) in x.shape[2..].iter().enumerate() {
        let share = (grid.pick(axes + 1, (axes - 1 - k) as i64).unsqueeze(1) + 1.0) * 0.5;
        let place = if call.flag("align_corners") { share * (len - 1) } else { share * len - 0.5 };
        let (cells, own) = interpolate(call, &place, len, &Tensor::coordinates(&shape, k).cast(x.element));
        lookups.push(cells);
        weights = weights * own;
    }
    lookups.push(Tensor::scalar(x.element, 0.0));
    let coordinates =
        [axes, axes + 1]
            .map(Coordinate::along)
            .into_iter()
            .chain(vec![Coordinate::looked_up().guarded(true); axes]);
    let taps = x.view(shape, coordinates.collect(), &Vec::from_iter(&lookups));
    Ok((taps * weights).sum(&Vec::from_iter(0..axes)).regroup(0..axes, &[]).cast(input.element))
}

fn affine_grid(call: &mut Call) -> Result<Tensor> {
    let (matrices, sizes) = (call.floats().and(call.ranked(0, 3..=3))?, call.sizes(1)?);
    let axes = sizes.len().saturating_sub(2);
    let fits = (2..=3).contains(&axes)
        && matrices.shape[1..].iter().map(|it| it.value() as usize).eq([axes, axes + 1]);
    require(fits, || format!("{} does not suit {} sizes", matrices.described(), sizes.len()))?;
    let (shape, wide) =
        ([&matrices.shape[..1], &sizes[2..], &matrices.shape[1..2]].concat(), matrices.widened());
    let column = |k: usize| wide.pick(2, k as i64).regroup(1..1, &vec![Size::ONE; axes]);
    let grid = (0..axes).fold(column(axes), |sum, k| {
        let (len, cells) = (shape[axes - k], Tensor::coordinates(&shape, axes - k).cast(wide.element));
        let share = if call.flag("align_corners") { cells / (len - 1).max(1) } else { (cells + 0.5) / len };
        sum + (share * 2.0 - 1.0) * column(k)
    });
    Ok(grid.cast(matrices.element))
}

const GRID_SAMPLE: &str =
    "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection";

pub(super) const OPERATORS: &[Operator] = &[
    operator("AffineGrid", 20, 2, "align_corners", One(affine_grid)),
    operator("GridSample", 16, 2, GRID_SAMPLE, One(grid_sample)),
];
