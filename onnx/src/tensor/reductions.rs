//! Sums, extremes and running totals.

use super::{Function, Number, Op, Tensor};
use crate::Element;
use crate::element::OnnxElement;
use crate::size::{self, Size};

/// A longer row is reduced in pieces, so that many threads share it and its later terms are not rounded away.
const TEAM_TERMS: i64 = 8192;
/// The same where one thread takes a piece.
const SERIAL_TERMS: i64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Sum,
    Product,
    Least,
    Greatest,
}

impl Combine {
    pub fn function(self) -> Function {
        match self {
            Self::Sum => Function::Add,
            Self::Product => Function::Multiply,
            Self::Least => Function::Least,
            Self::Greatest => Function::Greatest,
        }
    }

    pub fn identity(self, element: Element) -> Number {
        let number = match (self, element.is_float()) {
            (Self::Sum, _) => Number::from(0.0),
            (Self::Product, _) => Number::from(1.0),
            (Self::Least, true) => Number::from(f64::INFINITY),
            (Self::Greatest, true) => Number::from(f64::NEG_INFINITY),
            (Self::Least, false) => Number::Int(Size::of(element.range().1 as i64)),
            (Self::Greatest, false) => Number::Int(Size::of(element.range().0 as i64)),
        };
        number.cast(element)
    }
}

impl Tensor {
    /// `axes` ascend, and are kept with a size of 1.
    pub fn reduce(&self, combine: Combine, axes: &[usize]) -> Self {
        let (kept, rank) =
            (Vec::from_iter((0..self.rank()).filter(|axis| !axes.contains(axis))), self.rank());
        let shape =
            (0..rank).map(|axis| if axes.contains(&axis) { Size::ONE } else { self.shape[axis] }).collect();
        // Neighbouring threads should read neighbouring cells.
        let is_serial =
            self.shape.iter().rposition(|&size| size != Size::ONE).is_none_or(|last| !axes.contains(&last));
        let terms = if self.element == Element::Bool { self.cast(Element::U8) } else { self.widened() };
        let mut rows = terms.permute(&[&kept, axes].concat()).merge(kept.len()..rank);
        let most = if is_serial { SERIAL_TERMS } else { TEAM_TERMS };
        let mut is_long = rows.is_long(most);
        while is_long {
            rows = rows.in_pieces(most, combine).reduce_last(combine, is_serial);
            is_long = rows.shape[kept.len()].fixed().is_some_and(|len| len > most);
        }
        rows.reduce_last(combine, is_serial).cast(self.element).reshape(shape)
    }

    /// Whether its last axis may be longer than `most`. A plain symbol beside others is taken for a sequence's length.
    fn is_long(&self, most: i64) -> bool {
        let (len, rows) = (self.shape[self.rank() - 1], size::product(&self.shape[..self.rank() - 1]));
        len.fixed().map_or(rows.is_fixed() || !len.is_plain_symbol(), |len| len > most)
    }

    /// Its last axis as two, of which the second is at most `most` long.
    fn in_pieces(&self, most: i64, combine: Combine) -> Self {
        let last = self.rank() - 1;
        let pieces = self.shape[last].ceil_div(most).max(1);
        let (width, fill) =
            (self.shape[last].ceil_div(pieces), Self::scalar(self.element, combine.identity(self.element)));
        self.pad(last, Size::ZERO, pieces * width, &fill).regroup(last..last + 1, &[pieces, width])
    }

    /// A serial reduction is a loop in the thread that wants its result. Otherwise a team of threads shares each row.
    pub fn reduce_last(&self, combine: Combine, is_serial: bool) -> Self {
        let last = self.rank() - 1;
        match self.shape[last] {
            Size::ONE => self.squeeze(last),
            _ => {
                Self::new(self.element, self.shape[..last].into(), Op::Reduce { combine, is_serial }, &[self])
            }
        }
    }

    pub fn sum(&self, axes: &[usize]) -> Self {
        self.reduce(Combine::Sum, axes)
    }

    pub fn mean(&self, axes: &[usize]) -> Self {
        let count = axes.iter().fold(Size::ONE, |count, &axis| count * self.shape[axis]);
        (self.widened().sum(axes) / count).cast(self.element)
    }

    /// Its cells less the greatest along `axes`, whose exponentials cannot overflow.
    pub fn less_greatest(&self, axes: &[usize]) -> Self {
        self - self.detach().reduce(Combine::Greatest, axes)
    }

    pub fn softmax(&self, axes: &[usize]) -> Self {
        let weights = self.widened().less_greatest(axes).exp();
        (&weights * (1.0 / &weights.sum(axes))).cast(self.element)
    }

    pub fn log_softmax(&self, axes: &[usize]) -> Self {
        let shifted = self.widened().less_greatest(axes);
        (&shifted - shifted.exp().sum(axes).log()).cast(self.element)
    }

    /// Where along `axis` the first extreme is, or the last. A NaN counts as one.
    pub fn position_of(&self, extreme: Combine, axis: usize, is_last: bool) -> Self {
        let values = self.detach();
        let is_extreme = values.equals(values.reduce(extreme, &[axis])) | values.is_nan();
        let (choice, none) =
            if is_last { (Combine::Greatest, Size::ZERO) } else { (Combine::Least, self.shape[axis]) };
        Self::coordinates(&self.shape, axis).when(&is_extreme, none).reduce(choice, &[axis])
    }

    /// Each cell is combined with all before it along `axis`.
    pub fn scan(&self, combine: Combine, axis: usize) -> Self {
        let last = self.rank() - 1;
        let rows = self.widened().move_axis(axis, last);
        let scan = |rows: &Self| Self::new(rows.element, rows.shape.clone(), Op::Scan(combine), &[rows]);
        // A piece of a product could overflow by itself, after a zero.
        let totals = match combine != Combine::Product && rows.is_long(SERIAL_TERMS) {
            false => scan(&rows),
            true => {
                let pieces = scan(&rows.in_pieces(SERIAL_TERMS, combine));
                let ends =
                    pieces.remap(last + 1, Size::ONE, super::Coordinate::at(pieces.shape[last + 1] - 1), &[]);
                let before = scan(&ends.squeeze(last + 1)).shifted(last, combine).unsqueeze(last + 1);
                before.binary(combine.function(), pieces).merge(last..last + 2).slice(
                    last,
                    0,
                    rows.shape[last],
                )
            }
        };
        totals.move_axis(last, axis).cast(self.element)
    }

    /// Each cell moves on by one along `axis`, and the first is the identity.
    pub fn shifted(&self, axis: usize, combine: Combine) -> Self {
        self.pad(
            axis,
            Size::ONE,
            self.shape[axis],
            &Self::scalar(self.element, combine.identity(self.element)),
        )
    }
}
