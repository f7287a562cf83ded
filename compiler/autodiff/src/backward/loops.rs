//! Reverses a loop of any length in fixed memory, by the cheapest [`Strategy`] that fits it.

use super::checkpoints::snapshot;
use super::exits::Exits;
use super::gate::{self, Gate};
use super::replay::{Area, Unrepeatable, note_writes};
use super::reuse::Recording;
use super::schedule::Schedule;
use super::step::{Replay, Step};
use super::sweep::{Adjoints, Sweep};
use crate::linear::{clear, convert_like, zero_derivative};
use crate::report::{Kept, LoopReport, Strategy};
use crate::subject::Subject;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Binary, Function, Inst, Op, Region, Type, Value, any_inst, count_insts, walk};
use dreamc_passes::{Counter, weight};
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
/// The linked tapes of all of a function's loops.
const LINKED_BYTES: u64 = 6144;
const LINK_BYTES: u64 = 4;
/// The work in a reversed step that hides the writing and reading of one byte of tape.
const WEIGHT_PER_BYTE: u64 = 10;
/// A ring holds this many blocks, of at least `MIN_LINKED_BLOCK` steps.
const KEPT_BLOCKS: u64 = 4;
const MIN_LINKED_BLOCK: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// For each loop.
    bytes: u64,
    /// For each loop with a gate.
    linked_bytes: u64,
    may_unroll: bool,
}

impl Budget {
    pub(super) fn shared(subject: &Subject, function: &Function, nested: bool) -> Self {
        let (mut loops, mut gates) = (0, 0);
        walk(&function.body.insts, &mut |inst| {
            let carries = inst.is_loop() && inst.carried().any(|(_, param, ..)| subject.is_active(param));
            loops += u64::from(carries);
            gates += u64::from(carries && gate::find(subject, function, inst).is_some());
        });
        let total = if nested { NESTED_CHECKPOINT_BYTES } else { CHECKPOINT_BYTES };
        let linked_bytes = if nested { 0 } else { LINKED_BYTES / gates.max(1) };
        Self { bytes: total / loops.max(1), linked_bytes, may_unroll: !nested }
    }

    /// For a `step` that serves busy steps alone, if a linked tape pays. Also gives how many such tapes would fit.
    fn choose_linked(
        self,
        function: &Function,
        step: &Step,
        state: &[Kept],
        taped: &[Kept],
        bound: u64,
    ) -> Option<(Strategy, u32)> {
        let cell_bytes = Kept::total(taped) + LINK_BYTES;
        let is_heavy = weight(function, &step.reverse.insts) as u64 >= WEIGHT_PER_BYTE * cell_bytes;
        if taped.is_empty() || !step.can_be_taped || !step.tapes_only_state() || !is_heavy {
            return None;
        }
        let cells = self.linked_bytes / cell_bytes;
        if let fitting @ 1.. = cells / bound.max(2).next_power_of_two() {
            return Some((Strategy::Linked { steps: bound.max(2) as u32 }, fitting.min(KEPT_BLOCKS) as u32));
        }
        let block = 1 << (cells / KEPT_BLOCKS).checked_ilog2()?;
        let slots = (self.bytes / KEPT_BLOCKS / (Kept::total(state) + 4)).max(MIN_SLOTS) as u32;
        (u64::from(block) >= MIN_LINKED_BLOCK)
            .then_some((Strategy::LinkedBlocks { slots, block, kept: KEPT_BLOCKS as u32 }, 0))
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
        mut inst: Inst,
        written: FxHashSet<Area>,
        adjoints: &mut Adjoints,
    ) -> Result<Vec<Inst>, Diagnostic> {
        let size = count_insts(std::slice::from_ref(&inst));
        let path = gate::find(&self.subject, self.builder, &inst).filter(|_| self.budget.linked_bytes > 0);
        let gate = path.map(|path| Gate::mark(self.builder, &mut inst, path));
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
        let beside = std::mem::take(&mut self.recordings);
        let (reverse, sums) = self.transpose_step(replay.body.clone(), &carried)?;
        let inner = std::mem::replace(&mut self.recordings, beside);
        let (mut step, report, slots) =
            self.plan_reversal(&inst, (exits.as_ref(), gate), &replay, reverse)?;
        for &(_, sum) in &sums {
            self.builder.define(sum, Op::Local, &[]);
            clear(self.builder, sum);
        }

        let mut copies = Vec::new();
        forward.extend(self.aside(|sweep| {
            copies
                .extend(step.overwritten_arrays.iter().map(|&array| (array, snapshot(sweep.builder, array))));
        }));
        let arrays = self.outer_shadows(&inst);
        forward.extend(self.aside(|sweep| {
            inner
                .into_iter()
                .for_each(|it| it.reuse(sweep.builder, &mut inst, &mut step, replay.body.params[0]))
        }));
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
        self.recordings.extend((slots > 0).then(|| Recording { code: forward.clone(), size, slots }));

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
                for &Counter { position, stride, .. } in exits.staying.counters.iter().rev() {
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

    /// Also gives how many of the loop's tapes an enclosing loop may keep.
    fn plan_reversal(
        &mut self,
        inst: &Inst,
        (exits, gate): (Option<&Exits>, Option<Gate>),
        replay: &Replay,
        reverse: Region,
    ) -> Result<(Step, LoopReport, u32), Diagnostic> {
        let most_steps = match exits {
            None => self.ranges.get(self.builder, inst.args[0]).high.max(0) as u64,
            Some(_) => i32::MAX as u64,
        };
        if let Some(gate) = gate {
            let bound =
                exits.and_then(|exits| gate.bound(self.builder, &mut self.ranges, inst, &exits.staying));
            let bound = bound.map_or(most_steps, |bound| bound.max(0) as u64);
            let busy = gate.assumed(self.builder, &reverse);
            let step = self.minimise(replay, busy, Some(gate.marker))?;
            let mut report = self.report(inst, &step);
            if let Some((strategy, slots)) =
                self.budget.choose_linked(self.builder, &step, &report.state, &report.taped, bound)
            {
                report.strategy = strategy;
                return Ok((step, report, slots));
            }
        }
        let step = self.minimise(replay, reverse, None)?;
        let mut report = self.report(inst, &step);
        report.strategy = self.budget.choose(self.builder, &step, &report.state, &report.taped, most_steps);
        Ok((step, report, 0))
    }

    /// The strategy is still to be chosen.
    fn report(&self, inst: &Inst, step: &Step) -> LoopReport {
        let kept = |value: &Value| Kept::of(self.builder, *value, inst.span);
        LoopReport {
            span: inst.span,
            strategy: Strategy::Stateless,
            state: step.advance.params[1..].iter().chain(&step.arrays).map(kept).collect(),
            taped: step.taped.iter().map(|&(value, span)| Kept::of(self.builder, value, span)).collect(),
            copied: step.overwritten_arrays.iter().map(kept).collect(),
        }
    }
}
