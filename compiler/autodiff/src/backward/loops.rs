//! Reverses a loop of any length in fixed memory, by the cheapest [`Strategy`] that fits it.

use super::checkpoints::snapshot;
use super::exits::Exits;
use super::replay::{Area, Unrepeatable, note_writes};
use super::schedule::Schedule;
use super::step::{Replay, Step};
use super::sweep::{Adjoints, Sweep};
use crate::linear::{clear, convert_like, zero_derivative};
use crate::report::{Kept, LoopReport, Strategy};
use crate::subject::Subject;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Binary, Function, Inst, Op, Type, Value, any_inst, walk};
use dreamc_passes::weight;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

/// The checkpoints of all of a function's loops, if their states are small.
const CHECKPOINT_BYTES: u64 = 3072;
/// The same for a backward pass that is differentiated again, whose checkpoints become state.
const NESTED_CHECKPOINT_BYTES: u64 = 192;
/// Fewer would make the number of sweeps grow quickly with the number of steps.
const MIN_SLOTS: u64 = 12;
/// A block is written out, with its tape in registers, within these three limits. Longer blocks
/// need fewer checkpoints, but take so many registers that too few threads run at once.
const MAX_UNROLLED_STEPS: u64 = 32;
const MAX_UNROLLED_SIZE: u64 = 1280;
const MAX_REGISTER_BYTES: u64 = 256;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// For each loop.
    bytes: u64,
    may_unroll: bool,
}

impl Budget {
    pub(super) fn shared(subject: &Subject, function: &Function, nested: bool) -> Self {
        let mut loops = 0;
        walk(&function.body.insts, &mut |inst| {
            let carries = inst.is_loop() && inst.carried().any(|(_, param, ..)| subject.is_active(param));
            loops += u64::from(carries);
        });
        let total = if nested { NESTED_CHECKPOINT_BYTES } else { CHECKPOINT_BYTES };
        Self { bytes: total / loops.max(1), may_unroll: !nested }
    }

    /// `most_steps` is the largest count that the loop can have.
    fn choose(
        self,
        function: &Function,
        step: &Step,
        state: &[Kept],
        taped: &[Kept],
        most_steps: u64,
    ) -> Strategy {
        if state.is_empty() && taped.is_empty() {
            return Strategy::Stateless;
        }
        let (state_bytes, tape_bytes) = (Kept::total(state), Kept::total(taped).max(1));
        let size = (weight(function, &step.reverse.insts) + weight(function, &step.advance.insts)) as u64;
        let unrolled =
            MAX_UNROLLED_STEPS.min(MAX_UNROLLED_SIZE / size.max(1)).min(MAX_REGISTER_BYTES / tape_bytes);
        let is_flat = !any_inst(&step.reverse.insts, |inst| {
            inst.is_loop() || inst.op.is_call() || matches!(inst.op, Op::Layer(..) | Op::Tile(_))
        });
        let in_registers = self.may_unroll && is_flat && step.arrays.is_empty() && unrolled > 1;
        let block = match (in_registers, step.arrays.is_empty() || !step.can_be_taped) {
            (true, _) => unrolled,
            (false, true) => 1,
            // Long blocks spread the cost of copying the arrays over many steps.
            (false, false) => (state_bytes / 2).max(self.bytes / 4) / tape_bytes,
        };
        let block = 1 << block.max(1).ilog2();
        let slots = (self.bytes / (state_bytes + 4)).max(MIN_SLOTS).min(most_steps.div_ceil(block).max(2));
        // Where blocks fit in registers, recomputing is faster than a tape in memory.
        let tape_budget =
            block * tape_bytes + if in_registers { 0 } else { self.bytes.max(slots * state_bytes) };
        if step.can_be_taped && most_steps * tape_bytes <= tape_budget {
            return Strategy::Taped { steps: most_steps.max(1) as u32 };
        }
        Strategy::Checkpointed { slots: slots as u32, block: block as u32, in_registers }
    }
}

