//! What must hold in each step of a fast loop, and the guesses about branches that lead to it.

use super::induction::{Affine, Induction};
use super::stops;
use dreamc_ir::{
    Binary, Compare, Constant, Function, HeapLayoutId, Inst, Op, Type, Unary, Value, count_insts, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A branch is expected to take the side that has more than this many times the other's code.
const LOPSIDED: usize = 4;

/// One end of an interval. The values in it are invariant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Number(i64),
    /// A 32-bit integer, plus a number.
    After(Value, i64),
    /// Of an array or a buffer.
    Length(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precondition {
    /// From `form` to `form + width`, without wrapping, all is at least `low` and below `high`.
    Within { form: Affine, width: i64, low: End, high: End },
    /// `form`, whose stride is 1, is not this invariant value.
    Avoids(Affine, Value),
    /// An invariant `Bool` has this value.
    Is(Value, bool),
    /// An invariant object has elements, of this layout. The variants of a union share a slot, so under a
    /// branch it may be any object.
    Holds(Value, HeapLayoutId),
    /// Two invariant objects are not the same.
    Differ(Value, Value),
    /// The worker has sums of its own for a buffer, if the buffer can have any.
    Summed(Value),
}

impl Precondition {
    pub(super) fn values(self) -> Vec<Value> {
        let of_end = |end| match end {
            End::Number(_) => None,
            End::After(value, _) | End::Length(value) => Some(value),
        };
        match self {
            Self::Within { form, low, high, .. } => {
                form.core.into_iter().chain(of_end(low)).chain(of_end(high)).collect()
            }
            Self::Avoids(form, value) => form.core.into_iter().chain([value]).collect(),
            Self::Differ(one, other) => vec![one, other],
            Self::Is(value, _) | Self::Holds(value, _) | Self::Summed(value) => vec![value],
        }
    }
}

pub(super) struct Preconditions<'a> {
    function: &'a Function,
    induction: &'a Induction<'a>,
    /// The instruction that gives each `Bool`, and which of its results that is.
    conditions: FxHashMap<Value, (&'a Inst, usize)>,
    visited: FxHashSet<Value>,
    pub list: Vec<Precondition>,
    /// The conditions that the preconditions decide.
    pub decided: FxHashMap<Value, bool>,
}

impl<'a> Preconditions<'a> {
    /// Expects `again` to be true, and each lopsided branch to take its longer side.
    pub fn guess(
        function: &'a Function,
        induction: &'a Induction,
        insts: &'a [Inst],
        again: Option<Value>,
    ) -> Self {
        let (visited, list, decided, mut conditions) = Default::default();
        walk(insts, &mut |inst| {
            let results = inst.results.iter().enumerate();
            let flags = results.filter(|&(_, &result)| function.ty(result) == Type::BOOL);
            FxHashMap::extend(&mut conditions, flags.map(|(position, &result)| (result, (inst, position))));
        });
        let mut preconditions = Self { function, induction, conditions, visited, list, decided };
        if let Some(again) = again {
            preconditions.expect(again, true);
        }
        preconditions.guess_branches(insts);
        preconditions
    }

    fn guess_branches(&mut self, insts: &[Inst]) {
        for inst in insts.iter().filter(|inst| inst.op == Op::If) {
            let [yes, no] = [0, 1].map(|side| &inst.regions[side]);
            let [long_yes, long_no] = [(yes, no), (no, yes)].map(|(side, other)| {
                !stops(side)
                    && (stops(other) || count_insts(&side.insts) > LOPSIDED * count_insts(&other.insts))
            });
            if long_yes || long_no {
                self.expect(inst.args[0], long_yes);
            }
            inst.regions.iter().filter(|side| !stops(side)).for_each(|side| self.guess_branches(&side.insts));
        }
    }

    /// Decides as much of `condition` as can be. A wrong guess only shortens the fast loop.
    fn expect(&mut self, condition: Value, holds: bool) {
        let condition = self.induction.original(condition);
        if self.function.constant(condition).is_some() || !self.visited.insert(condition) {
            return;
        }
        if self.induction.is_invariant(condition) {
            self.decided.insert(condition, holds);
            return self.add(Precondition::Is(condition, holds));
        }
        let Some(&(inst, position)) = self.conditions.get(&condition) else { return };
        match inst.op {
            Op::Unary(Unary::Not) => self.expect(inst.args[0], !holds),
            Op::Binary(op @ (Binary::And | Binary::Or)) if holds == (op == Binary::And) => {
                inst.args.iter().for_each(|&operand| self.expect(operand, holds));
            }
            Op::If | Op::Select => {
                let yields = [0, 1].map(|side| {
                    inst.regions.get(side).map_or_else(|| inst.args[1 + side], |it| it.yields[position])
                });
                let is_opposite =
                    |&value: &Value| self.function.constant(value) == Some(Constant::bool(!holds));
                if let Some(avoided) = yields.iter().position(is_opposite) {
                    self.expect(inst.args[0], avoided == 1);
                    self.expect(yields[1 - avoided], holds);
                }
            }
            Op::Compare(op) if self.induction.is_word(inst.args[0]) => {
                // What moves is seldom equal to what does not.
                let holds = op == Compare::NotEqual || op != Compare::Equal && holds;
                let op = if holds { op } else { op.inverted() };
                let [x, y] = [inst.args[0], inst.args[1]];
                if let Some(precondition) =
                    self.comparison(op, x, y).or_else(|| self.comparison(op.mirrored(), y, x))
                {
                    self.decided.insert(condition, holds);
                    self.add(precondition);
                }
            }
            _ => {}
        }
    }

    fn comparison(&self, op: Compare, moving: Value, fixed: Value) -> Option<Precondition> {
        let form = self.induction.get(moving).filter(|form| form.stride.is_some())?;
        let fixed =
            Some(self.induction.original(fixed)).filter(|&fixed| self.induction.is_invariant(fixed))?;
        let least = if self.function.ty(moving) == Type::I32 { i32::MIN.into() } else { 0 };
        let (bottom, top) = (End::Number(least), End::Number(least + (1 << 32)));
        let (low, high) = match op {
            Compare::Less => (bottom, End::After(fixed, 0)),
            Compare::LessEqual => (bottom, End::After(fixed, 1)),
            Compare::Greater => (End::After(fixed, 1), top),
            Compare::GreaterEqual => (End::After(fixed, 0), top),
            Compare::NotEqual if form.stride == Some(1) => return Some(Precondition::Avoids(form, fixed)),
            Compare::Equal | Compare::NotEqual => return None,
        };
        Some(Precondition::Within { form, width: 0, low, high })
    }

    /// Neighbouring indices share one precondition.
    pub fn add(&mut self, precondition: Precondition) {
        for known in &mut self.list {
            match (known, precondition) {
                (
                    Precondition::Within { form, width, low, high },
                    Precondition::Within { form: other, low: other_low, high: other_high, .. },
                ) if (form.core, *low, *high) == (other.core, other_low, other_high) => {
                    let last = (i64::from(form.offset) + *width).max(other.offset.into());
                    form.offset = form.offset.min(other.offset);
                    *width = last - i64::from(form.offset);
                    return;
                }
                (known, _) if *known == precondition => return,
                _ => {}
            }
        }
        self.list.push(precondition);
    }
}
