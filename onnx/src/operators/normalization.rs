//! Operators that scale a tensor by its own statistics, or by stored ones.

use super::Lowering::{Many, One};
use super::call::{axes_of, refuse, require};
use super::reductions::root_of_squares;
use super::{Call, Operator, operator};
use crate::size::Size;
use crate::tensor::{Coordinate, Tensor};
use crate::{Element, Result};

struct Moments {
    mean: Tensor,
    centred: Tensor,
    variance: Tensor,
}

impl Moments {
    fn of(x: &Tensor, axes: impl IntoIterator<Item = usize>) -> Self {
        let axes = Vec::from_iter(axes);
        let mean = x.mean(&axes);
        let centred = x - &mean;
        Self { variance: (&centred * &centred).mean(&axes), mean, centred }
    }
}

fn inverse_root(call: &Call, variance: &Tensor) -> Tensor {
    1.0 / &(variance + call.float("epsilon", 1e-5)).sqrt()
}

/// An input with one number for each channel of `x`, ready to broadcast against it.
fn per_channel(call: &Call, position: usize, x: &Tensor) -> Result<Tensor> {
    Ok(call.input(position)?.cast(x.element).reshape(vec![x.shape[1]]).along(1, x.rank()))
}

/// An input that may broadcast to `x`, and not the other way.
fn factor(input: &Tensor, x: &Tensor) -> Tensor {
    input.cast(x.element).broadcast(&x.shape)
}

fn batch(call: &mut Call) -> Result<Vec<Tensor>> {
    let input = call.floats().and(call.ranked(0, 2..))?;
    let x = input.widened();
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| per_channel(call, position, &x));
    let (scale, bias, mean, variance) = (scale?, bias?, mean?, variance?);
    if !call.flag("training_mode") {
        require(call.node.outputs.len() == 1, || {
            "it has running statistics, but is not in `training_mode`".into()
        })?;
        let slope = scale * inverse_root(call, &variance);
        return Ok(vec![(&x * &slope + (bias - mean * &slope)).cast(input.element)]);
    }
    let (own, momentum) =
        (Moments::of(&x, (0..x.rank()).filter(|&axis| axis != 1)), call.float("momentum", 0.9));
    let y = own.centred * (scale * inverse_root(call, &own.variance)) + bias;
    let stored = call.input(3)?.element;
    let running = |old: Tensor, new: Tensor| (old * momentum + new * (1.0 - momentum)).flatten().cast(stored);
    Ok(vec![y.cast(input.element), running(mean, own.mean), running(variance, own.variance)])
}

fn layer(call: &mut Call) -> Result<Vec<Tensor>> {
    let input = call.floats()?;
    let (x, axis) = (input.widened(), call.axis(-1, input.rank())?);
    let Moments { mean, centred, variance } = Moments::of(&x, axis..x.rank());
    let inverse = inverse_root(call, &variance);
    let scaled = centred * &inverse * factor(&call.input(1)?, &x);
    let y = call.optional(2).map_or(scaled.clone(), |bias| scaled + factor(&bias, &x));
    let stashed = call.element("stash_type").unwrap_or(Element::F32);
    Ok(vec![y.cast(input.element), mean.cast(stashed), inverse.cast(stashed)])
}

fn root_mean_square(call: &mut Call) -> Result<Tensor> {
    let (x, scale) = (call.floats()?.widened(), call.input(1)?);
    let axes = Vec::from_iter(call.axis(-1, x.rank())?..x.rank());
    Ok((&x * inverse_root(call, &(&x * &x).mean(&axes)) * factor(&scale, &x)).cast(scale.element))
}

fn in_groups(call: &mut Call) -> Result<Tensor> {
    let input = call.floats().and(call.ranked(0, 2..))?;
    let x = input.widened();
    let groups =
        if call.name() == "InstanceNormalization" { x.shape[1] } else { call.positive("num_groups")? };
    let rows = x.regroup(1..2, &[groups, x.shape[1].floor_div(groups)]).merge(2..x.rank() + 1);
    let Moments { centred, variance, .. } = Moments::of(&rows, [2]);
    let normal = centred * inverse_root(call, &variance);
    // Before opset 21 there was a scale for each group.
    let normal = if call.node.opset < 21 && call.name() == "GroupNormalization" {
        normal
    } else {
        normal.reshape(x.shape.clone())
    };
    let y = &normal * per_channel(call, 1, &normal)? + per_channel(call, 2, &normal)?;
    Ok(y.reshape(x.shape.clone()).cast(input.element))
}

fn mean_variance(call: &mut Call) -> Result<Tensor> {
    let x = call.floats()?;
    let named = axes_of(call.ints("axes").unwrap_or(&[0, 2, 3]), x.rank())?;
    let moments =
        Moments::of(&x.widened(), (0..x.rank()).filter(|axis| named.is_empty() || named.contains(axis)));
    Ok((moments.centred / (moments.variance.sqrt() + call.float("epsilon", 1e-9))).cast(x.element))
}

fn by_norm(call: &mut Call) -> Result<Tensor> {
    let input = call.floats()?;
    let (x, axes) = (input.widened(), [call.axis(-1, input.rank())?]);
    let norm = match call.int("p", 2) {
        1 => x.abs().sum(&axes),
        2 => root_of_squares(&x, &axes),
        other => return refuse(format!("`p` should be 1 or 2, not {other}")),
    };
    Ok((x / norm.unless(&norm.equals(0.0), 1.0)).cast(input.element))
}

fn local_response(call: &mut Call) -> Result<Tensor> {
    let (input, size) = (call.floats().and(call.ranked(0, 2..))?, call.positive("size")?);
    let x = input.widened();
    let mut coordinates = Vec::from_iter((1..=x.rank()).map(Coordinate::along));
    coordinates[1] = Coordinate::at(-(size - 1).floor_div(2)).plus(0, 1).plus(2, 1).guarded(true);
    let near =
        x.view([&[size], &x.shape[..]].concat(), coordinates, &[&Tensor::scalar(x.element, Size::ZERO)]);
    let energy = (&near * &near).sum(&[0]).squeeze(0) * (call.float("alpha", 1e-4) / size.value() as f64);
    Ok((&x / (energy + call.float("bias", 1.0)).powf(call.float("beta", 0.75))).cast(input.element))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("BatchNormalization", 7, 5, "epsilon:float momentum:float training_mode", Many(3, batch)),
    operator("GroupNormalization", 18, 3, "epsilon:float num_groups stash_type", One(in_groups)),
    operator("InstanceNormalization", 6, 3, "epsilon:float", One(in_groups)),
    operator("LRN", 1, 1, "alpha:float beta:float bias:float size", One(local_response)),
    operator("LayerNormalization", 17, 3, "axis epsilon:float stash_type:type", Many(3, layer)),
    operator("LpNormalization", 1, 1, "axis p", One(by_norm)),
    operator("MeanVarianceNormalization", 9, 1, "axes:ints epsilon:float", One(mean_variance)),
    operator("RMSNormalization", 23, 2, "axis epsilon:float stash_type", One(root_mean_square)),
];
