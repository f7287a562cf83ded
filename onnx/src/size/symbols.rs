//! The symbols of one trace, with how each follows from earlier ones. They tell whether its plan suits other sizes.

use super::Size;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::any::TypeId;
use std::cell::RefCell;

type Rule = Box<dyn Fn(&[i64]) -> i64 + Send + Sync>;

struct Symbol {
    /// From the values of those before it. A size of an input has none.
    rule: Option<Rule>,
    /// Whether the trace has looked at its value, and so holds for no other.
    is_pinned: bool,
}

/// A symbol goes by its position here, counted from 1.
#[derive(Default)]
pub struct Symbols {
    symbols: Vec<Symbol>,
    values: Vec<i64>,
    by_origin: FxHashMap<(TypeId, SmallVec<[Size; 3]>), u32>,
}

thread_local! {
    /// Here, so that sizes can be plain values with the usual operators.
    static PRESENT: RefCell<Symbols> = RefCell::default();
}

/// What sizes are in one run.
pub enum Values {
    /// As in the trace that is under way.
    Traced,
    Other(Vec<i64>),
}

fn evaluate(size: Size, values: &[i64]) -> i64 {
    size.symbols().fold(size.factor, |all, symbol| all.wrapping_mul(values[symbol as usize - 1]))
}

impl Values {
    pub fn of(&self, size: Size) -> i64 {
        match self {
            Self::Traced => PRESENT.with_borrow(|present| evaluate(size, &present.values)),
            Self::Other(values) => evaluate(size, values),
        }
    }
}

impl Symbols {
    /// Ends this thread's trace, and begins another.
    pub fn take() -> Self {
        Self { by_origin: FxHashMap::default(), ..PRESENT.take() }
    }

    fn add(&mut self, rule: Option<Rule>, value: i64) -> u32 {
        self.symbols.push(Symbol { rule, is_pinned: false });
        self.values.push(value);
        self.values.len() as u32
    }

    /// Those of a run in which the sizes of the inputs are as `given`, if the trace would have gone the same way.
    pub fn replay(&self, given: impl Iterator<Item = (Size, i64)> + Clone) -> Option<Values> {
        let mut values = self.values.clone();
        for (size, value) in given.clone() {
            size.symbols().for_each(|symbol| values[symbol as usize - 1] = value);
        }
        for (position, Symbol { rule, is_pinned }) in self.symbols.iter().enumerate() {
            values[position] = rule.as_ref().map_or(values[position], |rule| rule(&values));
            if *is_pinned && values[position] != self.values[position] {
                return None;
            }
        }
        given
            .into_iter()
            .all(|(size, value)| evaluate(size, &values) == value)
            .then_some(Values::Other(values))
    }
}

impl Size {
    /// One of an input.
    pub fn symbol(value: i64) -> Self {
        Self::of_symbol(PRESENT.with_borrow_mut(|present| present.add(None, value)))
    }

    /// The same value, as a symbol that is like no other. So a shader takes it as an argument.
    pub fn unfixed(self) -> Self {
        let (value, rule) = (Values::Traced.of(self), Box::new(move |values: &[i64]| evaluate(self, values)));
        Self::of_symbol(PRESENT.with_borrow_mut(|present| present.add(Some(rule), value)))
    }

    /// What `rule` makes of the values of `operands`. It is a closure that captures nothing, so its type tells it from
    /// other rules.
    pub fn derived<const N: usize, F>(operands: [Self; N], rule: F) -> Self
    where
        F: Fn([i64; N]) -> i64 + Send + Sync + 'static,
    {
        const { assert!(size_of::<F>() == 0) };
        if operands.iter().all(|operand| operand.is_fixed()) {
            return Self::of(rule(operands.map(|operand| operand.factor)));
        }
        let origin = (TypeId::of::<F>(), SmallVec::from_slice(&operands));
        let rule = move |values: &[i64]| rule(operands.map(|operand| evaluate(operand, values)));
        Self::of_symbol(PRESENT.with_borrow_mut(|present| {
            present.by_origin.get(&origin).copied().unwrap_or_else(|| {
                let value = rule(&present.values);
                let symbol = present.add(Some(Box::new(rule)), value);
                *present.by_origin.entry(origin).or_insert(symbol)
            })
        }))
    }

    /// The plan then serves only runs in which it is the same. Where less will do, use [`super::holds`].
    pub fn value(self) -> i64 {
        self.fixed().unwrap_or_else(|| {
            PRESENT.with_borrow_mut(|present| {
                self.symbols().for_each(|symbol| present.symbols[symbol as usize - 1].is_pinned = true);
                evaluate(self, &present.values)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_serves_the_sizes_for_which_all_that_it_asked_has_the_same_answer() {
        let (batch, len) = (Size::symbol(2), Size::symbol(10));
        let tiles = batch * (len + 1).ceil_div(4);
        assert!(len.is_below(100));
        assert_eq!(batch.value(), 2);
        let symbols = Symbols::take();
        let replay = |given: &[(Size, i64)]| symbols.replay(given.iter().copied()).map(|it| it.of(tiles));
        assert_eq!(replay(&[(batch, 2), (len, 10)]), Some(6));
        assert_eq!(replay(&[(batch, 2), (len, 99)]), Some(50));
        assert_eq!(replay(&[(batch, 2), (len, 100)]), None);
        assert_eq!(replay(&[(batch, 3), (len, 10)]), None);
        assert_eq!(replay(&[(batch, 2), (len, 10), (len, 11)]), None);
    }
}
