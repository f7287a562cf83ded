//! A stack of checkpoints of fixed size, from which a loop of any length is reversed.
//!
//! Steps are grouped in blocks. To reverse the last block that is left, the loop runs on from the top
//! checkpoint, pushing more on the way. They are spaced by Griewank's binomial rule: with `s` free
//! slots, `C(s + r, r)` blocks can be reversed while running none of them more than `r` extra times.

use crate::subject::local_like;
use dreamc_ir::{Binary, Builder, Compare, Scalar, Value};

pub(super) struct Checkpoints {
    pub slots: u32,
    /// A variable: the number of slots in use.
    depth: Value,
    /// For each slot, the block whose start it holds.
    positions: Value,
    /// Each place of the loop's state, and its copy in every slot.
    saved: Vec<(Value, Value)>,
}

impl Checkpoints {
    pub(super) fn new(builder: &mut Builder, slots: u32, state: &[Value]) -> Self {
        let empty = builder.i32(0);
        let saved = state.iter().map(|&place| {
            let ty = builder.place_type(place);
            (place, named(builder, ty.item, ty.len * slots, "checkpoints"))
        });
        let saved = saved.collect();
        let positions = named(builder, Scalar::I32.into(), slots, "checkpoint_blocks");
        Self { slots, depth: builder.variable(empty), positions, saved }
    }

    pub(super) fn depth(&self, builder: &mut Builder) -> Value {
        builder.get(self.depth)
    }

    /// Saves the state as the start of `block`.
    pub(super) fn push(&self, builder: &mut Builder, block: Value) {
        let depth = self.depth(builder);
        let slot = self.slot(builder, depth);
        builder.store(self.positions, slot, block);
        for &(place, copies) in &self.saved {
            let copy = builder.slice(copies, slot, builder.place_type(place).len);
            builder.copy(copy, place);
        }
        let deeper = builder.binary_with(Binary::Add, depth, 1.0);
        builder.set(self.depth, deeper);
    }

    fn top(&self, builder: &mut Builder) -> Value {
        let depth = self.depth(builder);
        let top = builder.binary_with(Binary::Subtract, depth, 1.0);
        self.slot(builder, top)
    }

    /// The top slot's block, then its single values. Reading them a block ahead hides the wait for memory.
    pub(super) fn peek(&self, builder: &mut Builder) -> Vec<Value> {
        let slot = self.top(builder);
        let mut values = vec![builder.load(self.positions, slot)];
        for &(place, copies) in &self.saved {
            if builder.place_type(place).len == 1 {
                values.push(builder.load(copies, slot));
            }
        }
        values
    }

    /// Restores the state from the top slot, which gave `peeked`, and gives its block.
    pub(super) fn restore(&self, builder: &mut Builder, peeked: &[Value]) -> Value {
        let slot = self.top(builder);
        let mut singles = peeked[1..].iter();
        for &(place, copies) in &self.saved {
            let len = builder.place_type(place).len;
            if let Some(&value) = (len == 1).then(|| singles.next()).flatten() {
                builder.set(place, value);
            } else {
                let copy = builder.slice(copies, slot, len);
                builder.copy(place, copy);
            }
        }
        peeked[0]
    }

    pub(super) fn pop(&self, builder: &mut Builder) {
        let depth = self.depth(builder);
        let shallower = builder.binary_with(Binary::Subtract, depth, 1.0);
        builder.set(self.depth, shallower);
    }

    /// The schedule keeps `number` in range. Clamping lets later passes see that, and drop their checks.
    fn slot(&self, builder: &mut Builder, number: Value) -> Value {
        let floored = builder.binary_with(Binary::Max, number, 0.0);
        builder.binary_with(Binary::Min, floored, f64::from(self.slots - 1))
    }

    /// From the state at the start of block `from`, which is on top, runs to the start of block `to`
    /// and leaves that on top. `advance(first, count)` runs `count` blocks.
    pub(super) fn descend(
        &self,
        builder: &mut Builder,
        from: Value,
        to: Value,
        advance: impl FnOnce(&mut Builder, Value, Value),
    ) {
        let is_before = builder.compare(Compare::Less, from, to);
        builder.when(is_before, |builder| {
            builder.do_while(&[from], |builder, carried| {
                let ahead = builder.binary(Binary::Subtract, to, carried[0]);
                let jump = self.jump(builder, ahead);
                advance(builder, carried[0], jump);
                let reached = builder.binary(Binary::Add, carried[0], jump);
                self.push(builder, reached);
                (builder.compare(Compare::Less, reached, to), vec![reached])
            });
        });
    }

    /// How many of the `ahead` blocks to run before the next checkpoint: all, if one slot is free.
    fn jump(&self, builder: &mut Builder, ahead: Value) -> Value {
        let (slots, one, zero) = (builder.i32(self.slots as i32), builder.i32(1), builder.i32(0));
        let depth = self.depth(builder);
        let free = builder.binary(Binary::Subtract, slots, depth);
        let is_roomy = builder.compare(Compare::LessEqual, ahead, free);
        let binomial = |builder: &mut Builder| {
            // With c(s, r) = C(s + r, r), this carries r, c(free, r - 1) and c(free, r - 2).
            let found = builder.do_while(&[one, one, zero, zero], |builder, carried| {
                let (repeats, reach, shorter) = (carried[0], carried[1], carried[2]);
                let right = self.times_ratio(builder, reach, free, repeats);
                let left = builder.binary(Binary::Subtract, ahead, right);
                let falls_short = builder.compare(Compare::GreaterEqual, left, reach);
                let left = builder.binary_with(Binary::Add, left, 1.0);
                let jump = builder.binary(Binary::Max, left, shorter);
                let further = builder.binary(Binary::Add, reach, right);
                (falls_short, vec![builder.binary_with(Binary::Add, repeats, 1.0), further, reach, jump])
            });
            vec![builder.binary(Binary::Max, found[3], one)]
        };
        builder.if_else(is_roomy, |_| vec![one], binomial)[0]
    }

    /// `value * numerator / denominator`, or less where that would overflow: a smaller count of
    /// reversible blocks is always safe.
    fn times_ratio(
        &self,
        builder: &mut Builder,
        value: Value,
        numerator: Value,
        denominator: Value,
    ) -> Value {
        let quotient = builder.binary(Binary::Divide, value, denominator);
        let quotient = builder.binary_with(Binary::Min, quotient, f64::from((1 << 30) / self.slots));
        let whole = builder.binary(Binary::Multiply, quotient, numerator);
        let remainder = builder.binary(Binary::Remainder, value, denominator);
        let part = builder.binary(Binary::Multiply, remainder, numerator);
        let part = builder.binary(Binary::Divide, part, denominator);
        builder.binary(Binary::Add, whole, part)
    }
}

pub(super) fn named(builder: &mut Builder, item: dreamc_ir::Item, len: u32, name: &str) -> Value {
    let local = builder.local(item, len);
    builder.suggest_name(local, name);
    local
}

/// A copy of a whole place.
pub(super) fn snapshot(builder: &mut Builder, place: Value) -> Value {
    let copy = local_like(builder, place);
    builder.copy(copy, place);
    copy
}
