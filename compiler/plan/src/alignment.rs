//! What is known of the low bits of indices.

use dreamc_ir::{Binary, Function, Inst, Op, Type, Value, walk};
use rustc_hash::FxHashMap;

/// A constant is split off an index only while the sum cannot wrap back into range.
const LARGEST_OFFSET: i128 = 1 << 28;

#[derive(Default)]
pub(crate) struct Alignment {
    /// How many of an I32's low bits are surely zero.
    zeros: FxHashMap<Value, u32>,
    /// The value and the constant that an I32 is the sum of.
    sums: FxHashMap<Value, (Value, i128)>,
}

impl Alignment {
    pub fn of(function: &Function, insts: &[Inst]) -> Self {
        let mut known = Self::default();
        walk(insts, &mut |inst| known.note(function, inst));
        known
    }

    fn note(&mut self, function: &Function, inst: &Inst) {
        let Some(&result) = inst.results.first().filter(|&&result| function.ty(result) == Type::I32) else {
            return;
        };
        let arg = |k: usize| self.zeros(function, inst.args[k]);
        let zeros = match inst.op {
            Op::Binary(
                Binary::Add | Binary::Subtract | Binary::Or | Binary::Min | Binary::Max | Binary::Remainder,
            ) => arg(0).min(arg(1)),
            Op::Binary(Binary::Multiply) => arg(0) + arg(1),
            Op::Binary(Binary::And) => arg(0).max(arg(1)),
            Op::Binary(Binary::ShiftLeft) => {
                arg(0) + function.integer(inst.args[1]).map_or(0, |by| by as u32 % 32)
            }
            Op::Select => arg(1).min(arg(2)),
            _ => return,
        };
        self.zeros.insert(result, zeros.min(32));
        if let (Op::Binary(Binary::Add), Some(added)) = (&inst.op, function.integer(inst.args[1])) {
            let (base, offset) = self.sums.get(&inst.args[0]).copied().unwrap_or((inst.args[0], 0));
            if (offset + added).abs() < LARGEST_OFFSET {
                self.sums.insert(result, (base, offset + added));
            }
        }
    }

    fn zeros(&self, function: &Function, value: Value) -> u32 {
        match function.integer(value) {
            Some(known) => (known as i32).trailing_zeros(),
            None => self.zeros.get(&value).copied().unwrap_or(0),
        }
    }

    /// `unit` is a power of two.
    pub fn is_multiple(&self, function: &Function, value: Value, unit: u32) -> bool {
        self.zeros(function, value) >= unit.ilog2()
    }

    /// `value` as the sum of another, unless it is a constant, and a constant.
    pub fn parts(&self, function: &Function, value: Value) -> (Option<Value>, i32) {
        match (function.integer(value), self.sums.get(&value)) {
            (Some(known), _) => (None, known as i32),
            (None, Some(&(base, offset))) => (Some(base), offset as i32),
            (None, None) => (Some(value), 0),
        }
    }
}
