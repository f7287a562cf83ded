//! Recognises loops that count from one value to another, and makes them `Repeat`s.

use crate::{Range, Ranges};
use dreamc_ir::{Binary, Builder, Compare, Function, Inst, Op, Region, Substitution, Type, Value};

/// Gives whether it changed anything.
pub fn count_loops(function: &mut Function) -> bool {
    let ranges = Ranges::of(function);
    let mut changed = false;
    Builder::rewrite(function, |builder, insts, yields| {
        rewrite(builder, &ranges, insts, &mut changed);
        yields
    });
    changed
}

fn rewrite(builder: &mut Builder, ranges: &Ranges, insts: Vec<Inst>, changed: &mut bool) {
    for mut inst in insts {
        for region in &mut inst.regions {
            builder.open();
            rewrite(builder, ranges, std::mem::take(&mut region.insts), changed);
            region.insts = builder.close(Vec::new(), Vec::new()).insts;
        }
        match Counter::of(builder, ranges, &inst) {
            Some(counter) => {
                counter.emit_repeat(builder, inst);
                *changed = true;
            }
            None => builder.push(inst),
        }
    }
}

/// `for (i = start; i < bound; i += stride)`, or its mirror image when the stride is negative.
struct Counter {
    /// Which carried value it is.
    position: usize,
    start: Value,
    bound: Value,
    includes_bound: bool,
    stride: i64,
    /// What the loop carries on after a step that ran its body.
    next: Vec<Value>,
}

impl Counter {
    /// Matches `loop { c = compare(i, bound); if c { .. }; again if c }`.
    fn of(function: &Function, ranges: &Ranges, inst: &Inst) -> Option<Self> {
        let body = inst.regions.first().filter(|_| inst.op == Op::Loop)?;
        let ([test, branch], &again) = (&body.insts[..], body.yields.first()?) else { return None };
        let Op::Compare(compare) = test.op else { return None };
        if test.results[0] != again || branch.op != Op::If || branch.args[0] != again {
            return None;
        }
        let (taken, skipped) = (&branch.regions[0], &branch.regions[1]);
        let through: Substitution =
            branch.results.iter().copied().zip(taken.yields.iter().copied()).collect();
        let around: Substitution =
            branch.results.iter().copied().zip(skipped.yields.iter().copied()).collect();
        let next = inst
            .carried()
            .map(|(_, param, next, _)| (around.get(&next) == Some(&param)).then(|| through[&next]));
        let next = next.collect::<Option<Vec<Value>>>().filter(|_| skipped.insts.is_empty())?;

        let carried = |value: Value| body.params.iter().position(|&param| param == value);
        let (position, bound, compare) = match (carried(test.args[0]), carried(test.args[1])) {
            (Some(position), None) => (position, test.args[1], compare),
            (None, Some(position)) => (position, test.args[0], compare.mirrored()),
            _ => return None,
        };
        let advance = taken.insts.iter().find(|inst| inst.results.first() == Some(&next[position]))?;
        if advance.op != Op::Binary(Binary::Add) || advance.args[0] != body.params[position] {
            return None;
        }
        let stride = function.integer(advance.args[1]).filter(|_| function.ty(bound) == Type::I32)? as i64;
        let includes_bound = match (compare, stride.signum()) {
            (Compare::Less, 1) | (Compare::Greater, -1) => false,
            (Compare::LessEqual, 1) | (Compare::GreaterEqual, -1) => true,
            _ => return None,
        };
        let counter = Self { position, start: inst.args[position], bound, includes_bound, stride, next };
        counter
            .never_wraps(ranges.get(function, counter.start), ranges.get(function, bound))
            .then_some(counter)
    }

    fn never_wraps(&self, start: Range, bound: Range) -> bool {
        let overshoot = self.stride.abs() - i64::from(!self.includes_bound);
        let (furthest, distance) = match self.stride > 0 {
            true => (bound.high + overshoot, bound.high + overshoot - start.low),
            false => (bound.low - overshoot, start.high - bound.low + overshoot),
        };
        i32::try_from(furthest).is_ok() && distance.max(self.stride.abs()) <= i64::from(i32::MAX)
    }

    fn emit_repeat(self, builder: &mut Builder, mut inst: Inst) {
        builder.span = inst.span;
        let stride = self.stride as f64;
        let end =
            builder.binary_with(Binary::Add, self.bound, f64::from(self.includes_bound) * stride.signum());
        let (low, high) = if self.stride > 0 { (self.start, end) } else { (end, self.start) };
        let high = builder.binary(Binary::Max, high, low);
        let distance = builder.binary(Binary::Subtract, high, low);
        let rounded_up = builder.binary_with(Binary::Add, distance, stride.abs() - 1.0);
        let count = builder.binary_with(Binary::Divide, rounded_up, stride.abs());

        let Region { mut params, mut insts, .. } = inst.regions.remove(0);
        let taken = insts.remove(1).regions.remove(0);
        let step = builder.new_value(Type::I32);
        builder.open();
        self.define_at(builder, params.remove(self.position), step);
        builder.insts().extend(insts.into_iter().chain(taken.insts));
        params.insert(0, step);
        let mut next = self.next.clone();
        next.remove(self.position);
        inst.regions.push(builder.close(params, next));
        inst.args.remove(self.position);
        inst.args.insert(0, count);
        let last = inst.results.remove(self.position);
        builder.push(Inst { op: Op::Repeat, ..inst });
        self.define_at(builder, last, count);
    }

    /// Defines `counter` as the counter's value after `steps` steps.
    fn define_at(&self, builder: &mut Builder, counter: Value, steps: Value) {
        let offset = builder.binary_with(Binary::Multiply, steps, self.stride as f64);
        builder.define(counter, Op::Binary(Binary::Add), &[self.start, offset]);
    }
}
