//! Convolutions, as products with the windows of their input.

use super::Lowering::{Many, One};
use super::call::require;
use super::windows::{Slide, described, per_axis, slides, windows};
use super::{Call, Operator, operator};
use crate::Result;
use crate::size::Size;
use crate::tensor::Tensor;

fn groups(call: &Call) -> Result<Size> {
    if call.int_if_any("group").is_some() { call.positive("group") } else { Ok(Size::ONE) }
}

/// `filters` has a row of channels by taps for each output of each of `groups`.
fn correlate(
    x: &Tensor,
    slides: &[Slide],
    filters: &Tensor,
    groups: Size,
    contract: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> Tensor {
    let (axes, terms) = (slides.len(), filters.shape[1]);
    let patches = windows(x, slides, &Tensor::scalar(x.element, 0.0)).regroup(1..2 + axes, &[groups, terms]);
    let shape =
        [&[Size::ONE, groups, filters.shape[0].floor_div(groups)], &vec![Size::ONE; axes][..], &[terms]]
            .concat();
    contract(&filters.reshape(shape), &patches.move_axis(2, 2 + axes).unsqueeze(2)).merge(1..3)
}

/// With no bias. `contract` does the sums.
pub(super) fn convolve(
    call: &Call,
    x: &Tensor,
    weights: &Tensor,
    contract: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> Result<Tensor> {
    let groups = groups(call)?;
    let fits = x.rank() > 2
        && weights.rank() == x.rank()
        && (weights.shape[1] * groups).value() == x.shape[1].value()
        && weights.shape[0].value() % groups.value() == 0;
    require(fits, || unsuited(weights, x, groups))?;
    Ok(correlate(x, &slides(call, x, &weights.shape[2..])?, &weights.merge(1..x.rank()), groups, contract))
}

fn unsuited(weights: &Tensor, x: &Tensor, groups: Size) -> String {
    format!("the weights {} do not suit {} in {} groups", weights.described(), x.described(), groups.value())
}

pub(super) fn with_bias(y: Tensor, bias: Option<Tensor>) -> Tensor {
    bias.map_or(y.clone(), |bias| &y + bias.widened().reshape(vec![y.shape[1]]).along(1, y.rank()))
}

fn convolution(call: &mut Call) -> Result<Tensor> {
    let (x, target) = (call.floats()?, call.target);
    let y =
        convolve(call, &x.widened(), &call.input(1)?.widened(), |left, right| left.contract(right, target))?;
    Ok(with_bias(y, call.optional(2)).cast(x.element))
}

/// The outputs that are equal modulo the stride are an ordinary convolution, with every so many taps. So no product is spent
/// on the zeros between the inputs.
fn transposed(call: &mut Call) -> Result<Tensor> {
    let input = call.floats().and(call.ranked(0, 3..))?;
    let (x, axes, groups) = (input.widened(), input.rank() - 2, groups(call)?);
    let mut weights = call.ranked(1, x.rank()..=x.rank())?.widened();
    let fits = weights.shape[0].value() == x.shape[1].value() && x.shape[1].value() % groups.value() == 0;
    require(fits, || unsuited(&weights, &x, groups))?;
    let (given, zero) = (described(call, &weights.shape[2..])?, Tensor::scalar(x.element, 0.0));
    let mut phases = Vec::new();
    for (k, slide) in given.iter().enumerate() {
        let (axis, stride, taps) = (2 + 2 * k, Size::of(slide.stride), slide.span().ceil_div(slide.stride));
        let dilated = weights
            .unsqueeze(axis + 1)
            .pad(axis + 1, Size::ZERO, slide.dilation.into(), &zero)
            .merge(axis..axis + 2);
        weights =
            dilated.pad(axis, Size::ZERO, taps * stride, &zero).regroup(axis..axis + 1, &[taps, stride]);
        let count = x.shape[2 + k] + (taps - 1);
        phases.push(Slide {
            taps,
            stride: 1,
            dilation: -1,
            before: Size::ZERO,
            count,
            is_guarded: taps != Size::ONE,
            ..*slide
        });
    }
    let weights = weights.regroup(0..1, &[groups, weights.shape[0].floor_div(groups)]);
    let order =
        [0, 2].into_iter().chain((0..axes).map(|k| 4 + 2 * k)).chain([1]).chain((0..axes).map(|k| 3 + 2 * k));
    let filters = weights.permute(&Vec::from_iter(order)).merge(2 + axes..3 + 2 * axes).merge(0..2 + axes);
    let by_phase = correlate(&x, &phases, &filters, groups, |left, right| left.contract(right, call.target));
    let sizes = Vec::from_iter(
        [groups * weights.shape[2]].into_iter().chain(given.iter().map(|slide| slide.stride.into())),
    );
    let order = [0, 1].into_iter().chain((0..axes).flat_map(|k| [2 + axes + k, 2 + k]));
    let mut y = by_phase.regroup(1..2, &sizes).permute(&Vec::from_iter(order));

    let (extra, mode) = (per_axis(call, "output_padding", axes, 0)?, call.text("auto_pad", "NOTSET"));
    let stated = call.ints("output_shape").map(|shape| &shape[shape.len().saturating_sub(axes)..]);
    let fits = |shape: &[i64]| shape.len() == axes && shape.iter().all(|&len| i32::try_from(len).is_ok());
    require(stated.is_none_or(fits), || format!("`output_shape` should be {axes} sizes"))?;
    for (k, slide) in given.iter().enumerate() {
        let (steps, spare) = (x.shape[2 + k] * slide.stride, slide.span() + (extra[k] - slide.stride));
        let (before, len) =
            match stated.map(|shape| Size::of(shape[k])).or(mode.starts_with("SAME").then_some(steps)) {
                Some(len) if mode == "SAME_UPPER" => ((steps - len + spare).max(0).floor_div(2), len),
                Some(len) => ((steps - len + spare).max(0).ceil_div(2), len),
                None => (slide.before, steps + (spare - slide.before - slide.after)),
            };
        y = y.merge(2 + k..4 + k).pad(2 + k, -before, len, &zero);
    }
    Ok(with_bias(y, call.optional(2)).cast(input.element))
}

fn causal(call: &mut Call) -> Result<Vec<Tensor>> {
    let (x, weights) = (call.floats().and(call.ranked(0, 3..=3))?, call.ranked(1, 3..=3)?);
    let dilation = if call.int_if_any("dilation").is_some() { call.positive("dilation")?.value() } else { 1 };
    let (taps, count, none) = (weights.shape[2], x.shape[2], Size::ZERO);
    let slide = Slide { taps, stride: 1, dilation, before: none, after: none, count, is_guarded: false };
    let state = [x.shape[0], x.shape[1], slide.span() - 1];
    let past =
        call.optional(3).map_or(Tensor::filled(x.element, &state, 0.0), |past| past.reshape(state.into()));
    let (history, filters) =
        (Tensor::concat(&[past, x.clone()], 2), weights.reshape(vec![x.shape[1], taps]).widened());
    let y = correlate(&history.widened(), &[slide], &filters, x.shape[1], |left, right| {
        left.contract(right, call.target)
    });
    let y = with_bias(y, call.optional(2));
    let y = if call.text("activation", "none") == "none" { y } else { &y * y.sigmoid() };
    Ok(vec![y.cast(x.element), history.slice(2, count, state[2])])
}

pub(super) const CONVOLUTION: &str = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations:ints group kernel_shape:ints pads:ints strides:ints";
const TRANSPOSED: &str = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations:ints group kernel_shape:ints pads:ints \
    strides:ints output_padding:ints output_shape:ints";

pub(super) const OPERATORS: &[Operator] = &[
    operator("CausalConvWithState", 27, 4, "activation=none|silu|swish dilation", Many(2, causal)),
    operator("Conv", 1, 3, CONVOLUTION, One(convolution)),
    operator("ConvTranspose", 1, 3, TRANSPOSED, One(transposed)),
];