impl Sweep<'_> {
    /// Emits the reverse of a loop, and gives the code that takes the loop's place.
    pub(super) fn reverse_loop(
        &mut self,
        inst: Inst,
        adjoints: &mut Adjoints,
    ) -> Result<Vec<Inst>, Diagnostic> {
        let mut written = FxHashSet::default();
        note_writes(&self.subject, self.builder, &inst, &mut written);
        let is_active = self.subject.involves_active(&inst);
        let forward =
            if is_active { self.reverse_active_loop(inst, written.clone(), adjoints)? } else { vec![inst] };
        self.overwritten.extend(written);
        Ok(forward)
    }

    fn reverse_active_loop(
        &mut self,
        inst: Inst,
        written: FxHashSet<Area>,
        adjoints: &mut Adjoints,
    ) -> Result<Vec<Inst>, Diagnostic> {
        let mut exits = None;
        let mut forward =
            self.aside(|sweep| exits = (inst.op == Op::Loop).then(|| Exits::of(sweep.builder, &inst)));
        let replay = self.replay_of(&inst, exits.as_ref(), written);

        let active: Vec<_> = inst.carried().filter(|&(_, param, ..)| self.subject.is_active(param)).collect();
        let carried = active.iter().map(|&(_, param, next, result)| {
            let adjoint =
                adjoints.swap_remove(&result).unwrap_or_else(|| zero_derivative(self.builder, result));
            let variable = self.builder.variable(adjoint);
            self.adjoint_places.insert(variable);
            (param, next, variable)
        });
        let carried: Vec<_> = carried.collect();
        let (reverse, sums) = self.transpose_step(replay.body.clone(), &carried)?;
        let step = self.minimise(&replay, reverse)?;
        for &(_, sum) in &sums {
            self.builder.define(sum, Op::Local, &[]);
            clear(self.builder, sum);
        }

        let report = self.report(&inst, &step);
        let mut copies = Vec::new();
        forward.extend(self.aside(|sweep| {
            copies
                .extend(step.overwritten_arrays.iter().map(|&array| (array, snapshot(sweep.builder, array))));
        }));
        let arrays = self.outer_shadows(&inst);
        let schedule = Schedule {
            looping: &inst,
            exits: exits.as_ref(),
            replay: &replay,
            step: &step,
            copies,
            adjoints: carried.iter().map(|carried| carried.2).collect(),
            sums: sums.iter().map(|&(_, sum)| sum).chain(arrays).collect(),
        };
        forward.extend(schedule.emit(self.builder, report.strategy));
        self.reports.push(report);

        let initial = active.iter().zip(&carried).map(|(active, carried)| (active.0, carried.2));
        for (value, variable) in initial.chain(sums) {
            let adjoint = self.builder.get(variable);
            self.accumulate(adjoints, value, adjoint);
        }
        Ok(forward)
    }

    /// The shadows of the active arrays that a loop uses and does not declare.
    fn outer_shadows(&mut self, inst: &Inst) -> Vec<Value> {
        let mut used = IndexSet::<Value, FxBuildHasher>::default();
        inst.for_each_use(&mut |value| used.extend(self.builder.ty(value).as_place().map(|_| value)));
        inst.for_each_definition(&mut |value| _ = used.swap_remove(&value));
        used.into_iter().filter_map(|array| self.shadow(array)).collect()
    }

    fn replay_of(&mut self, inst: &Inst, exits: Option<&Exits>, written: FxHashSet<Area>) -> Replay {
        let mut body = inst.regions[0].clone();
        let is_last = self.builder.new_value(Type::BOOL);
        let mut unrepeatable = Unrepeatable::default();
        // A shader's writes have reverses, so they stay until the step is pruned.
        if self.subject.threads.is_none() {
            unrepeatable.strip(&self.subject, self.builder, &mut body);
        }
        if let Some(exits) = exits {
            exits.follow(self.builder, &mut body, is_last);
            let step = self.builder.new_value(Type::I32);
            body.yields.remove(0);
            // A counter follows from the step number, and need not be stored.
            let counters = self.aside(|sweep| {
                for &(position, stride) in exits.strides.iter().rev() {
                    body.yields.remove(position);
                    let steps = convert_like(sweep.builder, step, stride);
                    let offset = sweep.builder.binary(Binary::Multiply, steps, stride);
                    let counter: Value = body.params.remove(position);
                    sweep.builder.define(counter, Op::Binary(Binary::Add), &[inst.args[position], offset]);
                }
            });
            body.insts.splice(0..0, counters);
            body.params.insert(0, step);
        }
        Replay { body, is_last, unrepeatable, written, span: inst.span }
    }

    fn report(&self, inst: &Inst, step: &Step) -> LoopReport {
        let kept = |value: &Value| Kept::of(self.builder, *value, inst.span);
        let state: Vec<Kept> = step.advance.params[1..].iter().chain(&step.arrays).map(kept).collect();
        let taped: Vec<Kept> =
            step.taped.iter().map(|&(value, span)| Kept::of(self.builder, value, span)).collect();
        let most_steps = if inst.op == Op::Repeat {
            self.ranges.get(self.builder, inst.args[0]).high
        } else {
            i32::MAX.into()
        };
        let strategy = self.budget.choose(self.builder, step, &state, &taped, most_steps.max(0) as u64);
        LoopReport {
            span: inst.span,
            strategy,
            state,
            taped,
            copied: step.overwritten_arrays.iter().map(kept).collect(),
        }
    }
}
