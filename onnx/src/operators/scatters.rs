//! Operators that write cells where the values of tensors say.

use super::Lowering::One;
use super::call::require;
use super::indexing::{along_an_axis, points};
use super::{Call, Operator, operator};
use crate::size::{self, Size};
use crate::tensor::{Combine, Tensor};
use crate::{Element, Result};

/// `cells` numbers a cell of `x` for each of the third input.
fn scatter(call: &Call, x: &Tensor, cells: &Tensor) -> Result<Tensor> {
    let updates = call.input(2)?;
    require(
        cells.fault.is_some()
            || crate::size::are_equal(&updates.shape, &cells.shape) && updates.element == x.element,
        || {
            format!(
                "the updates should be {}, but are {}",
                cells.cast(x.element).described(),
                updates.described()
            )
        },
    )?;
    let combine = match call.text("reduction", "none") {
        "add" => Some(Combine::Sum),
        "mul" => Some(Combine::Product),
        "min" => Some(Combine::Least),
        "max" => Some(Combine::Greatest),
        _ => None,
    };
    Ok(x.scatter(cells, &updates, combine))
}

fn scatter_elements(call: &mut Call) -> Result<Tensor> {
    let (x, axis, indices) = along_an_axis(call)?;
    let strides = size::strides(&x.shape);
    let others = (0..x.rank()).filter(|&own| own != axis);
    let cells = others.fold(&indices * strides[axis], |sum, own| {
        sum + Tensor::coordinates(&indices.shape, own) * strides[own]
    });
    scatter(call, &x, &cells)
}

fn scatter_points(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (points, indices) = (points(call, &x, 0)?, call.input(1)?);
    let (zero, rest) =
        (Tensor::filled(Element::I32, &indices.shape[..indices.rank() - 1], 0.0), &x.shape[points.len()..]);
    let starts =
        points.iter().zip(size::strides(&x.shape)).fold(zero, |sum, (point, stride)| sum + point * stride);
    let starts = starts.regroup(starts.rank()..starts.rank(), &vec![Size::ONE; rest.len()]);
    scatter(call, &x, &(starts + Tensor::iota(size::product(rest)).reshape(rest.into())))
}

/// The newest steps go into a cache at each batch's own position.
fn update_cache(call: &mut Call) -> Result<Tensor> {
    let cache = call.ranked(0, 2..)?;
    let (axis, update) = (call.axis(-2, cache.rank())?, call.ranked(1, cache.rank()..=cache.rank())?);
    let (room, steps) = (cache.shape[axis], update.shape[axis]);
    let fits = |own: usize| own == axis || update.shape[own].equals(cache.shape[own]);
    require((0..cache.rank()).all(fits) && !steps.is_above(room), || {
        format!("{} does not fit into {}", update.described(), cache.described())
    })?;
    let starts = call.optional(2).unwrap_or_else(|| Tensor::scalar(Element::I32, 0.0)).along(0, cache.rank());
    let wraps = call.text("mode", "linear") == "circular";
    let is_outside = if wraps { starts.below(0.0) } else { starts.below(0.0) | starts.above(room - steps) };
    call.forbid(&is_outside, || "the steps lie outside of the cache".into())?;
    let sources = (Tensor::coordinates(&cache.shape, axis) - starts.modulo(room.max(1)).cast(Element::I32))
        .modulo(room.max(1));
    Ok(update.take_along(axis, &sources.broadcast(&cache.shape)).when(&sources.below(steps), cache))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("Scatter", 9, 3, "axis", One(scatter_elements)),
    operator("ScatterElements", 11, 3, "axis reduction=none|add|mul|min|max", One(scatter_elements)),
    operator("ScatterND", 11, 3, "reduction=none|add|mul|min|max", One(scatter_points)),
    operator("TensorScatter", 24, 3, "axis mode=linear|circular", One(update_cache)),
];
