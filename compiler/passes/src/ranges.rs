//! The intervals that I32 and U32 values lie in.

use dreamc_ir::{Axis, Binary, Builtin, Compare, Function, Inst, Op, Type, Unary, Value};
use rustc_hash::FxHashMap;

/// How many `&&`, `||` and `!` of one condition are looked through.
const MOST_CONDITION_DEPTH: u32 = 6;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: i64,
    pub high: i64,
}

impl Range {
    /// All that a U32 may be, or else an I32.
    pub fn whole(ty: Type) -> Self {
        match ty {
            Type::U32 => Self { low: 0, high: u32::MAX.into() },
            _ => Self { low: i32::MIN.into(), high: i32::MAX.into() },
        }
    }

    pub fn only(value: i64) -> Self {
        Self { low: value, high: value }
    }

    pub fn below(end: i64) -> Self {
        Self { low: 0, high: end - 1 }
    }

    /// Arithmetic that may wrap can give anything.
    fn wrapped_to(self, ty: Type) -> Self {
        let whole = Self::whole(ty);
        if self.low < whole.low || self.high > whole.high { whole } else { self }
    }

    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Whether it holds nothing but valid indices of `len` cells.
    pub fn indexes(self, len: u32) -> bool {
        self.low >= 0 && self.high < i64::from(len)
    }

    /// Those of its values for which `value op other` can hold. There may be none.
    fn satisfying(self, op: Compare, other: Self) -> Self {
        let Self { low, high } = self;
        match op {
            Compare::Less => Self { low, high: high.min(other.high - 1) },
            Compare::LessEqual => Self { low, high: high.min(other.high) },
            Compare::Greater => Self { low: low.max(other.low + 1), high },
            Compare::GreaterEqual => Self { low: low.max(other.low), high },
            Compare::Equal => Self { low: low.max(other.low), high: high.min(other.high) },
            Compare::NotEqual if other == Self::only(low) => Self { low: low + 1, high },
            Compare::NotEqual if other == Self::only(high) => Self { low, high: high - 1 },
            Compare::NotEqual => self,
        }
    }
}

#[derive(Clone, Copy)]
enum Condition {
    Compares(Compare, Value, Value),
    Both(Value, Value),
    Either(Value, Value),
    Not(Value),
}

/// What a branch has changed, for [`Ranges::forget`] to put back.
#[derive(Default)]
pub struct Assumption {
    before: Vec<(Value, Range)>,
    pub is_impossible: bool,
}

#[derive(Default)]
pub struct Ranges {
    known: FxHashMap<Value, Range>,
    conditions: FxHashMap<Value, Condition>,
    /// The ranges of builtins, where more is known than their sign.
    pub builtins: FxHashMap<Builtin, Range>,
}

impl Ranges {
    /// They hold wherever a value is used, even if a pass runs a branch that was not taken.
    pub fn of(function: &Function) -> Self {
        Self::of_insts(function, &function.body.insts)
    }

    pub fn of_insts(function: &Function, insts: &[Inst]) -> Self {
        let mut ranges = Self::default();
        ranges.note_all(function, insts);
        ranges
    }

    /// The same for a shader whose workgroups have this size.
    pub fn of_shader(function: &Function, workgroup_size: [u32; 3]) -> Self {
        let mut ranges = Self::for_workgroups(workgroup_size);
        ranges.note_all(function, &function.body.insts);
        ranges
    }

    /// Knows nothing yet but a thread's position in a workgroup of this size.
    pub fn for_workgroups(size: [u32; 3]) -> Self {
        let ids = Axis::ALL.map(|axis| (Builtin::LocalId(axis), Range::below(size[axis as usize].into())));
        let index = (Builtin::LocalIndex, Range::below(size.map(i64::from).iter().product()));
        Self { builtins: ids.into_iter().chain([index]).collect(), ..Self::default() }
    }

