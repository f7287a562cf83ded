//! Operators that make tensors from sizes.

use super::Lowering::One;
use super::call::{refuse, require};
use super::{Call, Operator, operator};
use crate::size::Size;
use crate::tensor::{Number, Tensor};
use crate::{Element, Result};

fn shape(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let rank = x.rank() as i64;
    let bound = |value: i64| (if value < 0 { value + rank } else { value }).clamp(0, rank) as usize;
    Ok(Tensor::of_sizes(
        x.shape.get(bound(call.int("start", 0))..bound(call.int("end", rank))).unwrap_or_default(),
    ))
}

fn constant_of_shape(call: &mut Call) -> Result<Tensor> {
    let value = call.tensor("value").unwrap_or_else(|| Tensor::scalar(Element::F32, 0.0));
    Ok(value.reshape(Vec::new()).broadcast(&call.sizes(0)?))
}

fn range(call: &mut Call) -> Result<Tensor> {
    let (Some(start), Some(limit), Some(delta)) = (call.number(0)?, call.number(1)?, call.number(2)?) else {
        return refuse("it needs a start, a limit and a step");
    };
    require(delta.float() != 0.0, || "the step is 0".into())?;
    let len = match (start, limit, delta) {
        (Number::Int(start), Number::Int(limit), Number::Int(delta)) if delta.value() > 0 => {
            (limit - start).ceil_div(delta)
        }
        (Number::Int(start), Number::Int(limit), Number::Int(delta)) => (start - limit).ceil_div(-delta),
        _ => {
            let len = ((limit.float() - start.float()) / delta.float()).ceil();
            Size::following(&[start, limit, delta].map(Number::origin), len as i64)
        }
    };
    let (first, step) = (call.input(0)?.reshape(Vec::new()), call.input(2)?.reshape(Vec::new()).widened());
    let steps = Tensor::iota(if len.is_below(0) { len.max(0) } else { len }).cast(step.element);
    Ok((steps * step + first.widened()).cast(first.element))
}

/// For each cell of the last two axes, its column less its row.
pub(super) fn diagonals(shape: &[Size]) -> Tensor {
    Tensor::coordinates(shape, shape.len() - 1) - Tensor::coordinates(shape, shape.len() - 2)
}

fn eye_like(call: &mut Call) -> Result<Tensor> {
    let (x, diagonal) = (call.ranked(0, 2..=2)?, call.int("k", 0).clamp(i32::MIN.into(), i32::MAX.into()));
    Ok(diagonals(&x.shape).equals(Size::of(diagonal)).cast(call.element("dtype").unwrap_or(x.element)))
}

fn one_hot(call: &mut Call) -> Result<Tensor> {
    let (indices, values) = (call.input(0)?.cast(Element::I64), call.ranked(2, 1..=1)?);
    let Some(depth) = call.number(1)?.map(Number::size) else { return refuse("the depth is missing") };
    let axis = call.axis(-1, indices.rank() + 1)?;
    let wrapped = (&indices + depth).when(&indices.below(0.0), indices).unsqueeze(axis);
    let is_hot = wrapped.equals(Tensor::iota(depth).cast(Element::I64).along(axis, wrapped.rank()));
    Ok(values.pick(0, 1).when(&is_hot, values.pick(0, 0)))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConstantOfShape", 9, 1, "value:tensor", One(constant_of_shape)),
    operator("EyeLike", 9, 1, "dtype:type k", One(eye_like)),
    operator("OneHot", 9, 3, "axis", One(one_hot)),
    operator("Range", 11, 3, "stash_type", One(range)),
    operator("Shape", 1, 1, "start end", One(shape)),
    operator("Size", 1, 1, "", One(|call| Ok(Tensor::scalar(Element::I64, call.input(0)?.count())))),
];
