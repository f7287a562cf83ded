//! Integers that remember how they follow from a model's symbolic sizes.
//!
//! A shader may depend only on what holds for all values of the symbols, and takes the rest as arguments. Then a new
//! size finds its shaders compiled. A plan keeps its sizes in this form too, so most new sizes need no new trace.

mod symbols;

pub use symbols::{Symbols, Values};

use std::ops::{Add, Mul, Neg, Sub};

/// A factor times up to four symbols. Any other expression is a symbol of its own. Equal sizes have equal values in
/// every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    factor: i64,
    /// Descending, with zeros after the last.
    symbols: [u32; 4],
}

/// Whether `test` holds for their values. The plan then serves only runs with the same answer.
pub fn holds<const N: usize>(
    sizes: [Size; N],
    test: impl Fn([i64; N]) -> bool + Send + Sync + 'static,
) -> bool {
    Size::derived(sizes, move |values| test(values).into()).value() != 0
}

impl Size {
    pub const ZERO: Self = Self::of(0);
    pub const ONE: Self = Self::of(1);

    pub const fn of(value: i64) -> Self {
        Self { factor: value, symbols: [0; 4] }
    }

    fn of_symbol(symbol: u32) -> Self {
        Self { factor: 1, symbols: [symbol, 0, 0, 0] }
    }

    fn symbols(self) -> impl Iterator<Item = u32> {
        self.symbols.into_iter().take_while(|&symbol| symbol != 0)
    }

    /// `value`, which was worked out from the values of `origins`. It is fixed if they all are.
    pub fn following(origins: &[Self], value: i64) -> Self {
        origins
            .iter()
            .fold(Self::of(value), |size, &origin| Self::derived([size, origin], |[value, _]| value))
    }

    pub fn is_fixed(self) -> bool {
        self.symbols[0] == 0
    }

    pub fn fixed(self) -> Option<i64> {
        self.is_fixed().then_some(self.factor)
    }

    /// Whether it is a single symbol, as the length of a sequence is, and so is likely to be modest.
    pub fn is_plain_symbol(self) -> bool {
        self.factor == 1 && self.symbols[0] != 0 && self.symbols[1] == 0
    }

    /// Whether they have the same value in this run.
    pub fn equals(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self == other || holds([self, other], |[a, b]| a == b)
    }

    pub fn is_below(self, other: impl Into<Self>) -> bool {
        holds([self, other.into()], |[a, b]| a < b)
    }

    pub fn is_above(self, other: impl Into<Self>) -> bool {
        other.into().is_below(self)
    }

    /// The quotient, if there is no remainder whatever the symbols are.
    pub fn exact_div(self, divisor: Self) -> Option<Self> {
        let mut symbols = self.symbols;
        for symbol in divisor.symbols() {
            let position = symbols.iter().position(|&own| own == symbol)?;
            symbols.copy_within(position + 1.., position);
            symbols[3] = 0;
        }
        (self.factor.checked_rem(divisor.factor)? == 0)
            .then(|| Self { factor: self.factor / divisor.factor, symbols })
    }

    /// Rounds down. A divisor of zero gives zero.
    pub fn floor_div(self, divisor: impl Into<Self>) -> Self {
        fn rounded([a, b]: [i64; 2]) -> i64 {
            a.checked_div(b).map_or(0, |it| it - i64::from(a % b != 0 && (a < 0) != (b < 0)))
        }
        let divisor = divisor.into();
        self.exact_div(divisor).unwrap_or_else(|| Self::derived([self, divisor], rounded))
    }

