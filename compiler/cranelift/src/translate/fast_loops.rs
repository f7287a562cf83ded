//! The code that works out where a [`FastLoop`] starts and ends, and that runs it.

use super::control::block_args;
use super::lanes::Lanes;
use super::{ADDRESS, Outcome, Translator};
use crate::versioning::{Affine, End, FEWEST_STEPS, FastLoop, LoopBody, Precondition};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Constant, Inst, Op, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How to translate one step of a loop.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a, T> {
    pub body: LoopBody<'a>,
    pub fast: Option<&'a FastLoop>,
    /// Makes the step with this I32 number the one at hand. It has no effect when the code runs.
    pub enter: &'a dyn Fn(&mut T, clif::Value) -> Outcome,
    /// Translates a form of the body.
    pub run: &'a dyn Fn(&mut T, &[Inst]) -> Outcome,
}

/// The first value and the stride of each core, as I64s.
type Cores = FxHashMap<Option<Value>, [clif::Value; 2]>;

/// A fast loop whose ends have been computed, as I64s. If it is empty, `start` is -1.
pub(super) struct Bounded<'a> {
    fast: &'a FastLoop,
    cores: Cores,
    start: clif::Value,
    end: clif::Value,
    /// The carried values before the first step.
    initial: Vec<clif::Value>,
}

/// What needs no check while a fast loop is translated.
pub(super) struct Unchecked {
    /// The step is this I64, plus `ahead`.
    step: clif::Value,
    ahead: i64,
    cores: Cores,
    indices: FxHashMap<(Value, Value), Affine>,
    objects: FxHashSet<Value>,
}

