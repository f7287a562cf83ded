//! Sums of products over named axes.

use super::Lowering::One;
use super::call::{refuse, require};
use super::{ANY, Call, Operator, operator};
use crate::Result;
use crate::size::Size;
use crate::tensor::{Coordinate, MOST_AXES, Tensor};
use dreamc_formats::quoted;

/// A letter's byte. The axes of an ellipsis count up to `MOST_AXES`, so that they line up at their ends and sort first.
type Label = u8;

/// An ellipsis stands for `spare` axes.
fn labels(term: &str, spare: usize) -> Option<Vec<Label>> {
    let (before, after) =
        term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letters =
        |text: &str| text.bytes().all(|it| it.is_ascii_alphabetic()).then(|| text.as_bytes().to_vec());
    let unnamed = after.map_or(0..0, |_| (MOST_AXES - spare) as Label..MOST_AXES as Label);
    Some([letters(before)?, unnamed.collect(), letters(after.unwrap_or_default())?].concat())
}

/// With an axis for each of `all`, of size 1 where it has none. A label that comes twice takes the diagonal.
fn spread(x: &Tensor, own: &[Label], all: &[Label]) -> Option<Tensor> {
    let size = |label: &Label| own.iter().position(|it| it == label).map_or(Size::ONE, |axis| x.shape[axis]);
    let is_square = own.iter().zip(&x.shape).all(|(label, len)| size(label).equals(*len));
    let coordinates =
        own.iter().filter_map(|label| all.iter().position(|it| it == label)).map(Coordinate::along);
    (is_square && own.len() == x.rank())
        .then(|| x.view(all.iter().map(size).collect(), coordinates.collect(), &[]))
}

fn einsum(call: &mut Call) -> Result<Tensor> {
    let (inputs, equation) = (call.all_inputs()?, call.text("equation", "").replace(' ', ""));
    let wrong = || format!("the equation {} does not suit its inputs", quoted(&equation));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let each = left
        .split(',')
        .zip(&inputs)
        .map(|(term, x)| labels(term, x.rank().saturating_sub(term.len().saturating_sub(3))));
    let Some(terms) = each.collect::<Option<Vec<_>>>().filter(|_| left.split(',').count() == inputs.len())
    else {
        return refuse(wrong());
    };
    let (every, mut all) = (terms.concat(), terms.concat());
    all.sort_unstable();
    all.dedup();
    let is_unnamed = |label: &Label| usize::from(*label) < MOST_AXES;
    let is_single = |label: &Label| is_unnamed(label) || every.iter().filter(|&it| it == label).count() == 1;
    let result = match right {
        Some(term) => labels(term, all.iter().filter(|label| is_unnamed(label)).count()),
        None => Some(all.iter().copied().filter(is_single).collect()),
    };
    let Some(result) = result.filter(|it| it.len() <= MOST_AXES && all.len() <= 2 * MOST_AXES) else {
        return refuse(wrong());
    };
    require((0..result.len()).all(|k| all.contains(&result[k]) && !result[..k].contains(&result[k])), wrong)?;
    all.retain(|label| !result.contains(label));
    let all = [result.clone(), all].concat();
    let Some(factors) =
        inputs.iter().zip(&terms).map(|(x, own)| spread(&x.widened(), own, &all)).collect::<Option<Vec<_>>>()
    else {
        return refuse(wrong());
    };

    // Each axis is summed over as soon as no later factor has it.
    let (summed, mut total) = (result.len()..all.len(), factors[0].clone());
    for (k, next) in factors.iter().enumerate().skip(1) {
        let done = Vec::from_iter(
            summed.clone().filter(|&axis| terms[k + 1..].iter().all(|it| !it.contains(&all[axis]))),
        );
        let is_shared = |axis: &&usize| total.shape[**axis].equals(next.shape[**axis]);
        let (shared, own): (Vec<usize>, Vec<usize>) = done.iter().partition(is_shared);
        let clash = own.iter().any(|&axis| !total.shape[axis].equals(1) && !next.shape[axis].equals(1));
        require(!clash, wrong)?;
        let others = Vec::from_iter((0..all.len()).filter(|axis| !shared.contains(axis)));
        let [left, right] = [&total, next]
            .map(|x| x.sum(&own).permute(&[&others[..], &shared].concat()).merge(others.len()..all.len()));
        total =
            shared.iter().fold(left.contract(&right, call.target), |product, &axis| product.unsqueeze(axis));
    }
    Ok(total.sum(&Vec::from_iter(summed.clone())).regroup(summed, &[]).cast(inputs[0].element))
}

pub(super) const OPERATORS: &[Operator] = &[operator("Einsum", 12, ANY, "equation:text", One(einsum))];
