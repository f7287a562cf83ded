//! Writes a loop's first run and its reversal, for each [`Strategy`].

use super::checkpoints::Checkpoints;
use super::exits::Exits;
use super::replay::instantiate;
use super::step::{Replay, Step};
use super::tape::Tape;
use crate::report::Strategy;
use dreamc_ir::{Binary, Builder, Compare, Inst, Item, Op, Region, Substitution, Type, Value, any_inst};

/// With fewer slots than this, a loop of unknown length keeps all of them for the reverse sweep.
const ROOMY_SLOTS: u32 = 32;

pub(super) struct Schedule<'a> {
    pub looping: &'a Inst,
    pub exits: Option<&'a Exits>,
    pub replay: &'a Replay,
    pub step: &'a Step,
    /// Arrays that later code overwrites, each with its copy.
    pub copies: Vec<(Value, Value)>,
    /// The variables that hold the adjoints of the carried values.
    pub adjoints: Vec<Value>,
    /// The other places that the reversed steps add gradients to.
    pub sums: Vec<Value>,
}

/// A variable for each carried parameter.
type Variables = Substitution;

impl Schedule<'_> {
    /// Emits the reversal, and gives the first run.
    pub(super) fn emit(&self, builder: &mut Builder, strategy: Strategy) -> Vec<Inst> {
        builder.span = self.looping.span;
        builder.open();
        match strategy {
            Strategy::Stateless => self.emit_taped(builder, 0),
            Strategy::Taped { steps } => self.emit_taped(builder, steps),
            Strategy::Linked { steps } => {
                let tape = Tape::new(builder, self.step, steps.next_power_of_two());
                let count = self.first_run(builder, &tape, true, |_, _| {});
                let (forward, first) = (builder.close(Vec::new(), Vec::new()).insts, builder.i32(0));
                self.reverse_busy_steps(builder, &tape, (first, steps), count);
                forward
            }
            Strategy::Checkpointed { slots, block, in_registers } => self.emit_blocks(
                builder,
                slots,
                block,
                if in_registers { Home::Registers } else { Home::Memory },
            ),
            Strategy::LinkedBlocks { slots, block, kept } => {
                let tape = Tape::new(builder, self.step, kept * block);
                self.emit_blocks(builder, slots, block, Home::Ring { tape, kept })
            }
        }
    }

    fn emit_taped(&self, builder: &mut Builder, steps: u32) -> Vec<Inst> {
        let tape = Tape::new(builder, self.step, steps);
        let count = self.first_run(builder, &tape, false, |_, _| {});
        let forward = builder.close(Vec::new(), Vec::new()).insts;
        let (first, count) = (builder.i32(0), self.reversible(builder, count));
        self.reverse_steps(builder, &tape, first, count, count);
        forward
    }

    fn emit_blocks(&self, builder: &mut Builder, slots: u32, block: u32, home: Home) -> Vec<Inst> {
        let variables: Variables =
            self.looping.carried().map(|(initial, param, ..)| (param, builder.variable(initial))).collect();
        let scalars = self.step.advance.params[1..].iter().map(|param| variables[param]);
        let state: Vec<Value> = scalars.chain(self.step.arrays.iter().copied()).collect();
        let stack = Checkpoints::new(builder, slots, &state);
        let blocks = Blocks { schedule: self, stack, variables, block, home };
        let tape = if let Home::Ring { tape, .. } = &blocks.home { tape } else { &Tape::default() };
        let count = if self.exits.is_some() {
            blocks.run_to_exit(builder, tape)
        } else {
            blocks.run_counted(builder, tape)
        };
        let forward = builder.close(Vec::new(), Vec::new()).insts;
        let count = self.reversible(builder, count);
        blocks.reverse(builder, count);
        forward
    }

    /// Emits the loop itself, with `before_step(step)` in it, and gives its number of steps. That cannot overflow if it `is_short`.
    fn first_run(
        &self,
        builder: &mut Builder,
        tape: &Tape,
        is_short: bool,
        before_step: impl FnOnce(&mut Builder, Value),
    ) -> Value {
        let (mut inst, step) = (self.looping.clone(), self.replay.body.params[0]);
        inst.regions[0] = tape.recording(builder, &inst.regions[0], step);
        let Some(exits) = self.exits else {
            let count = builder.binary_with(Binary::Max, self.looping.args[0], 0.0);
            builder.push(inst);
            return count;
        };
        let body = &mut inst.regions[0];
        exits.record(builder, body);
        let count = builder.new_value(Type::I32);
        builder.open();
        before_step(builder, step);
        let counted =
            if is_short { step } else { builder.binary_with(Binary::Min, step, f64::from(i32::MAX - 1)) };
        body.yields.push(builder.binary_with(Binary::Add, counted, 1.0));
        body.insts.splice(0..0, builder.close(Vec::new(), Vec::new()).insts);
        body.params.push(step);
        inst.args.push(builder.i32(0));
        inst.results.push(count);
        builder.push(inst);
        count
    }

    /// The steps to reverse. The count of a `Loop` stops at the largest I32, where the host faults and a
    /// shader's gradient becomes NaN.
    fn reversible(&self, builder: &mut Builder, count: Value) -> Value {
        if self.exits.is_none() {
            return count;
        }
        let (next, one) = (builder.binary_with(Binary::Add, count, 1.0), builder.i32(1));
        builder.check_steps(next);
        let is_lost = builder.compare_with(Compare::Equal, count, i32::MAX.into());
        let sums = self.adjoints.iter().chain(&self.sums);
        let sums = sums.filter(|&&sum| matches!(builder.ty(sum).item(), Item::Scalar(_)));
        let sums: Vec<Value> = sums.copied().collect();
        builder.when(is_lost, |builder| {
            for sum in sums {
                let like = builder.zero(builder.ty(sum).item());
                let nan = builder.number_like(like, f64::NAN);
                builder.fill(sum, nan);
            }
        });
        builder.select(is_lost, one, count)
    }

    /// A copy of `template` for step number `step` of `count`, with `given` for its other inputs.
    fn replay_step(
        &self,
        builder: &mut Builder,
        template: &Region,
        (step, count): (Value, Option<Value>),
        given: Vec<(Value, Value)>,
    ) -> Vec<Value> {
        let next = builder.binary_with(Binary::Add, step, 1.0);
        let is_last = count.map(|count| builder.compare(Compare::Equal, next, count));
        let is_last = is_last.unwrap_or_else(|| builder.bool(false));
        let position = [(self.replay.body.params[0], step), (self.replay.is_last, is_last)];
        instantiate(builder, template, given.into_iter().chain(position).chain(self.copies.iter().copied()))
    }

    /// Reverses the step that `cell` of the tape holds, which is `cell` steps after `first`.
    fn reverse_step(&self, builder: &mut Builder, tape: &Tape, first: Value, cell: Value, count: Value) {
        let step = builder.binary(Binary::Add, first, cell);
        let given = tape.read(builder, cell);
        self.replay_step(builder, &self.step.reverse, (step, Some(count)), given);
    }

    fn reverse_steps(&self, builder: &mut Builder, tape: &Tape, first: Value, steps: Value, count: Value) {
        let last = builder.binary_with(Binary::Subtract, steps, 1.0);
        builder.repeat(steps, &[], |builder, done, _| {
            let cell = builder.binary(Binary::Subtract, last, done);
            // It is never negative. Saying so lets later passes drop their checks.
            let cell = builder.binary_with(Binary::Max, cell, 0.0);
            self.reverse_step(builder, tape, first, cell, count);
            Vec::new()
        });
    }

    fn reverse_busy_steps(&self, builder: &mut Builder, tape: &Tape, steps: (Value, u32), count: Value) {
        tape.walk(builder, steps, |builder, step, given| {
            self.replay_step(builder, &self.step.reverse, (step, Some(count)), given);
        });
    }
}

