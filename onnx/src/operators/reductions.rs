//! Operators that combine the cells along axes.

use super::Lowering::{Many, One};
use super::call::{axes_of, axis_of, refuse, require};
use super::{Call, Operator, operator};
use crate::element::OnnxElement;
use crate::size::Size;
use crate::tensor::{Combine, Tensor};
use crate::{Element, Result};

fn without(tensor: &Tensor, axes: &[usize]) -> Tensor {
    tensor.reshape(
        (0..tensor.rank()).filter(|axis| !axes.contains(axis)).map(|axis| tensor.shape[axis]).collect(),
    )
}

fn log_sum_exp(x: &Tensor, axes: &[usize]) -> Tensor {
    let greatest = x.detach().reduce(Combine::Greatest, axes);
    let shift = greatest.when(&greatest.abs().below(f64::INFINITY), 0.0);
    (x - &shift).exp().sum(axes).log() + shift
}

/// Its slope at zero is zero, as that of a vector's length is.
pub(super) fn root_of_squares(x: &Tensor, axes: &[usize]) -> Tensor {
    let squares = (x * x).sum(axes);
    squares.sqrt().unless(&squares.equals(0.0), 0.0)
}

fn reduce(call: &mut Call) -> Result<Tensor> {
    let input = call.input(0)?;
    let mut axes = axes_of(&call.listed("axes", 1)?.unwrap_or_default(), input.rank())?;
    axes.sort_unstable();
    if axes.is_empty() && !call.flag("noop_with_empty_axes") {
        axes.extend(0..input.rank());
    }
    let x = input.widened();
    let real = || if x.element.is_float() { x.clone() } else { x.cast(Element::F64) };
    let reduced = match call.name() {
        "ReduceSum" => x.sum(&axes),
        "ReduceMean" => x.mean(&axes),
        "ReduceProd" => x.reduce(Combine::Product, &axes),
        "ReduceMin" => x.reduce(Combine::Least, &axes),
        "ReduceMax" => x.reduce(Combine::Greatest, &axes),
        "ReduceL1" => x.abs().sum(&axes),
        "ReduceL2" => root_of_squares(&real(), &axes),
        "ReduceSumSquare" => (&x * &x).sum(&axes),
        "ReduceLogSum" => real().sum(&axes).log(),
        _ => log_sum_exp(&real(), &axes),
    };
    let reduced = reduced.cast(input.element);
    Ok(if call.int("keepdims", 1) != 0 { reduced } else { without(&reduced, &axes) })
}

fn position(call: &mut Call, extreme: Combine) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = call.axis(0, x.rank())?;
    require(x.shape[axis].is_above(0), || format!("{} is empty along axis {axis}", x.described()))?;
    let found = x.position_of(extreme, axis, call.flag("select_last_index")).cast(Element::I64);
    Ok(if call.int("keepdims", 1) != 0 { found } else { found.squeeze(axis) })
}

/// Before opset 13, all axes from `axis` on count as one.
fn over_axis(call: &mut Call) -> Result<Tensor> {
    let (x, is_old) = (call.floats()?, call.node.opset < 13);
    let axis = call.axis(if is_old { 1 } else { -1 }, x.rank())?;
    let rows = if is_old { x.merge(axis..x.rank()) } else { x.clone() };
    let result = match call.name() {
        "Softmax" => rows.softmax(&[axis]),
        "LogSoftmax" => rows.log_softmax(&[axis]),
        _ => rows
            .position_of(Combine::Greatest, axis, false)
            .equals(Tensor::coordinates(&rows.shape, axis))
            .cast(x.element),
    };
    Ok(result.reshape(x.shape.clone()))
}

fn cumulative(call: &mut Call, combine: Combine) -> Result<Tensor> {
    let (x, Some(axis)) = (call.input(0)?, call.number(1)?) else { return refuse("the axis is missing") };
    require(x.element != Element::Bool, || "it does not take bool".into())?;
    let axis = axis_of(axis.size().value(), x.rank())?;
    let turn = |x: Tensor| if call.flag("reverse") { x.flip(axis) } else { x };
    let totals = turn(x).scan(combine, axis);
    Ok(turn(if call.flag("exclusive") { totals.shifted(axis, combine) } else { totals }))
}

