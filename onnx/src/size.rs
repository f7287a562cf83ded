//! Integers that remember how they follow from a model's symbolic sizes.
//!
//! A model is traced anew for each shape of its inputs, so every size has a value. A shader may depend only on what
//! holds for all values of the symbols, and takes the rest as arguments. Then a new size finds its shaders compiled.

use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};
use std::ops::{Add, Mul, Neg, Sub};

/// Set in a symbol whose value is zero.
const IS_ZERO: u32 = 1;

/// A factor times up to four symbols. Any other expression is a symbol of its own, named by a hash. Equal sizes have
/// equal values, whatever the hashes do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    /// The value, without the symbols that are zero, so that those can be divided out again.
    magnitude: i64,
    factor: i64,
    /// Descending, with zeros after the last.
    symbols: [u32; 4],
}

impl Size {
    pub const ZERO: Self = Self::of(0);
    pub const ONE: Self = Self::of(1);

    pub const fn of(value: i64) -> Self {
        Self { magnitude: value, factor: value, symbols: [0; 4] }
    }

    pub fn symbol(name: impl Hash, value: i64) -> Self {
        let hash = FxBuildHasher.hash_one(name);
        let symbol = ((hash >> 32) as u32 ^ hash as u32).max(2) & !IS_ZERO | u32::from(value == 0);
        Self { magnitude: if value == 0 { 1 } else { value }, factor: 1, symbols: [symbol, 0, 0, 0] }
    }

    /// `value`, which `rule` made of `operands`.
    pub fn derived(rule: impl Hash, operands: &[Self], value: i64) -> Self {
        if operands.iter().all(|operand| operand.is_fixed()) {
            return Self::of(value);
        }
        let forms = operands.iter().map(|it| FxBuildHasher.hash_one(it.form()));
        Self::symbol(forms.fold(FxBuildHasher.hash_one(rule), |all, form| FxBuildHasher.hash_one((all, form))), value)
    }

    fn form(self) -> (i64, [u32; 4]) {
        (self.factor, self.symbols.map(|symbol| symbol & !IS_ZERO))
    }

    pub fn value(self) -> i64 {
        if self.symbols.iter().any(|symbol| symbol & IS_ZERO != 0) { 0 } else { self.magnitude }
    }

    pub fn is_fixed(self) -> bool {
        self.symbols[0] == 0
    }

    pub fn fixed(self) -> Option<i64> {
        self.is_fixed().then_some(self.magnitude)
    }

    /// Whether it is a single symbol, as the length of a sequence is, and so is likely to be modest.
    pub fn is_plain_symbol(self) -> bool {
        self.factor == 1 && self.symbols[0] != 0 && self.symbols[1] == 0
    }

    /// The quotient, if there is no remainder whatever the symbols are.
    pub fn exact_div(self, divisor: Self) -> Option<Self> {
        let mut symbols = self.symbols;
        for symbol in divisor.symbols.into_iter().take_while(|&symbol| symbol != 0) {
            let position = symbols.iter().position(|&own| own == symbol)?;
            symbols.copy_within(position + 1.., position);
            symbols[3] = 0;
        }
        let exactly = |a: i64, b: i64| (a.checked_rem(b)? == 0).then(|| a / b);
        let (magnitude, factor) = (exactly(self.magnitude, divisor.magnitude)?, exactly(self.factor, divisor.factor)?);
        (symbols[0] != 0 || magnitude == factor).then_some(Self { magnitude, factor, symbols })
    }

    /// Rounds down. A divisor of zero gives zero.
    pub fn floor_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let (a, b) = (self.value(), divisor.value());
        let quotient = a.checked_div(b).map_or(0, |it| it - i64::from(a % b != 0 && (a < 0) != (b < 0)));
        self.exact_div(divisor).unwrap_or_else(|| Self::derived("/", &[self, divisor], quotient))
    }

    /// For a positive divisor.
    pub fn ceil_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self.exact_div(divisor).unwrap_or_else(|| (self - 1).floor_div(divisor) + 1)
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self == other { self } else { Self::derived("min", &[self, other], self.value().min(other.value())) }
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self == other { self } else { Self::derived("max", &[self, other], self.value().max(other.value())) }
    }

    fn commuted(rule: &str, a: Self, b: Self, value: i64) -> Self {
        Self::derived(rule, &if a.form() < b.form() { [a, b] } else { [b, a] }, value)
    }

    fn exact_sum(self, other: Self) -> Option<Self> {
        let (magnitude, factor) = (self.magnitude.checked_add(other.magnitude)?, self.factor.checked_add(other.factor)?);
        match (magnitude, factor) {
            _ if self.symbols != other.symbols => None,
            (0, 0) => Some(Self::ZERO),
            (0, _) | (_, 0) => None,
            _ => Some(Self { magnitude, factor, ..self }),
        }
    }

    fn exact_product(self, other: Self) -> Option<Self> {
        let mut symbols = self.symbols;
        for symbol in other.symbols.into_iter().take_while(|&symbol| symbol != 0) {
            (symbols[3] == 0).then(|| symbols[3] = symbol)?;
            symbols.sort_unstable_by(|a, b| b.cmp(a));
        }
        let (magnitude, factor) = (self.magnitude.checked_mul(other.magnitude)?, self.factor.checked_mul(other.factor)?);
        Some(if factor == 0 { Self::ZERO } else { Self { magnitude, factor, symbols } })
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
        match other.into() {
            Self::ZERO => self,
            other if self == Self::ZERO => other,
            other => (self.exact_sum(other))
                .unwrap_or_else(|| Self::commuted("+", self, other, self.value().wrapping_add(other.value()))),
        }
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        self.exact_product(other).unwrap_or_else(|| Self::commuted("*", self, other, self.value().wrapping_mul(other.value())))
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

/// The value of [`product`], which here saturates.
pub fn count(sizes: &[Size]) -> i64 {
    sizes.iter().fold(1, |all: i64, size| all.saturating_mul(size.value()))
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
        ends = [(a, ends[0]), (b, ends[1])]
            .map(|(shape, end)| shape[..end].iter().rposition(|&size| size != Size::ONE).map_or(0, |last| last + 1));
        if ends == [0, 0] {
            return runs;
        }
        let start_in_b = |count| (0..ends[1]).rev().find(|&start| product(&b[start..ends[1]]) == count);
        let starts = (0..ends[0]).rev().find_map(|start| Some([start, start_in_b(product(&a[start..ends[0]]))?]));
        // A run of no cells says nothing of the counts before it.
        let starts = starts.filter(|&[i, j]| count(&a[..i]) == count(&b[..j])).unwrap_or([0, 0]);
        runs.push([starts[0]..ends[0], starts[1]..ends[1]]);
        ends = starts;
    }
}