/// Where a block's tape is.
enum Home {
    Registers,
    Memory,
    /// The first run leaves the last `kept` blocks there.
    Ring {
        tape: Tape,
        kept: u32,
    },
}

/// A loop that is reversed block by block, from checkpoints.
struct Blocks<'a> {
    schedule: &'a Schedule<'a>,
    stack: Checkpoints,
    variables: Variables,
    /// The steps in a block: a power of two.
    block: u32,
    home: Home,
}

impl Blocks<'_> {
    fn first_step_of(&self, builder: &mut Builder, block: Value) -> Value {
        builder.binary_with(Binary::Multiply, block, self.block.into())
    }

    /// The block that holds `step`; -1 for step -1.
    fn block_of(&self, builder: &mut Builder, step: Value) -> Value {
        builder.binary_with(Binary::ShiftRight, step, self.block.ilog2().into())
    }

    fn last_block(&self, builder: &mut Builder, count: Value) -> Value {
        let last_step = builder.binary_with(Binary::Subtract, count, 1.0);
        self.block_of(builder, last_step)
    }

    fn state(&self, builder: &mut Builder, template: &Region) -> Vec<(Value, Value)> {
        template.params[1..].iter().map(|&param| (param, builder.get(self.variables[&param]))).collect()
    }

    fn set_state(&self, builder: &mut Builder, template: &Region, next: Vec<Value>) {
        template.params[1..]
            .iter()
            .zip(next)
            .for_each(|(param, value)| builder.set(self.variables[param], value));
    }

    /// Runs `steps` steps from `first`, through `run(step, offset)`.
    fn steps(
        &self,
        builder: &mut Builder,
        first: Value,
        steps: Value,
        run: impl FnOnce(&mut Builder, Value, Value),
    ) {
        builder.repeat(steps, &[], |builder, offset, _| {
            let step = builder.binary(Binary::Add, first, offset);
            run(builder, step, offset);
            Vec::new()
        });
    }

    /// Runs from the block on top of the stack to block `to`, through `run(step)`.
    fn descend(&self, builder: &mut Builder, from: Value, to: Value, run: impl FnOnce(&mut Builder, Value)) {
        self.stack.descend(builder, from, to, |builder, first, blocks| {
            self.steps(builder, first, blocks, |builder, block, _| {
                let (first, steps) = (self.first_step_of(builder, block), builder.i32(self.block as i32));
                self.steps(builder, first, steps, |builder, step, _| run(builder, step));
            });
        });
    }

    /// The first run of a `Repeat`, whose count says where the checkpoints are best put.
    fn run_counted(&self, builder: &mut Builder, tape: &Tape) -> Value {
        let looping = self.schedule.looping;
        let body = &tape.recording(builder, &looping.regions[0], looping.regions[0].params[0]);
        let run = |builder: &mut Builder, step: Value| {
            let state = self.state(builder, body);
            let next = instantiate(builder, body, state.into_iter().chain([(body.params[0], step)]));
            self.set_state(builder, body, next);
        };
        let count = builder.binary_with(Binary::Max, looping.args[0], 0.0);
        let (zero, last) = (builder.i32(0), self.last_block(builder, count));
        let last = builder.binary(Binary::Max, last, zero);
        self.stack.push(builder, zero);
        self.descend(builder, zero, last, run);
        let first = self.first_step_of(builder, last);
        let rest = builder.binary(Binary::Subtract, count, first);
        self.steps(builder, first, rest, |builder, step, _| run(builder, step));
        for (_, param, _, result) in looping.carried() {
            builder.define(result, Op::Load, &[self.variables[&param], zero]);
        }
        count
    }

    /// The first run of a `Loop`. It saves each block until half the slots are taken, and leaves the
    /// others to the reverse sweep, which knows the count.
    fn run_to_exit(&self, builder: &mut Builder, tape: &Tape) -> Value {
        let eager = if self.stack.slots < ROOMY_SLOTS { 1 } else { self.stack.slots / 2 };
        self.schedule.first_run(builder, tape, false, |builder, step| {
            let block = self.block_of(builder, step);
            let first = self.first_step_of(builder, block);
            let starts_block = builder.compare(Compare::Equal, step, first);
            let has_room = builder.compare_with(Compare::Less, block, eager.into());
            let saves = builder.binary(Binary::And, starts_block, has_room);
            builder.when(saves, |builder| {
                let advance = &self.schedule.step.advance;
                self.set_state(builder, advance, advance.params[1..].to_vec());
                self.stack.push(builder, block);
            });
        })
    }

    fn advance(
        &self,
        builder: &mut Builder,
        template: &Region,
        position: (Value, Option<Value>),
        cell: Option<(Value, Value)>,
    ) {
        let mut given = self.state(builder, template);
        given.extend(cell);
        let next = self.schedule.replay_step(builder, template, position, given);
        self.set_state(builder, template, next);
    }

    fn reverse(&self, builder: &mut Builder, count: Value) {
        let step = self.schedule.step;
        let last = self.last_block(builder, count);
        let blocks = builder.binary_with(Binary::Add, last, 1.0);
        // Beside an inner loop the wait for memory is nothing, and the registers are dear.
        let reads_ahead =
            !any_inst(&step.reverse.insts, Inst::is_loop) && !matches!(self.home, Home::Ring { .. });
        let peek = |builder: &mut Builder, now: bool| if now { self.stack.peek(builder) } else { Vec::new() };
        let top = peek(builder, reads_ahead);
        builder.repeat(blocks, &top, |builder, done, top| {
            let top = [top, &peek(builder, !reads_ahead)].concat();
            let block = builder.binary(Binary::Subtract, last, done);
            let saved = self.stack.restore(builder, &top);
            self.descend(builder, saved, block, |builder, at| {
                self.advance(builder, &step.advance, (at, None), None)
            });
            self.stack.pop(builder);
            let top = peek(builder, reads_ahead);
            let first = self.first_step_of(builder, block);
            if let Home::Ring { tape, kept } = &self.home {
                let is_gone = builder.compare_with(Compare::GreaterEqual, done, (*kept).into());
                builder.when(is_gone, |builder| self.record_again(builder, tape, first));
                self.schedule.reverse_busy_steps(builder, tape, (first, self.block), count);
            } else if !step.can_be_taped || self.block == 1 && step.tapes_only_state() {
                let state = self.state(builder, &step.advance);
                self.schedule.replay_step(builder, &step.reverse, (first, Some(count)), state);
            } else if let Home::Registers = self.home {
                let left = builder.binary(Binary::Subtract, count, first);
                let is_full = builder.compare_with(Compare::GreaterEqual, left, self.block.into());
                let full = |builder: &mut Builder| self.reverse_full_block(builder, first, count);
                builder.if_else(is_full, full, |builder| self.reverse_block(builder, first, count));
            } else {
                self.reverse_block(builder, first, count);
            }
            top
        });
    }

    /// Puts a block on a linked tape. It is not the last.
    fn record_again(&self, builder: &mut Builder, tape: &Tape, first: Value) {
        let advance = &self.schedule.step.advance;
        let (recorder, steps) =
            (tape.recording(builder, advance, advance.params[0]), builder.i32(self.block as i32));
        tape.unlink(builder);
        self.steps(builder, first, steps, |builder, step, _| {
            self.advance(builder, &recorder, (step, None), None)
        });
    }

    /// A tape for one block, the code that fills one cell of it, and the value that stands for the cell.
    fn recorder(&self, builder: &mut Builder) -> (Tape, Region, Value) {
        let tape = Tape::new(builder, self.schedule.step, self.block);
        let cell = builder.new_value(Type::I32);
        let recorder = tape.recording(builder, &self.schedule.step.advance, cell);
        (tape, recorder, cell)
    }

    fn reverse_block(&self, builder: &mut Builder, first: Value, count: Value) -> Vec<Value> {
        let (tape, recorder, cell) = self.recorder(builder);
        let left = builder.binary(Binary::Subtract, count, first);
        let steps = builder.binary_with(Binary::Min, left, self.block.into());
        self.steps(builder, first, steps, |builder, step, offset| {
            self.advance(builder, &recorder, (step, Some(count)), Some((cell, offset)));
        });
        self.schedule.reverse_steps(builder, &tape, first, steps, count);
        Vec::new()
    }

    /// Written out, the tape becomes registers, and what a step computes twice is shared.
    fn reverse_full_block(&self, builder: &mut Builder, first: Value, count: Value) -> Vec<Value> {
        let (tape, recorder, cell) = self.recorder(builder);
        let offsets: Vec<Value> = (0..self.block).map(|offset| builder.i32(offset as i32)).collect();
        for &offset in &offsets {
            let step = builder.binary(Binary::Add, first, offset);
            self.advance(builder, &recorder, (step, Some(count)), Some((cell, offset)));
        }
        offsets
            .into_iter()
            .rev()
            .for_each(|offset| self.schedule.reverse_step(builder, &tape, first, offset, count));
        Vec::new()
    }
}