fn negative_log_likelihood(call: &mut Call, logarithms: &Tensor) -> Result<Tensor> {
    let (labels, x) = (call.ranked(1, logarithms.rank() - 1..logarithms.rank())?, logarithms.widened());
    let is_ignored = call
        .int_if_any("ignore_index")
        .map_or(Tensor::scalar(Element::Bool, 0.0), |it| labels.equals(Size::of(it)));
    let classes = call.indices(&labels.unless(&is_ignored, 0.0), x.shape[1])?;
    let fits = classes.shape.iter().zip(x.shape[..1].iter().chain(&x.shape[2..])).all(|(a, b)| a.equals(*b));
    require(fits, || format!("the labels {} do not suit {}", labels.described(), x.described()))?;
    let weights = match call.optional(2) {
        Some(weights) => weights.widened().reshape(vec![x.shape[1]]).take(0, &classes),
        None => Tensor::filled(x.element, &classes.shape, 1.0),
    };
    let losses = (-&x.take_along(1, &classes.unsqueeze(1)).squeeze(1) * &weights).unless(&is_ignored, 0.0);
    let total = |terms: &Tensor| terms.flatten().sum(&[0]).squeeze(0);
    let loss = match call.text("reduction", "mean") {
        "none" => losses,
        "sum" => total(&losses),
        _ => total(&losses) / total(&weights.unless(&is_ignored, 0.0)),
    };
    Ok(loss.cast(logarithms.element))
}

fn cross_entropy(call: &mut Call) -> Result<Vec<Tensor>> {
    let logarithms = call.floats().and(call.ranked(0, 2..))?.log_softmax(&[1]);
    Ok(vec![negative_log_likelihood(call, &logarithms)?, logarithms])
}

const REDUCE: &str = "axes:ints keepdims noop_with_empty_axes";
const LOSS: &str = "ignore_index reduction=none|sum|mean";

pub(super) const OPERATORS: &[Operator] = &[
    operator(
        "ArgMax",
        1,
        1,
        "axis keepdims select_last_index",
        One(|call| position(call, Combine::Greatest)),
    ),
    operator("ArgMin", 1, 1, "axis keepdims select_last_index", One(|call| position(call, Combine::Least))),
    operator("CumProd", 26, 2, "exclusive reverse", One(|call| cumulative(call, Combine::Product))),
    operator("CumSum", 11, 2, "exclusive reverse", One(|call| cumulative(call, Combine::Sum))),
    operator("Hardmax", 1, 1, "axis", One(over_axis)),
    operator("LogSoftmax", 1, 1, "axis", One(over_axis)),
    operator(
        "NegativeLogLikelihoodLoss",
        12,
        3,
        LOSS,
        One(|call| negative_log_likelihood(call, &call.floats().and(call.ranked(0, 2..))?)),
    ),
    operator("ReduceL1", 1, 2, REDUCE, One(reduce)),
    operator("ReduceL2", 1, 2, REDUCE, One(reduce)),
    operator("ReduceLogSum", 1, 2, REDUCE, One(reduce)),
    operator("ReduceLogSumExp", 1, 2, REDUCE, One(reduce)),
    operator("ReduceMax", 1, 2, REDUCE, One(reduce)),
    operator("ReduceMean", 1, 2, REDUCE, One(reduce)),
    operator("ReduceMin", 1, 2, REDUCE, One(reduce)),
    operator("ReduceProd", 1, 2, REDUCE, One(reduce)),
    operator("ReduceSum", 1, 2, REDUCE, One(reduce)),
    operator("ReduceSumSquare", 1, 2, REDUCE, One(reduce)),
    operator("Softmax", 1, 1, "axis", One(over_axis)),
    operator("SoftmaxCrossEntropyLoss", 12, 3, LOSS, Many(2, cross_entropy)),
];