    /// Whether values of this type have ranges.
    pub fn follows(ty: Type) -> bool {
        ty == Type::I32 || ty == Type::U32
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

    /// The range of an I32 or U32 value.
    pub fn get(&self, function: &Function, value: Value) -> Range {
        let ty = function.ty(value);
        match function.integer(value) {
            Some(known) => Range::only(known as i64).wrapped_to(ty),
            None => self.known.get(&value).copied().unwrap_or(Range::whole(ty)),
        }
    }

    pub fn set(&mut self, function: &Function, value: Value, range: Range) {
        self.known.insert(value, range.wrapped_to(function.ty(value)));
    }

    /// Takes in the step of a `Repeat`, before its body.
    pub fn note_step(&mut self, function: &Function, repeat: &Inst) {
        let count = self.get(function, repeat.args[0]);
        self.known.insert(repeat.regions[0].params[0], Range::below(count.high.max(1)));
    }

    /// Takes in the results of `inst`, after its regions.
    pub fn note(&mut self, function: &Function, inst: &Inst) {
        for (position, &result) in inst.results.iter().enumerate() {
            let ty = function.ty(result);
            if Self::follows(ty) {
                let range = self.result(function, inst, position).unwrap_or(Range::whole(ty));
                self.set(function, result, range);
            } else if ty == Type::BOOL {
                self.conditions
                    .extend(condition(function, inst, position).map(|condition| (result, condition)));
            }
        }
    }

    /// Narrows what `condition` compares, for a branch in which it is `holds`.
    pub fn assume(&mut self, function: &Function, condition: Value, holds: bool) -> Assumption {
        let mut assumption = Assumption::default();
        self.narrow(function, (condition, holds), MOST_CONDITION_DEPTH, &mut assumption);
        assumption
    }

    pub fn forget(&mut self, assumption: Assumption) {
        self.known.extend(assumption.before.into_iter().rev());
    }

    fn narrow(&mut self, function: &Function, fact: (Value, bool), depth: u32, assumption: &mut Assumption) {
        let Some((&condition, depth)) = self.conditions.get(&fact.0).zip(depth.checked_sub(1)) else {
            return;
        };
        match (condition, fact.1) {
            (Condition::Not(inner), holds) => self.narrow(function, (inner, !holds), depth, assumption),
            (Condition::Both(x, y), holds @ true) | (Condition::Either(x, y), holds @ false) => {
                self.narrow(function, (x, holds), depth, assumption);
                self.narrow(function, (y, holds), depth, assumption);
            }
            (Condition::Compares(op, x, y), holds) => {
                let op = if holds { op } else { op.inverted() };
                for (value, op, other) in [(x, op, y), (y, op.mirrored(), x)] {
                    let before = self.get(function, value);
                    let after = before.satisfying(op, self.get(function, other));
                    if after.low > after.high {
                        assumption.is_impossible = true;
                    } else if after != before {
                        assumption.before.push((value, before));
                        self.known.insert(value, after);
                    }
                }
            }
            _ => {}
        }
    }

    fn result(&self, function: &Function, inst: &Inst, position: usize) -> Option<Range> {
        let arg = |k: usize| self.get(function, inst.args[k]);
        Some(match inst.op {
            Op::Binary(op) => binary(op, arg(0), arg(1))?,
            Op::Unary(Unary::Negate) => Range { low: -arg(0).high, high: -arg(0).low },
            Op::Unary(Unary::Abs) => Range { low: 0, high: arg(0).high.max(-arg(0).low) },
            Op::Select => arg(1).union(arg(2)),
            Op::If => {
                let branch = |k: usize| self.get(function, inst.regions[k].yields[position]);
                branch(0).union(branch(1))
            }
            Op::Index { len } => {
                Range { low: -1, high: (arg(0).high.max(0) + 1).saturating_mul(len.into()) - 1 }
            }
            Op::Convert(_) if function.ty(inst.args[0]) == Type::BOOL => Range::below(2),
            Op::Convert(_) | Op::Bitcast(_) if Self::follows(function.ty(inst.args[0])) => arg(0),
            Op::Builtin(builtin) if self.builtins.contains_key(&builtin) => self.builtins[&builtin],
            Op::Length | Op::BufferLength | Op::Builtin(Builtin::LocalId(_) | Builtin::LocalIndex) => {
                Range::below(1 << 31)
            }
            _ => return None,
        })
    }
}

fn condition(function: &Function, inst: &Inst, position: usize) -> Option<Condition> {
    Some(match (&inst.op, &inst.args[..]) {
        (&Op::Compare(op), &[x, y]) if Ranges::follows(function.ty(x)) => Condition::Compares(op, x, y),
        (Op::Binary(Binary::And), &[x, y]) => Condition::Both(x, y),
        (Op::Binary(Binary::Or), &[x, y]) => Condition::Either(x, y),
        (Op::Unary(Unary::Not), &[x]) => Condition::Not(x),
        (Op::If, &[x]) => {
            let [yes, no] = [0, 1].map(|branch| inst.regions[branch].yields[position]);
            match [yes, no].map(|value| function.constant(value).and_then(|known| known.as_bool())) {
                [_, Some(false)] => Condition::Both(x, yes),
                [Some(true), _] => Condition::Either(x, no),
                _ => return None,
            }
        }
        _ => return None,
    })
}

/// The result as if nothing wrapped.
fn binary(op: Binary, x: Range, y: Range) -> Option<Range> {
    let corners = |apply: fn(i64, i64) -> i64| {
        let corners =
            [apply(x.low, y.low), apply(x.low, y.high), apply(x.high, y.low), apply(x.high, y.high)];
        Some(Range { low: corners.into_iter().min()?, high: corners.into_iter().max()? })
    };
    match op {
        Binary::Add => corners(|x, y| x + y),
        Binary::Subtract => corners(|x, y| x - y),
        Binary::Multiply => corners(i64::saturating_mul),
        Binary::Min => corners(i64::min),
        Binary::Max => corners(i64::max),
        Binary::Divide if y.low > 0 => corners(|x, y| x / y),
        Binary::ShiftLeft if y.indexes(32) => corners(|x, y| x << y),
        Binary::ShiftRight if y.indexes(32) => corners(|x, y| x >> y),
        Binary::Remainder if y.low > 0 => {
            Some(Range { low: x.low.clamp(1 - y.high, 0), high: x.high.clamp(0, y.high - 1) })
        }
        Binary::And => {
            let masks = [x, y].into_iter().filter(|mask| mask.low >= 0);
            Some(Range { low: 0, high: masks.map(|mask| mask.high).min()? })
        }
        Binary::Or | Binary::Xor if x.low >= 0 && y.low >= 0 => {
            Some(Range::below((x.high.max(y.high) as u64 + 1).next_power_of_two() as i64))
        }
        _ => None,
    }
}
