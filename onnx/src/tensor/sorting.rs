//! Sorts and scatters. Neither leaves anything to the order of threads, but for the roundings of a sum of floats.

use super::{Combine, Coordinate, Function, Op, Tensor};
use crate::Element;
use crate::size::Size;

impl Tensor {
    /// The positions along the last axis, in the order of their cells. Ties keep their order, and NaN is the greatest.
    ///
    /// It is a bitonic network in which every comparison has the same direction, so any length will do.
    pub fn sorting_order(&self, descends: bool) -> Self {
        let (last, keys) = (self.rank() - 1, self.detach().store());
        let (len, places) = (self.shape[last], Self::coordinates(&self.shape, last).broadcast(&self.shape));
        let mut order = places.store();
        for level in 0..Size::derived([len], |[len]| ((len.max(2) - 1).ilog2() + 1).into()).value() {
            for mask in [(2 << level) - 1].into_iter().chain((0..level).rev().map(|bit| 1 << bit)) {
                let partners = places.binary(Function::Xor, Size::of(mask).unfixed());
                let theirs = order.take_along(last, &partners);
                let (mine, other) = (keys.take_along(last, &order), keys.take_along(last, &theirs));
                let (low, high) = if descends { (&other, &mine) } else { (&mine, &other) };
                let precedes = |a: &Self, b: &Self| a.below(b) | (b.is_nan() & !a.is_nan());
                let leads = precedes(low, high) | (!precedes(high, low) & order.below(&theirs));
                order = order
                    .when(&(leads.equals(places.below(&partners)) | partners.at_least(len)), theirs)
                    .store();
            }
        }
        order
    }

    fn scattered(cells: Size, combine: Combine, indices: &Self, values: &Self) -> Self {
        Self::new(
            values.element,
            vec![cells],
            Op::Scatter(combine),
            &[indices, &values.reshape(indices.shape.clone())],
        )
    }

    /// For each of `cells`, the last position in `indices` that names it, or -1.
    pub fn last_naming(cells: Size, indices: &Self) -> Self {
        Self::scattered(cells, Combine::Greatest, indices, &(Self::iota(indices.count()) + 1.0)) - 1.0
    }

    /// Each cell of `updates` goes to the cell that `indices` numbers. Without `combine`, the last one for a cell stays.
    pub fn scatter(&self, indices: &Self, updates: &Self, combine: Option<Combine>) -> Self {
        let (old, cells, updates) = (self.flatten(), self.count(), updates.flatten());
        let new = match combine {
            None => {
                let last = Self::last_naming(cells, indices);
                old.when(&last.below(0.0), updates.take(0, &last))
            }
            Some(Combine::Sum) if matches!(self.element, Element::F16 | Element::F32) => (old.widened()
                + Self::scattered(cells, Combine::Sum, indices, &updates.widened()))
            .cast(self.element),
            Some(combine) => {
                let order = indices.flatten().sorting_order(false);
                let (sorted, len) = (indices.flatten().take(0, &order), updates.count());
                let first = Self::scalar(Element::I32, len - 1) - Self::last_naming(cells, &sorted.flip(0));
                let counts = (Self::last_naming(cells, &sorted) + 1.0 - &first).max(0.0);
                let terms = if self.element == Element::Bool { updates.cast(Element::U8) } else { updates };
                let runs = terms.take(0, &order).view(
                    vec![cells, len],
                    vec![Coordinate::looked_up().plus(1, 1)],
                    &[&first.unsqueeze(1)],
                );
                let totals = Self::new(
                    terms.element,
                    vec![cells],
                    Op::Reduce { combine, is_serial: true },
                    &[&runs, &counts],
                );
                old.cast(terms.element).binary(combine.function(), totals).cast(self.element)
            }
        };
        new.reshape(self.shape.clone())
    }
}
