//! The intervals that I32 values lie in.

use dreamc_ir::{Binary, Builtin, Function, Inst, Op, Type, Value};
use rustc_hash::FxHashMap;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: i64,
    pub high: i64,
}

impl Range {
    const ANY: Range = Range { low: i32::MIN as i64, high: i32::MAX as i64 };

    /// Arithmetic that may wrap can give anything.
    fn new(low: i64, high: i64) -> Self {
        if low < Self::ANY.low || high > Self::ANY.high { Self::ANY } else { Self { low, high } }
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Whether it holds nothing but valid indices of `len` cells.
    pub fn indexes(self, len: u32) -> bool {
        self.low >= 0 && self.high < i64::from(len)
    }
}

#[derive(Default)]
pub struct Ranges {
    known: FxHashMap<Value, Range>,
}

impl Ranges {
    pub fn of(function: &Function) -> Self {
        let mut ranges = Self::default();
        ranges.note_all(function, &function.body.insts);
        ranges
    }

    fn note_all(&mut self, function: &Function, insts: &[Inst]) {
        for inst in insts {
            if inst.op == Op::Repeat {
                self.note_step(function, inst);
            }
            inst.regions.iter().for_each(|region| self.note_all(function, &region.insts));
            self.note(function, inst);
        }
    }

    /// The range of an I32 value.
    pub fn get(&self, function: &Function, value: Value) -> Range {
        match function.integer(value) {
            Some(known) => Range::new(known as i64, known as i64),
            None => self.known.get(&value).copied().unwrap_or(Range::ANY),
        }
    }

    /// Takes in the step of a `Repeat`, before its body.
    pub(crate) fn note_step(&mut self, function: &Function, repeat: &Inst) {
        let count = self.get(function, repeat.args[0]);
        self.known.insert(repeat.regions[0].params[0], Range::new(0, (count.high - 1).max(0)));
    }

    /// Takes in the results of `inst`, after its regions.
    pub(crate) fn note(&mut self, function: &Function, inst: &Inst) {
        for (position, &result) in inst.results.iter().enumerate() {
            if function.ty(result) == Type::I32
                && let Some(range) = self.result(function, inst, position)
            {
                self.known.insert(result, range);
            }
        }
    }

    fn result(&self, function: &Function, inst: &Inst, position: usize) -> Option<Range> {
        let arg = |k: usize| self.get(function, inst.args[k]);
        Some(match inst.op {
            Op::Binary(op) => binary(op, arg(0), arg(1))?,
            Op::Select => arg(1).union(arg(2)),
            Op::If => {
                let branch = |k: usize| self.get(function, inst.regions[k].yields[position]);
                branch(0).union(branch(1))
            }
            Op::Index { len } => Range::new(-1, (arg(0).high.max(0) + 1) * i64::from(len) - 1),
            Op::Convert(_) if function.ty(inst.args[0]) == Type::BOOL => Range::new(0, 1),
            Op::Length | Op::BufferLength | Op::Builtin(Builtin::LocalId(_) | Builtin::LocalIndex) => {
                Range { low: 0, ..Range::ANY }
            }
            _ => return None,
        })
    }
}

fn binary(op: Binary, x: Range, y: Range) -> Option<Range> {
    let corners = |apply: fn(i64, i64) -> i64| {
        let corners =
            [apply(x.low, y.low), apply(x.low, y.high), apply(x.high, y.low), apply(x.high, y.high)];
        Some(Range::new(corners.into_iter().min()?, corners.into_iter().max()?))
    };
    match op {
        Binary::Add => corners(|x, y| x + y),
        Binary::Subtract => corners(|x, y| x - y),
        Binary::Multiply => corners(|x, y| x * y),
        Binary::Min => corners(i64::min),
        Binary::Max => corners(i64::max),
        Binary::Divide if y.low > 0 => corners(|x, y| x / y),
        Binary::ShiftRight if y.indexes(32) => corners(|x, y| x >> y),
        Binary::Remainder if y.low > 0 => {
            Some(Range::new(x.low.clamp(1 - y.high, 0), x.high.clamp(0, y.high - 1)))
        }
        Binary::And if y.low >= 0 => Some(Range::new(0, y.high)),
        _ => None,
    }
}
