//! The evaluator's numbers, and the memory that holds them.

use std::cell::RefCell;
use std::rc::Rc;

/// A value of any type, with its gradient if a derivative is being taken.
#[derive(Clone, Default)]
pub struct Number {
    pub value: f64,
    /// The slope along each input that it depends on.
    pub slopes: Vec<(usize, f64)>,
    /// A bound on every partial sum, in any order, of the terms of its slopes or of an atomic sum.
    pub reach: f64,
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}

impl Number {
    pub fn input(value: f64, input: usize) -> Self {
        Self { value, slopes: vec![(input, 1.0)], reach: 1.0 }
    }

    /// The chain rule, for a function with this `value` and these `partials`.
    pub fn chain(value: f64, operands: &[Self], partials: &[f64]) -> Self {
        let mut result = Self::from(value);
        for (operand, partial) in operands.iter().zip(partials) {
            result.reach += operand.reach * partial.abs().max(1.0);
            for &(input, slope) in &operand.slopes {
                match result.slopes.iter_mut().find(|known| known.0 == input) {
                    Some(known) => known.1 += slope * partial,
                    None => result.slopes.push((input, slope * partial)),
                }
            }
        }
        result
    }

    pub fn slope(&self, input: usize) -> f64 {
        self.slopes.iter().find(|known| known.0 == input).map_or(0.0, |known| known.1)
    }

    /// Whether `float` arithmetic must arrive at just this. Ties in `min` and `max` make halves, so
    /// quarters are allowed. That leaves two bits of a `float` to spare.
    pub fn is_exact(&self) -> bool {
        let fits = |x: f64| x.abs() <= f64::from(1 << 20) && (4.0 * x).fract() == 0.0;
        fits(self.value) && fits(self.reach.ceil()) && self.slopes.iter().all(|known| fits(known.1))
    }
}

/// The scalars of a variable or a buffer. Those past the end of `cells` are `rest`.
struct Storage {
    cells: RefCell<Vec<Number>>,
    rest: f64,
}

/// The first scalar of a variable, field or element; or nowhere, outside of an array.
#[derive(Clone, Default)]
pub struct Pointer(Option<(Rc<Storage>, usize)>);

impl Pointer {
    pub fn to(cells: impl IntoIterator<Item = impl Into<Number>>, rest: f64) -> Self {
        let cells = RefCell::new(cells.into_iter().map(Into::into).collect());
        Self(Some((Rc::new(Storage { cells, rest }), 0)))
    }

    pub fn offset(&self, by: usize) -> Self {
        Self(self.0.clone().map(|(storage, start)| (storage, start + by)))
    }

    /// In an array of `length` elements, with `stride` scalars each.
    pub fn element(&self, index: f64, length: usize, stride: usize) -> Self {
        let is_inside = (0.0..length as f64).contains(&index);
        if is_inside { self.offset(index as usize * stride) } else { Self::default() }
    }

    /// How many scalars a buffer has.
    pub fn scalars(&self) -> usize {
        self.0.as_ref().map_or(0, |(storage, _)| storage.cells.borrow().len())
    }

    pub fn get(&self) -> Number {
        let Some((storage, at)) = &self.0 else { return Number::default() };
        storage.cells.borrow().get(*at).cloned().unwrap_or(storage.rest.into())
    }

    pub fn set(&self, number: impl Into<Number>) {
        let Some((storage, at)) = &self.0 else { return };
        let mut cells = storage.cells.borrow_mut();
        if cells.len() <= *at {
            cells.resize(at + 1, storage.rest.into());
        }
        cells[*at] = number.into();
    }

    pub fn get_all(&self, count: usize) -> Vec<Number> {
        (0..count).map(|k| self.offset(k).get()).collect()
    }

    pub fn set_all(&self, numbers: impl IntoIterator<Item = impl Into<Number>>) {
        numbers.into_iter().enumerate().for_each(|(k, number)| self.offset(k).set(number));
    }
}
