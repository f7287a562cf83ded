//! Sums of multiples of digits of variables. Reshaping cuts and joins digits, so an index that only passes through
//! views in order comes out with no division.

use crate::size::Size;
use smallvec::SmallVec;
use std::fmt;

/// A variable of a shader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name(pub u32);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

/// `(variable / divisor) % modulus`.
#[derive(Clone, Copy, PartialEq)]
pub struct Digit {
    pub variable: Name,
    pub divisor: Size,
    pub modulus: Size,
    /// Whether the quotient is below the modulus anyway.
    pub is_top: bool,
}

#[derive(Clone)]
pub struct Index {
    pub offset: Size,
    pub terms: SmallVec<[(Size, Digit); 2]>,
}

impl Index {
    pub fn constant(offset: Size) -> Self {
        Self { offset, terms: SmallVec::new() }
    }

    /// Of a variable that is below `extent`.
    pub fn of(variable: Name, extent: Size) -> Self {
        let mut index = Self::constant(Size::ZERO);
        index.add_term(Size::ONE, Digit { variable, divisor: Size::ONE, modulus: extent, is_top: true });
        index
    }

    pub fn add(&mut self, other: &Self, factor: Size) {
        self.offset = self.offset + other.offset * factor;
        other.terms.iter().for_each(|&(own, digit)| self.add_term(own * factor, digit));
    }

    fn add_term(&mut self, factor: Size, digit: Digit) {
        if factor == Size::ZERO || digit.modulus == Size::ONE {
            return;
        }
        let join = |(factor, low): (Size, Digit), (next, high): (Size, Digit)| {
            let follows =
                low.variable == high.variable && !low.is_top && high.divisor == low.divisor * low.modulus;
            (follows && next == factor * low.modulus)
                .then(|| (factor, Digit { modulus: low.modulus * high.modulus, is_top: high.is_top, ..low }))
        };
        let new = (factor, digit);
        match self
            .terms
            .iter()
            .enumerate()
            .find_map(|(k, &old)| Some((k, join(old, new).or_else(|| join(new, old))?)))
        {
            Some((position, (factor, digit))) => {
                self.terms.remove(position);
                self.add_term(factor, digit);
            }
            None => self.terms.push(new),
        }
    }

    /// The number of a cell.
    pub fn flat(axes: &[Index], shape: &[Size]) -> Self {
        let (mut flat, mut stride) = (Self::constant(Size::ZERO), Size::ONE);
        for (index, &size) in axes.iter().zip(shape).rev() {
            flat.add(index, stride);
            stride = stride * size;
        }
        flat
    }

    /// The quotient and the remainder, if they are such sums too.
    pub fn divide(&self, size: Size) -> Option<(Self, Self)> {
        let offset = if self.offset == Size::ZERO { Size::ZERO } else { self.offset.exact_div(size)? };
        let (mut quotient, mut remainder) = (Self::constant(offset), Self::constant(Size::ZERO));
        let mut rest = SmallVec::<[_; 2]>::new();
        for &(factor, digit) in &self.terms {
            match factor.exact_div(size) {
                Some(factor) => quotient.add_term(factor, digit),
                None => rest.push((factor, digit)),
            }
        }
        // The rest must be the digits of a number, each above all that the lower ones can reach.
        let mut reach = Size::ONE;
        while !rest.is_empty() {
            let lowest =
                rest.iter().position(|low| rest.iter().all(|other| other.0.exact_div(low.0).is_some()))?;
            let (factor, digit) = rest.remove(lowest);
            factor.exact_div(reach).filter(|_| !factor.is_below(0))?;
            reach = factor * digit.modulus;
            if size.exact_div(reach).is_some() {
                remainder.add_term(factor, digit);
                continue;
            }
            let low = size.exact_div(factor).filter(|_| rest.is_empty())?;
            let high =
                digit.modulus.exact_div(low).or_else(|| digit.is_top.then(|| digit.modulus.ceil_div(low)))?;
            remainder.add_term(factor, Digit { modulus: low, is_top: false, ..digit });
            quotient.add_term(Size::ONE, Digit { divisor: digit.divisor * low, modulus: high, ..digit });
        }
        Some((quotient, remainder))
    }
}