impl<'a> Translator<'a> {
    /// That of a `Loop` or `Repeat`. None is run within another.
    pub(super) fn fast_loop(&self, inst: &Inst) -> Option<&'a FastLoop> {
        self.versioning.filter(|_| self.unchecked.is_none())?.of_loop(inst)
    }

    /// Before a loop that runs `count` times, if it has a count, with `initial` for its carried values.
    pub(super) fn bound_fast_loop<'s>(
        &mut self,
        steps: &Steps<'s, Self>,
        count: Option<clif::Value>,
        initial: &[clif::Value],
    ) -> Outcome<Option<Bounded<'s>>> {
        let Some(fast) = steps.fast else { return Ok(None) };
        let first = self.integer(types::I32, 0);
        (steps.enter)(self, first)?;
        let checks = fast.invariants.iter().map(|inst| self.speculate(inst)).collect::<Outcome<Vec<_>>>()?;
        let cores = self.compute_cores(fast, steps, initial)?;

        let (none, zero) = (self.integer(ADDRESS, -1), self.integer(ADDRESS, 0));
        let done = self.builder.create_block();
        let [start, end] = [(); 2].map(|()| self.builder.append_block_param(done, ADDRESS));
        let mut ends = [zero, self.integer(ADDRESS, i32::MAX.into())];
        if let Some(count) = count {
            let is_long = self.builder.ins().icmp_imm_s(
                IntCC::SignedGreaterThanOrEqual,
                count,
                i64::from(FEWEST_STEPS),
            );
            let long = self.builder.create_block();
            self.builder.ins().brif(is_long, long, &[], done, &block_args(&[none, zero]));
            self.builder.switch_to_block(long);
            ends[1] = self.builder.ins().uextend(ADDRESS, count);
        }
        // The preconditions that move an end by a known amount come first, and the others judge what is left.
        let moves_ends = |precondition: &&Precondition| matches!(precondition, Precondition::Within { form, .. } if form.stride.is_some());
        let (first, rest): (Vec<_>, Vec<_>) = fast.preconditions.iter().partition(moves_ends);
        for &precondition in first.into_iter().chain(rest) {
            ends = self.narrow(ends, precondition, &cores)?;
        }
        for passes in checks.into_iter().flatten() {
            ends[1] = self.builder.ins().select(passes, ends[1], ends[0]);
        }
        let length = self.builder.ins().isub(ends[1], ends[0]);
        let left_over = self.builder.ins().band_imm_u(length, fast.steps_at_once - 1);
        ends[1] = self.builder.ins().isub(ends[1], left_over);
        let exists = self.builder.ins().icmp(IntCC::SignedLessThan, ends[0], ends[1]);
        ends[0] = self.builder.ins().select(exists, ends[0], none);
        self.builder.ins().jump(done, &block_args(&ends));
        self.builder.switch_to_block(done);
        Ok(Some(Bounded { fast, cores, start, end, initial: initial.to_vec() }))
    }

    fn compute_cores(
        &mut self,
        fast: &FastLoop,
        steps: &Steps<Self>,
        initial: &[clif::Value],
    ) -> Outcome<Cores> {
        let forms = fast.preconditions.iter().filter_map(|precondition| match *precondition {
            Precondition::Within { form, .. } | Precondition::Avoids(form, _) => Some(form),
            _ => None,
        });
        let forms: Vec<Affine> = forms.collect();
        let first = self.integer(types::I32, 0);
        let mut at_step = |step: i32| {
            let number = self.integer(types::I32, step.into());
            (steps.enter)(self, number)?;
            for &(position, stride) in &fast.counters {
                let counter = self.builder.ins().iadd_imm_s(initial[position], i64::from(step * stride));
                self.values.insert(steps.body.params[position], counter);
            }
            fast.affine.iter().try_for_each(|inst| self.inst(inst))?;
            Outcome::Ok(forms.iter().map(|form| form.core.map(|core| self.operand(core))).collect::<Vec<_>>())
        };
        let firsts = at_step(0)?;
        let seconds =
            if forms.iter().all(|form| form.stride.is_some()) { firsts.clone() } else { at_step(1)? };
        let cores = forms.iter().zip(firsts).zip(seconds).map(|((form, start), second)| {
            let (start, second) = start.zip(second).unwrap_or((first, first));
            let stride = match form.stride {
                Some(stride) => self.integer(types::I32, stride.into()),
                None => self.builder.ins().isub(second, start),
            };
            (form.core, [start, stride].map(|word| self.builder.ins().sextend(ADDRESS, word)))
        });
        Ok(cores.collect())
    }

    /// Translates `inst` ahead of its check, and returns whether that would pass, if it has one. If not, its
    /// result is a place that reads as zero.
    fn speculate(&mut self, inst: &Inst) -> Outcome<Option<clif::Value>> {
        let (Op::Field { layout, field } | Op::Element { layout, field }) = inst.op else {
            return self.inst(inst).map(|()| None);
        };
        let index = inst.args.get(1).map(|&index| self.operand(index));
        let index = index.unwrap_or_else(|| self.integer(types::I32, 0));
        let valid = self.has_element(inst.args[0], layout, index)?;
        let (place, zeros) = (self.field_address(inst, layout, field), self.zeros());
        let place = self.builder.ins().select(valid, place, zeros);
        self.values.insert(inst.results[0], place);
        Ok(Some(valid))
    }

    fn end_of_interval(&mut self, end: End) -> Outcome<clif::Value> {
        let (word, is_signed, more) = match end {
            End::Number(number) => return Ok(self.integer(ADDRESS, number)),
            End::After(value, more) => (self.operand(value), self.function.ty(value) == Type::I32, more),
            End::Length(buffer) if self.kernel.is_some() => (self.buffer_length(buffer)?, false, 0),
            End::Length(array) => (self.length(array), false, 0),
        };
        let wide = self.resize(word, is_signed, ADDRESS);
        Ok(self.builder.ins().iadd_imm_s(wide, more))
    }

    /// How many steps of `stride` it takes to get from `from` to `to` or beyond.
    fn steps_between(&mut self, from: clif::Value, to: clif::Value, stride: i32) -> clif::Value {
        let (distance, stride) = (self.builder.ins().isub(to, from), i64::from(stride).abs());
        if stride == 1 {
            return distance;
        }
        let (zero, rounded_up) =
            (self.integer(ADDRESS, 0), self.builder.ins().iadd_imm_s(distance, stride - 1));
        let rounded_up = self.builder.ins().smax(rounded_up, zero);
        self.builder.ins().udiv_imm_u(rounded_up, stride)
    }

    /// The part of the steps from `start` up to `end` in which `precondition` holds.
    fn narrow(
        &mut self,
        [start, end]: [clif::Value; 2],
        precondition: Precondition,
        cores: &Cores,
    ) -> Outcome<[clif::Value; 2]> {
        let holds = match precondition {
            Precondition::Within { form, width, low, high } => {
                // The least and the greatest that the core may be.
                let (low, high) = (self.end_of_interval(low)?, self.end_of_interval(high)?);
                let least = self.builder.ins().iadd_imm_s(low, -i64::from(form.offset));
                let most = self.builder.ins().iadd_imm_s(high, -i64::from(form.offset) - width - 1);
                let [first, stride] = cores[&form.core];
                if let Some(stride) = form.stride.filter(|&stride| stride != 0) {
                    let past = self.builder.ins().iadd_imm_s(first, -i64::from(stride.signum()));
                    let [enters, leaves] = if stride > 0 {
                        [(first, least), (past, most)]
                    } else {
                        [(most, first), (least, past)]
                    }
                    .map(|(from, to)| self.steps_between(from, to, stride));
                    return Ok([
                        self.builder.ins().smax(start, enters),
                        self.builder.ins().smin(end, leaves),
                    ]);
                }
                let last = self.builder.ins().iadd_imm_s(end, -1);
                let [at_start, at_end] = [start, last].map(|step| {
                    let moved = self.builder.ins().imul(step, stride);
                    let core = self.builder.ins().iadd(first, moved);
                    let above = self.builder.ins().icmp(IntCC::SignedGreaterThanOrEqual, core, least);
                    let below = self.builder.ins().icmp(IntCC::SignedLessThanOrEqual, core, most);
                    self.builder.ins().band(above, below)
                });
                if form.is_invariant() { at_start } else { self.builder.ins().band(at_start, at_end) }
            }
            Precondition::Avoids(form, value) => {
                return Ok(self.longer_side([start, end], cores[&form.core][0], form, value));
            }
            Precondition::Is(condition, holds) => {
                let condition = self.operand(condition);
                self.builder.ins().icmp_imm_u(IntCC::Equal, condition, i64::from(holds))
            }
            Precondition::Differ(one, other) => {
                let (one, other) = (self.operand(one), self.operand(other));
                self.builder.ins().icmp(IntCC::NotEqual, one, other)
            }
            Precondition::Holds(object, layout) => {
                let first = self.integer(types::I32, 0);
                self.has_element(object, layout, first)?
            }
            Precondition::Summed(buffer) => match self.sums_of(buffer)? {
                Some(sums) => sums,
                None => return Ok([start, end]),
            },
        };
        Ok([start, self.builder.ins().select(holds, end, start)])
    }

    /// The steps before the one in which `form` is `value`, or those after it if they are more.
    fn longer_side(
        &mut self,
        [start, end]: [clif::Value; 2],
        core: clif::Value,
        form: Affine,
        value: Value,
    ) -> [clif::Value; 2] {
        let (value, first) =
            (self.operand(value), self.builder.ins().iadd_imm_s(core, i64::from(form.offset)));
        let first = self.builder.ins().ireduce(types::I32, first);
        let meets = self.builder.ins().isub(value, first);
        let meets = self.builder.ins().uextend(ADDRESS, meets);
        let (before, after) = (self.builder.ins().isub(meets, start), self.builder.ins().isub(end, meets));
        let is_early = self.builder.ins().icmp(IntCC::SignedLessThan, before, after);
        let next = self.builder.ins().iadd_imm_s(meets, 1);
        let (later_start, earlier_end) =
            (self.builder.ins().smax(start, next), self.builder.ins().smin(end, meets));
        [
            self.builder.ins().select(is_early, later_start, start),
            self.builder.ins().select(is_early, end, earlier_end),
        ]
    }

    /// At the head of a loop, whose `state` is its step and its carried values. Unless the fast loop starts
    /// here, it goes to `usual`. Otherwise it runs the fast loop, and returns the state after it.
    pub(super) fn run_fast_loop(
        &mut self,
        Bounded { fast, cores, start, end, initial }: Bounded,
        steps: &Steps<Self>,
        state: &[clif::Value],
        usual: clif::Block,
    ) -> Outcome<Vec<clif::Value>> {
        let (head, done) = (self.builder.create_block(), self.builder.create_block());
        let step = self.builder.append_block_param(head, ADDRESS);
        self.define_by_params(head, steps.body.params);
        let first = [&[self.resize(state[0], false, ADDRESS)], &state[1..]].concat();
        let mut starts = self.builder.ins().icmp(IntCC::Equal, first[0], start);
        // Before the fast loop, a step may have taken a side on which a counter moves otherwise.
        for &(position, stride) in &fast.counters {
            let so_far = self.builder.create_block();
            self.builder.ins().brif(starts, so_far, &[], usual, &block_args(state));
            self.builder.switch_to_block(so_far);
            let moved = self.builder.ins().imul_imm_s(start, i64::from(stride));
            let moved = self.builder.ins().ireduce(types::I32, moved);
            let expected = self.builder.ins().iadd(initial[position], moved);
            starts = self.builder.ins().icmp(IntCC::Equal, state[1 + position], expected);
        }
        self.builder.ins().brif(starts, head, &block_args(&first), usual, &block_args(state));

        self.builder.switch_to_block(head);
        self.poll_interrupt();
        let (copies, mut next) = (fast.steps_at_once, self.operands(steps.body.params));
        let ready: Vec<Value> = fast.invariants.iter().map(|inst| inst.results[0]).collect();
        let computed = self.operands(&ready);
        self.unchecked = Some(Unchecked {
            step,
            ahead: 0,
            cores,
            indices: fast.indices.clone(),
            objects: fast.objects.clone(),
        });
        let first = self.builder.ins().ireduce(types::I32, step);
        for ahead in 0..if fast.lanes.is_some() { 1 } else { copies } {
            self.unchecked.iter_mut().for_each(|unchecked| unchecked.ahead = ahead);
            let number = self.builder.ins().iadd_imm_u(first, ahead);
            (steps.enter)(self, number)?;
            self.define(steps.body.params, &next);
            for &(condition, holds) in &fast.decided {
                let known = self.constant(Constant::bool(holds));
                self.values.insert(condition, known);
            }
            if let Some(plan) = &fast.lanes {
                self.insts_in_lanes(&mut Lanes::new(plan, None), &fast.insts)?;
                for &(position, stride) in &fast.counters {
                    let moved = self.integer(types::I32, copies * i64::from(stride));
                    next[position] = self.builder.ins().iadd(next[position], moved);
                }
            } else {
                (steps.run)(self, &fast.insts)?;
                next = self.operands(steps.body.next);
            }
            for inst in steps.body.insts {
                inst.for_each_definition(&mut |value| self.forget(value));
            }
            self.define(&ready, &computed);
        }
        self.unchecked = None;
        next.insert(0, self.builder.ins().iadd_imm_u(step, copies));
        let more = self.builder.ins().icmp(IntCC::SignedLessThan, next[0], end);
        self.builder.ins().brif(more, head, &block_args(&next), done, &[]);
        self.builder.switch_to_block(done);
        next[0] = self.resize(end, false, self.type_of(state[0]));
        Ok(next)
    }

    pub(super) fn is_unchecked(&self, holder: Value, index: Value) -> bool {
        self.unchecked.as_ref().is_some_and(|unchecked| unchecked.indices.contains_key(&(holder, index)))
    }

    pub(super) fn is_known_to_exist(&self, object: Value) -> bool {
        self.unchecked.as_ref().is_some_and(|unchecked| unchecked.objects.contains(&object))
    }

    /// `base + index * size`, for the element of `holder` at `index`. In a fast loop, all but the step's own
    /// part is computed before the loop.
    pub(super) fn element_address(
        &mut self,
        base: clif::Value,
        (holder, index): (Value, Value),
        size: u64,
    ) -> clif::Value {
        let known = self.unchecked.as_ref().and_then(|unchecked| {
            let form = unchecked.indices.get(&(holder, index))?;
            Some((unchecked.step, unchecked.ahead, unchecked.cores[&form.core], *form))
        });
        let Some((mut step, ahead, core, form)) = known else {
            let index = self.operand(index);
            return self.stepped(base, index, size);
        };
        let mut offset = i64::from(form.offset);
        match form.stride {
            Some(stride) => offset += ahead * i64::from(stride),
            None => step = self.builder.ins().iadd_imm_u(step, ahead),
        }
        let [first, stride] = core.map(|elements| self.builder.ins().imul_imm_u(elements, size as i64));
        let (start, moved) = (self.builder.ins().iadd(base, first), self.builder.ins().imul(step, stride));
        let address = self.builder.ins().iadd(start, moved);
        self.builder.ins().iadd_imm_s(address, offset.wrapping_mul(size as i64))
    }
}
