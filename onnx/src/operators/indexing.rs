//! Operators that pick cells by the values of tensors.

use super::Lowering::{Many, One};
use super::call::{axis_of, refuse, require};
use super::{Call, Operator, operator};
use crate::size::{self, Size};
use crate::tensor::{Combine, Coordinate, Function, Number, Tensor};
use crate::{Element, Result};

fn gather(call: &mut Call) -> Result<Tensor> {
    let (x, indices) = (call.input(0)?, call.input(1)?);
    let axis = call.axis(0, x.rank())?;
    let len = x.shape[axis];
    // One known index is a slice, which is how models take their shapes apart.
    if let Some(&[Number::Int(index)]) = indices.known.as_deref()
        && size::holds([index, len], |[index, len]| (-len..len).contains(&index))
    {
        return Ok(x
            .slice(axis, if index.is_below(0) { index + len } else { index }, 1)
            .regroup(axis..axis + 1, &indices.shape));
    }
    Ok(x.take(axis, &call.indices(&indices, len)?))
}

/// The input, the axis, and indices along it that are within the input along all others.
pub(super) fn along_an_axis(call: &mut Call) -> Result<(Tensor, usize, Tensor)> {
    let (x, indices) = (call.input(0)?, call.input(1)?);
    let axis = call.axis(0, x.rank())?;
    let fits = |own: usize| own == axis || !indices.shape[own].is_above(x.shape[own]);
    require(indices.rank() == x.rank() && (0..x.rank()).all(fits), || {
        format!("the indices {} do not suit {}", indices.described(), x.described())
    })?;
    let indices = call.indices(&indices, x.shape[axis])?;
    Ok((x, axis, indices))
}

/// The coordinates in the last axis of the second input, for the axes of `x` from `first` on.
pub(super) fn points(call: &mut Call, x: &Tensor, first: usize) -> Result<Vec<Tensor>> {
    let indices = call.ranked(1, first + 1..)?;
    let last = indices.rank() - 1;
    let depth = indices.shape[last].value() as usize;
    let fits = first + depth <= x.rank() && (0..first).all(|axis| indices.shape[axis].equals(x.shape[axis]));
    require(fits, || format!("the indices {} do not suit {}", indices.described(), x.described()))?;
    (0..depth).map(|k| call.indices(&indices.pick(last, k as i64), x.shape[first + k])).collect()
}

fn gather_points(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let batches = axis_of(call.int("batch_dims", 0), x.rank().max(1))?;
    let (points, indices) = (points(call, &x, batches)?, call.input(1)?);
    let (leading, rest) = (&indices.shape[..indices.rank() - 1], &x.shape[batches + points.len()..]);
    let coordinates =
        (0..batches).map(Coordinate::along).chain(points.iter().map(|_| Coordinate::looked_up()));
    let coordinates = coordinates.chain((0..rest.len()).map(|k| Coordinate::along(leading.len() + k)));
    let lookups = Vec::from_iter(
        points.iter().map(|it| it.regroup(it.rank()..it.rank(), &vec![Size::ONE; rest.len()])),
    );
    Ok(x.view([leading, rest].concat(), coordinates.collect(), &Vec::from_iter(&lookups)))
}

/// Those of the true cells of a list. How many there are has to be read back.
fn true_positions(call: &mut Call, mask: &Tensor) -> Result<Tensor> {
    let ones = mask.cast(Element::I32);
    let places = (ones.scan(Combine::Sum, 0) - 1.0).when(mask, -1.0);
    let count = call.tracer.read(&ones.sum(&[0]))?[0].size();
    Ok(Tensor::last_naming(count, &places))
}

fn non_zero(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let cells = true_positions(call, &x.flatten().cast(Element::Bool))?.unsqueeze(0);
    let column = |sizes: &[Size]| Tensor::of_sizes(sizes).cast(Element::I32).unsqueeze(1);
    Ok((cells / column(&size::strides(&x.shape)))
        .binary(Function::Remainder, column(&x.shape))
        .cast(Element::I64))
}

fn compress(call: &mut Call) -> Result<Tensor> {
    let x = if call.int_if_any("axis").is_some() { call.input(0)? } else { call.input(0)?.flatten() };
    let (axis, mask) = (call.axis(0, x.rank())?, call.ranked(1, 1..=1)?);
    let positions = true_positions(call, &mask.slice(0, 0, mask.shape[0].min(x.shape[axis])))?;
    Ok(x.take(axis, &positions))
}

fn top_k(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let (axis, last) = (call.axis(-1, x.rank())?, x.rank() - 1);
    let Some(count) = call.number(1)?.map(Number::size).or(call.int_if_any("k").map(Size::of)) else {
        return refuse("`K` is missing");
    };
    let order = x
        .move_axis(axis, last)
        .sorting_order(call.int("largest", 1) != 0)
        .slice(last, 0, count)
        .move_axis(last, axis);
    Ok(vec![x.take_along(axis, &order), order.cast(Element::I64)])
}

fn reverse_sequence(call: &mut Call) -> Result<Tensor> {
    let x = call.ranked(0, 2..)?;
    let (batch, time) = (axis_of(call.int("batch_axis", 1), 2)?, axis_of(call.int("time_axis", 0), 2)?);
    let lens = call.ranked(1, 1..=1)?;
    call.forbid(&(lens.below(0.0) | lens.above(x.shape[time])), || "a length is out of range".into())?;
    let (lens, steps) = (lens.cast(Element::I32).along(batch, x.rank()), Tensor::coordinates(&x.shape, time));
    Ok(x.take_along(time, &(&lens - 1.0 - &steps).when(&steps.below(&lens), steps).broadcast(&x.shape)))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("Compress", 9, 2, "axis", One(compress)),
    operator("Gather", 1, 2, "axis", One(gather)),
    operator(
        "GatherElements",
        11,
        2,
        "axis",
        One(|call| along_an_axis(call).map(|(x, axis, at)| x.take_along(axis, &at))),
    ),
    operator("GatherND", 11, 2, "batch_dims", One(gather_points)),
    operator("NonZero", 9, 1, "", One(non_zero)),
    operator("ReverseSequence", 10, 2, "batch_axis time_axis", One(reverse_sequence)),
    operator("TopK", 1, 2, "axis k largest sorted", Many(2, top_k)),
];
