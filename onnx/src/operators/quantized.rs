//! Operators on integers that stand for floats.

use super::Lowering::{Many, One};
use super::call::require;
use super::convolution::{CONVOLUTION, convolve, with_bias};
use super::{Call, Operator, operator};
use crate::element::OnnxElement;
use crate::size::Size;
use crate::tensor::{Combine, Function, Tensor};
use crate::{Element, Result};

/// Lays a scale or a zero point along the axes that it belongs to.
type Placing<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// A scale or a zero point for all of `x`, for each slice along the axis, or for each block along it.
fn spread(call: &Call, parameter: &Tensor, x: &Tensor) -> Result<Tensor> {
    if parameter.count().equals(1) {
        return Ok(parameter.reshape(Vec::new()));
    }
    let axis = call.axis(1, x.rank())?;
    if !call.flag("block_size") {
        return Ok(parameter.reshape(vec![x.shape[axis]]).along(axis, x.rank()));
    }
    let (block, mut shape) = (call.positive("block_size")?, x.shape.clone());
    shape[axis] = shape[axis].ceil_div(block);
    Ok(parameter.reshape(shape).take(axis, &(Tensor::iota(x.shape[axis]) / block)).reshape(x.shape.clone()))
}

/// Rounds, adds the zero point, and saturates. That has no useful gradient, so a tape that needs one fails.
fn quantize(steps: &Tensor, zero: &Tensor) -> Result<Tensor> {
    let (element, (least, most)) = (zero.element, zero.element.range());
    require(element.is_narrow(), || format!("it cannot quantise to {}", element.dtype()))?;
    let rounded = steps.widened().opaque().unary(Function::Round);
    Ok((&rounded + zero.cast(rounded.element)).max(least as f64).min(most as f64).cast(element))
}

fn quantize_linear(call: &mut Call) -> Result<Tensor> {
    let (x, scale) = (call.input(0)?, call.input(1)?);
    let precision = call.element("precision").unwrap_or(if scale.element.is_float() {
        scale.element
    } else {
        Element::F32
    });
    let zero = call
        .optional(2)
        .unwrap_or_else(|| Tensor::scalar(call.element("output_dtype").unwrap_or(Element::U8), 0.0));
    quantize(&(x.cast(precision) / spread(call, &scale, &x)?.cast(precision)), &spread(call, &zero, &x)?)
}

/// As `int`s. `place` makes a zero point with several numbers ready to broadcast.
fn less_zero(
    x: &Tensor,
    zero: Option<Tensor>,
    place: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    require(x.element.is_narrow() || x.element == Element::I32, || {
        format!("it does not take {}", x.element.dtype())
    })?;
    let Some(zero) = zero else { return Ok(x.cast(Element::I32)) };
    Ok(x.cast(Element::I32) - placed(&zero, place)?.cast(Element::I32).broadcast(&x.shape))
}

fn placed(parameter: &Tensor, place: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if parameter.count().equals(1) { Ok(parameter.reshape(Vec::new())) } else { place(parameter) }
}

fn dequantize_linear(call: &mut Call) -> Result<Tensor> {
    let (x, scale) = (call.input(0)?, call.input(1)?);
    let steps = less_zero(&x, call.optional(2), |zero| spread(call, zero, &x))?;
    let element = call.element("output_dtype").unwrap_or(scale.element);
    Ok((steps.cast(Element::F32) * spread(call, &scale, &x)?.cast(Element::F32)).cast(element))
}

fn quantize_dynamically(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.floats()?;
    let extreme = |combine| x.flatten().reduce(combine, &[0]).squeeze(0);
    let (least, most) = (extreme(Combine::Least).min(0.0), extreme(Combine::Greatest).max(0.0));
    let scale = ((&most - &least) / 255.0).unless(&most.equals(&least), 1.0);
    let zero = quantize(&-&(least / &scale), &Tensor::scalar(Element::U8, 0.0))?;
    Ok(vec![quantize(&(x / &scale), &zero)?, scale, zero])
}

/// A list has a number for each row of the left factor.
fn by_rows(parameter: &Tensor) -> Result<Tensor> {
    Ok(if parameter.rank() == 1 { parameter.unsqueeze(1) } else { parameter.clone() })
}

/// One of the two factors, at these positions among the inputs, less its zero point.
fn bytes(
    call: &Call,
    [factor, zero]: [usize; 2],
    place: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = call.input(factor)?;
    require(x.element.bytes() == 1, || format!("it does not take {}", x.element.dtype()))?;
    less_zero(&x, call.optional(zero), place)
}

fn integer_product(call: &Call, left: [usize; 2], right: [usize; 2]) -> Result<Tensor> {
    let (left, right) = (bytes(call, left, by_rows)?, bytes(call, right, |zero| Ok(zero.clone()))?);
    Ok(left.matmul_by(&right, |left, right| left.contract_bytes(right, call.target)))
}

fn integer_convolution(call: &Call, input: [usize; 2], weights: [usize; 2]) -> Result<Tensor> {
    let rank = call.ranked(weights[0], 3..)?.rank();
    let x = bytes(call, input, |zero| Ok(zero.reshape(vec![Size::ONE])))?;
    convolve(call, &x, &bytes(call, weights, |zero| Ok(zero.along(0, rank)))?, |left, right| {
        left.contract_bytes(right, call.target)
    })
}

/// The sums of a `QLinear` operator, in the steps of its output.
fn requantize(call: &Call, sums: &Tensor, place: [Placing; 2]) -> Result<Tensor> {
    let scale = |position: usize, place: Placing| {
        placed(&call.input(position)?, place).map(|scale| scale.cast(Element::F32))
    };
    let factor = scale(1, place[0])? * scale(4, place[1])? / scale(6, &by_rows)?;
    quantize(&(sums.cast(Element::F32) * factor), &placed(&call.input(7)?, by_rows)?)
}

fn quantized_convolution(call: &mut Call) -> Result<Tensor> {
    let sums = with_bias(integer_convolution(call, [0, 2], [3, 5])?, call.optional(8));
    let per_channel = |scale: &Tensor| Ok(scale.along(1, sums.rank()));
    requantize(call, &sums, [&per_channel, &per_channel])
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConvInteger", 10, 4, CONVOLUTION, One(|call| integer_convolution(call, [0, 2], [1, 3]))),
    operator("DequantizeLinear", 10, 3, "axis block_size output_dtype:type", One(dequantize_linear)),
    operator("DynamicQuantizeLinear", 11, 1, "", Many(3, quantize_dynamically)),
    operator("MatMulInteger", 10, 4, "", One(|call| integer_product(call, [0, 2], [1, 3]))),
    operator("QLinearConv", 10, 9, CONVOLUTION, One(quantized_convolution)),
    operator(
        "QLinearMatMul",
        10,
        8,
        "",
        One(|call| {
            requantize(call, &integer_product(call, [0, 2], [3, 5])?, [&by_rows, &|scale| Ok(scale.clone())])
        }),
    ),
    operator(
        "QuantizeLinear",
        10,
        3,
        "axis block_size output_dtype:type precision:type saturate",
        One(quantize_linear),
    ),
];
