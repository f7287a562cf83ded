//! Attention, and the rotations that tell it of positions.

use super::Lowering::{Many, One};
use super::call::require;
use super::{Call, Operator, operator};
use crate::size::Size;
use crate::tensor::{Combine, MOST_CELLS, Tensor};
use crate::{Element, Result};

/// As batch, heads, steps and features. With three axes, the attribute `heads` says how many the last one holds.
fn by_heads(call: &Call, position: usize, heads: &str) -> Result<Tensor> {
    let x = call.ranked(position, 3..=4)?;
    if x.rank() == 4 {
        return Ok(x);
    }
    let heads = call.positive(heads)?;
    Ok(x.regroup(2..3, &[heads, x.shape[2].floor_div(heads)]).move_axis(2, 1))
}

/// With as many axes as the first input.
fn like_input(call: &Call, y: &Tensor) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(if x.rank() == 3 { y.move_axis(1, 2).merge(2..4) } else { y.clone() }.cast(x.element))
}

/// The scores, with minus infinity where a query may not look.
fn masked(call: &Call, mut scores: Tensor) -> Result<Tensor> {
    let (shape, never) = (scores.shape.clone(), f64::NEG_INFINITY);
    if let Some(mask) = call.optional(3).map(|mask| mask.with_rank(1)) {
        let (last, is_bool) = (mask.rank() - 1, mask.element == Element::Bool);
        require(!mask.shape[last].is_above(shape[3]), || {
            format!("the mask {} is too long", mask.described())
        })?;
        let mask = if is_bool { mask } else { mask.cast(scores.element) };
        let mask = mask
            .pad(last, Size::ZERO, shape[3], &Tensor::scalar(mask.element, if is_bool { 0.0 } else { never }))
            .broadcast(&shape);
        scores = if is_bool {
            scores.when(&mask, never)
        } else {
            (scores + &mask).unless(&mask.equals(never), never)
        };
    }
    let (keys, lens) =
        (Tensor::coordinates(&shape, 3), call.optional(6).map(|lens| lens.cast(Element::I32).along(0, 4)));
    if let Some(lens) = &lens {
        scores = scores.when(&keys.below(lens).broadcast(&shape), never);
    }
    let offset = match (call.optional(4), lens) {
        (Some(past), _) => Tensor::scalar(Element::I32, past.shape[2]),
        (None, Some(lens)) => lens - shape[2],
        (None, None) => Tensor::scalar(Element::I32, 0.0),
    };
    let ahead = keys - (Tensor::coordinates(&shape, 2) + offset);
    let window = |name: &str| {
        Some(call.int(name, -1)).filter(|&size| size >= 0).map(|size| Size::of(size.min(MOST_CELLS)))
    };
    if let Some(most) = if call.flag("is_causal") { Some(Size::ZERO) } else { window("right_window_size") } {
        scores = scores.when(&ahead.at_most(most).broadcast(&shape), never);
    }
    Ok(window("left_window_size")
        .map_or(scores.clone(), |most| scores.when(&ahead.at_least(-most).broadcast(&shape), never)))
}

fn attention(call: &mut Call) -> Result<Vec<Tensor>> {
    let (element, queries) = (call.floats()?.element, by_heads(call, 0, "q_num_heads")?);
    let with_past = |position: usize| {
        let new = by_heads(call, position, "kv_num_heads")?;
        call.optional(position + 3)
            .map_or(Ok(new.clone()), |_| Ok(Tensor::concat(&[call.ranked(position + 3, 4..=4)?, new], 2)))
    };
    let (keys, values): (Result<_>, Result<_>) = (with_past(1), with_past(2));
    let (keys, values) = (keys?, values?);
    // Each head of the keys serves several of the queries.
    let grouped = |x: &Tensor| x.regroup(1..2, &[keys.shape[1], x.shape[1].floor_div(keys.shape[1])]);
    let products = grouped(&queries.widened())
        .matmul(&keys.widened().transposed().unsqueeze(2), call.target)
        .merge(1..3);
    let scale = call.float_if_any("scale").map(|scale| Tensor::scalar(products.element, scale));
    let scores =
        &products * scale.unwrap_or_else(|| 1.0 / &Tensor::scalar(products.element, queries.shape[3]).sqrt());
    let capped = Some(call.float("softcap", 0.0))
        .filter(|&cap| cap != 0.0)
        .map_or(scores.clone(), |cap| (&scores / cap).tanh() * cap);
    let biased = masked(call, capped.clone())?;

    // A query that may look nowhere gets zeros.
    let logits = if call.element("softmax_precision") == Some(Element::F64) {
        biased.cast(Element::F64)
    } else {
        biased.clone()
    };
    let greatest = logits.detach().reduce(Combine::Greatest, &[3]);
    let weights = (&logits - greatest.unless(&greatest.equals(f64::NEG_INFINITY), 0.0)).exp();
    let total = weights.sum(&[3]);
    let chances = (weights * (1.0 / &total.unless(&total.equals(0.0), 1.0))).cast(products.element);
    let y = grouped(&chances)
        .matmul(&values.widened().cast(chances.element).unsqueeze(2), call.target)
        .merge(1..3);
    let stage = usize::try_from(call.int("qk_matmul_output_mode", 0))
        .ok()
        .and_then(|k| [scores, capped, biased, chances].get(k).cloned());
    Ok([like_input(call, &y)?, keys, values].into_iter().chain(stage.map(|it| it.cast(element))).collect())
}

fn rotary_embedding(call: &mut Call) -> Result<Tensor> {
    let x = call.floats().and(by_heads(call, 0, "num_heads"))?.widened();
    let turned =
        if call.flag("rotary_embedding_dim") { call.positive("rotary_embedding_dim")? } else { x.shape[3] };
    let (half, pairs_axis) = (turned.floor_div(2), if call.flag("interleaved") { 4 } else { 3 });
    let mut table = |position: usize| -> Result<Tensor> {
        let rows = match call.optional(3) {
            Some(steps) => call
                .ranked(position, 2..=2)
                .and_then(|it| Ok(it.take(0, &call.indices(&steps.with_rank(2), it.shape[0])?)))?,
            None => call.ranked(position, 3..=3)?,
        };
        Ok(rows.cast(x.element).unsqueeze(1).broadcast(&[&x.shape[..3], &[half]].concat()))
    };
    let (cosines, sines) = (table(1)?, table(2)?);
    let pairs = x
        .slice(3, 0, turned)
        .regroup(3..4, &if pairs_axis == 4 { [half, Size::of(2)] } else { [Size::of(2), half] });
    let (a, b) = (pairs.pick(pairs_axis, 0), pairs.pick(pairs_axis, 1));
    let parts = [&a * &cosines - &b * &sines, a * sines + b * cosines].map(|part| part.unsqueeze(pairs_axis));
    let rotated = Tensor::concat(&parts, pairs_axis).merge(3..5);
    like_input(call, &Tensor::concat(&[rotated, x.slice(3, turned, x.shape[3] - turned)], 3))
}

const ATTENTION: &str = "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size \
    scale:float softcap:float softmax_precision:type";

pub(super) const OPERATORS: &[Operator] = &[
    operator("Attention", 23, 7, ATTENTION, Many(4, attention)),
    operator("RotaryEmbedding", 23, 4, "interleaved num_heads rotary_embedding_dim", One(rotary_embedding)),
];
