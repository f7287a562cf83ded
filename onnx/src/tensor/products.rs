//! Sums of products, of which matrix products and convolutions are made.

use super::{Combine, Op, Tensor};
use crate::Element;
use crate::element::OnnxElement;
use crate::size::{self, Size};
use crate::target::Target;

/// With no more rows or columns, and no more terms than these, a tile would be mostly empty.
const THIN_SIDE: i64 = 2;
const FEW_TERMS: i64 = 64;
/// So many products of two differences of bytes have an exact sum in `float`.
const EXACT_BYTE_TERMS: i64 = 256;

/// Which factors move along an axis of a product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Batch,
    /// The left one.
    Row,
    /// The right one.
    Column,
}

impl Role {
    /// Those of `items`, which has one for each axis, that belong to the axes with this role.
    pub fn pick<T: Clone>(self, roles: &[Role], items: &[T]) -> Vec<T> {
        items.iter().zip(roles).filter(|(_, role)| **role == self).map(|(item, _)| item.clone()).collect()
    }
}

/// A tensor as the cells of another, which is dense.
pub struct Strided {
    pub base: Tensor,
    pub start: Size,
    pub strides: Vec<Size>,
}

impl Tensor {
    /// The two have the same rank, and broadcast but for their last axes, which are summed over.
    pub fn contract(&self, right: &Self, target: Target) -> Self {
        let (left, last) = (self, self.rank() - 1);
        let (terms, shape) =
            (left.shape[last], super::common_shape(&[&left.shape[..last], &right.shape[..last]]));
        let fits =
            left.element == right.element && left.element != Element::Bool && terms.equals(right.shape[last]);
        let Some(shape) = shape.ok().filter(|_| fits) else {
            let fault = format!(
                "{} and {} cannot be multiplied over their last axes",
                left.described(),
                right.described()
            );
            return Self::blame(&[left, right], left.shape[..last].into(), fault);
        };
        let role = |axis: usize| match (left.shape[axis], right.shape[axis]) {
            (_, Size::ONE) => Role::Row,
            (Size::ONE, _) => Role::Column,
            _ => Role::Batch,
        };
        let roles = Vec::from_iter((0..last).map(role));
        let (element, [left, right]) = (left.element, [left, right].map(Self::widened));
        let is_thin = |role: Role| {
            size::product(&role.pick(&roles, &shape)).fixed().is_some_and(|len| len <= THIN_SIDE)
        };
        let is_brief = terms.fixed().is_some_and(|terms| {
            terms <= 1 || terms <= FEW_TERMS && (is_thin(Role::Row) || is_thin(Role::Column))
        });
        let has_tiles =
            left.element == Element::F32 || !target.is_cpu && !target.is_taped && !element.is_narrow();
        if is_brief || !has_tiles {
            let whole = [&shape[..], &[terms]].concat();
            return (left.broadcast(&whole) * right.broadcast(&whole))
                .reduce_last(Combine::Sum, true)
                .cast(element);
        }
        let axes = Vec::from_iter(0..last);
        let factors = [(left, Role::Row), (right, Role::Column)].map(|(factor, own)| {
            let kept = [Role::Batch.pick(&roles, &axes), own.pick(&roles, &axes)].concat();
            let sizes =
                (0..=last).map(|axis| if kept.contains(&axis) { shape[axis] } else { factor.shape[axis] });
            let others = axes.iter().filter(|axis| !kept.contains(axis));
            let order = Vec::from_iter(others.chain(&kept).copied().chain([last]));
            factor.broadcast(&Vec::from_iter(sizes)).permute(&order).regroup(0..last - kept.len(), &[])
        });
        Self::new(factors[0].element, shape, Op::Product(roles), &[&factors[0], &factors[1]]).cast(element)
    }