    /// For a positive divisor.
    pub fn ceil_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self.exact_div(divisor).unwrap_or_else(|| (self - 1).floor_div(divisor) + 1)
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        fn least([a, b]: [i64; 2]) -> i64 {
            a.min(b)
        }
        let other = other.into();
        if self == other { self } else { Self::derived([self, other], least) }
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        fn greatest([a, b]: [i64; 2]) -> i64 {
            a.max(b)
        }
        let other = other.into();
        if self == other { self } else { Self::derived([self, other], greatest) }
    }

    /// In an order that does not depend on which is which.
    fn paired(self, other: Self) -> [Self; 2] {
        if (self.factor, self.symbols) < (other.factor, other.symbols) {
            [self, other]
        } else {
            [other, self]
        }
    }

    fn sum(self, other: Self) -> Self {
        match self.factor.checked_add(other.factor).filter(|_| self.symbols == other.symbols) {
            _ if self == Self::ZERO => other,
            _ if other == Self::ZERO => self,
            Some(0) => Self::ZERO,
            Some(factor) => Self { factor, ..self },
            None => Self::derived(self.paired(other), |[a, b]| a.wrapping_add(b)),
        }
    }

    fn times(self, other: Self) -> Self {
        let exact = || {
            let (factor, mut symbols) = (self.factor.checked_mul(other.factor)?, self.symbols);
            for symbol in other.symbols() {
                (symbols[3] == 0).then(|| symbols[3] = symbol)?;
                symbols.sort_unstable_by(|a, b| b.cmp(a));
            }
            Some(if factor == 0 { Self::ZERO } else { Self { factor, symbols } })
        };
        exact().unwrap_or_else(|| Self::derived(self.paired(other), |[a, b]| a.wrapping_mul(b)))
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self::of(value)
    }
}

/// Like a product, it wraps.
impl<T: Into<Size>> Add<T> for Size {
    type Output = Self;

    fn add(self, other: T) -> Self {
        self.sum(other.into())
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        self.times(other.into())
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

impl<T: Into<Size>> Sub<T> for Size {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + -other.into()
    }
}

pub fn product(sizes: &[Size]) -> Size {
    sizes.iter().fold(Size::ONE, |all, &size| all * size)
}

/// As [`product`], but it saturates.
pub fn count(sizes: &[Size]) -> Size {
    sizes.iter().fold(Size::ONE, |all, &size| Size::derived([all, size], |[a, b]| a.saturating_mul(b)))
}

pub fn have_same_count(a: &[Size], b: &[Size]) -> bool {
    let whole = product(a);
    whole == product(b) && !whole.is_fixed() || count(a).equals(count(b))
}

pub fn are_equal(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, &b)| a.equals(b))
}

/// The distance between neighbours along each axis, when the last axis is dense.
pub fn strides(shape: &[Size]) -> Vec<Size> {
    let (mut strides, mut stride) = (shape.to_vec(), Size::ONE);
    for size in strides.iter_mut().rev() {
        stride = stride * std::mem::replace(size, stride);
    }
    strides
}

pub fn shown(shape: &[Size]) -> String {
    format!("{:?}", Vec::from_iter(shape.iter().map(|size| size.value())))
}

/// Cuts two shapes of one count into runs of axes with equal counts, from the last axis to the first. Axes of size 1
/// are in no run unless it needs them.
pub fn matching_runs(a: &[Size], b: &[Size]) -> Vec<[std::ops::Range<usize>; 2]> {
    let (mut runs, mut ends) = (Vec::new(), [a.len(), b.len()]);
    loop {
        ends = [(a, ends[0]), (b, ends[1])].map(|(shape, end)| {
            shape[..end].iter().rposition(|&size| size != Size::ONE).map_or(0, |last| last + 1)
        });
        if ends == [0, 0] {
            return runs;
        }
        let start_in_b = |count| (0..ends[1]).rev().find(|&start| product(&b[start..ends[1]]) == count);
        let starts =
            (0..ends[0]).rev().find_map(|start| Some([start, start_in_b(product(&a[start..ends[0]]))?]));
        // A run of no cells says nothing of the counts before it.
        let starts = starts.filter(|&[i, j]| have_same_count(&a[..i], &b[..j])).unwrap_or([0, 0]);
        runs.push([starts[0]..ends[0], starts[1]..ends[1]]);
        ends = starts;
    }
}