    /// The same for `int`s that are differences of two bytes. The CPU's quick product takes only floats.
    pub fn contract_bytes(&self, right: &Self, target: Target) -> Self {
        let last = self.rank() - 1;
        if !target.is_cpu || !self.shape[last].equals(right.shape[last]) {
            return self.contract(right, target);
        }
        let pieces = self.shape[last].ceil_div(EXACT_BYTE_TERMS).max(1);
        let (width, zero) = (self.shape[last].ceil_div(pieces), Self::scalar(Element::F32, 0.0));
        let [left, right] = [self, right].map(|factor| {
            let padded = factor.cast(Element::F32).pad(last, Size::ZERO, pieces * width, &zero);
            padded.regroup(last..last + 1, &[pieces, width]).move_axis(last, 0)
        });
        left.contract(&right, target).cast(Element::I32).sum(&[0]).squeeze(0)
    }

    /// As NumPy's `matmul`, with `contract` to do the sums.
    pub fn matmul_by(&self, right: &Self, contract: impl Fn(&Self, &Self) -> Self) -> Self {
        let inner = |it: &Self, back: usize| it.shape.get(it.rank().saturating_sub(back)).copied();
        if !inner(self, 1).zip(inner(right, 2)).is_some_and(|(own, other)| own.equals(other)) {
            let fault = format!("{} cannot be multiplied by {}", self.described(), right.described());
            return Self::blame(&[self, right], self.shape.clone(), fault);
        }
        let rank = self.rank().max(right.rank()).max(2);
        let columns = if right.rank() == 1 { right.clone() } else { right.transposed() };
        let product =
            contract(&self.with_rank(rank).unsqueeze(rank - 1), &columns.with_rank(rank).unsqueeze(rank - 2));
        let product = if right.rank() == 1 { product.squeeze(rank - 1) } else { product };
        if self.rank() == 1 { product.squeeze(rank - 2) } else { product }
    }

    pub fn matmul(&self, right: &Self, target: Target) -> Self {
        self.matmul_by(right, |left, right| left.contract(right, target))
    }

    /// Looks through as many views as strides can describe, with a cell for each index along which they move.
    pub fn strided(&self) -> Strided {
        let mut chain = vec![self.clone()];
        while let Some(last) = chain.last().filter(|it| it.op.is_view() && it.stored().is_none()) {
            chain.push(last.operand(0));
        }
        let dense = |base: &Self| Strided {
            base: base.clone(),
            start: Size::ZERO,
            strides: size::strides(&base.shape),
        };
        let mut found = dense(&chain[chain.len() - 1]);
        for pair in chain.windows(2).rev() {
            found = pair[0].restrided(&pair[1].shape, found).unwrap_or_else(|| dense(&pair[0]));
        }
        found
    }

    fn restrided(&self, source: &[Size], of_source: Strided) -> Option<Strided> {
        let (mut start, mut strides) = (of_source.start, vec![Size::ZERO; self.rank()]);
        match &self.op {
            Op::View(coordinates) => {
                for (coordinate, &stride) in coordinates.iter().zip(&of_source.strides) {
                    if coordinate.has_lookup || coordinate.is_guarded || coordinate.steps.len() > 1 {
                        return None;
                    }
                    start = start + coordinate.start * stride;
                    coordinate
                        .steps
                        .iter()
                        .for_each(|&(axis, step)| strides[axis] = strides[axis] + step * stride);
                }
            }
            Op::Broadcast => {
                (0..self.rank())
                    .filter(|&k| source[k] != Size::ONE)
                    .for_each(|k| strides[k] = of_source.strides[k]);
            }
            _ => {
                for [old, new] in size::matching_runs(source, &self.shape) {
                    let mut long = old.rev().filter(|&axis| source[axis] != Size::ONE);
                    let Some(innermost) = long.next() else { continue };
                    let unit = of_source.strides[innermost];
                    long.try_fold(unit * source[innermost], |next, axis| {
                        (of_source.strides[axis] == next).then(|| next * source[axis])
                    })?;
                    let dense = size::strides(&self.shape[new.clone()]);
                    new.zip(dense).for_each(|(axis, stride)| strides[axis] = stride * unit);
                }
            }
        }
        Some(Strided { start, strides, ..of_source })
    }
}
