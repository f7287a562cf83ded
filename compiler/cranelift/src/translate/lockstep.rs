//! Runs the threads of a workgroup in step, on one worker.
//!
//! The kernel is cut into *segments*: runs of instructions with no barrier or subgroup operation. Each
//! becomes a loop over the active threads, so a barrier is only the gap between two loops, and a
//! kernel without any is one plain loop. A value that outlives its segment waits in a *column* of
//! scratch memory, with a slot for each thread.
//!
//! A branch or loop around such an operation runs once for the workgroup. If threads may part there, it
//! has a list of those that take it, so they meet again as soon as they can, as a subgroup operation
//! needs. A value that cannot vary between threads is computed once, and needs no column.

use super::rematerialize::Rematerializable;
use super::threads::ThreadWork;
use super::{MEMORY, Outcome, Translator};
use crate::abi::{Meeting, SCALARS, SUBGROUP_OPS, Service};
use crate::kernel_analysis::{Guard, use_counts};
use crate::versioning::LoopBody;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Barrier, Function, Inst, Op, Region, SubgroupOp, Value};
use dreamc_passes::{Scope, Uniformity, is_convergent};
use rustc_hash::{FxHashMap, FxHashSet};

const SLOT_BYTES: u64 = 8;

/// The offset in scratch memory of a slot for each thread.
type Column = u64;

pub(super) struct Lockstep {
    /// How often each value is used in the whole kernel.
    uses: FxHashMap<Value, u32>,
    /// `None` if no value is shared, as in a checked kernel: each fault has its thread.
    uniformity: Option<Uniformity>,
    columns: FxHashMap<Value, Column>,
    rematerializable: Rematerializable,
    /// What the segment at hand defines for later ones.
    exports: FxHashSet<Value>,
}

impl Lockstep {
    pub fn new(function: &Function, checked: bool) -> Self {
        let uses = use_counts(&function.body.insts);
        let uniformity =
            (!checked).then(|| Uniformity::within(Scope::Lockstep, function, &function.body.insts));
        let (columns, rematerializable, exports) = Default::default();
        Self { uses, uniformity, columns, rematerializable, exports }
    }

    fn varies(&self, value: Value) -> bool {
        self.uniformity.as_ref().is_none_or(|uniformity| !uniformity.is_uniform(value))
    }

    pub fn outlives_segment(&self, value: Value) -> bool {
        self.exports.contains(&value)
    }
}

/// Some threads of the workgroup, at least one, in rising order.
#[derive(Clone, Copy)]
pub(super) struct Active {
    /// The offset of their indices, as U16s. Without it they are all the threads.
    list: Option<u64>,
    count: clif::Value,
}

/// A list that threads add themselves to. Its count is in memory, just before it.
#[derive(Clone, Copy)]
struct ThreadList {
    offset: u64,
}

impl Translator<'_> {
    pub(super) fn workgroup(&mut self) -> Outcome {
        self.meet(Meeting::Start);
        let threads = self.kernel()?.threads();
        let everyone = Active { list: None, count: self.integer(types::I32, threads.into()) };
        let rest = self.convergent_part(everyone, &self.function.body.insts)?;
        self.segment_into(everyone, rest, &[], &[])
    }

    /// Runs `insts` up to the last convergent one, and returns the rest.
    pub(super) fn convergent_part<'i>(
        &mut self,
        active: Active,
        mut insts: &'i [Inst],
    ) -> Outcome<&'i [Inst]> {
        while let Some(position) = insts.iter().position(is_convergent) {
            let (before, inst) = (&insts[..position], &insts[position]);
            match inst.op {
                Op::Barrier(Barrier::Vote) => self.vote(active, before, inst)?,
                Op::Barrier(barrier) => {
                    self.segment_into(active, before, &[], &[])?;
                    self.meet(if barrier == Barrier::Storage {
                        Meeting::StorageBarrier
                    } else {
                        Meeting::WorkgroupBarrier
                    });
                }
                Op::Subgroup(op) => self.subgroup(active, before, inst, op)?,
                Op::If if !self.varies(inst.args[0]) => self.shared_branch(active, before, inst)?,
                Op::Loop | Op::Repeat if !self.varies(inst.decider()) => {
                    self.shared_loop(active, before, inst)?
                }
                Op::If => self.lockstep_branch(active, before, inst)?,
                Op::Loop | Op::Repeat => self.lockstep_loop(active, before, inst)?,
                ref op => return Err(self.unexpected(format_args!("{op:?}, which should be gone"))),
            }
            insts = &insts[position + 1..];
        }
        Ok(insts)
    }

    pub(super) fn varies(&self, value: Value) -> bool {
        self.kernel.as_ref().is_none_or(|kernel| kernel.lockstep.varies(value))
    }

    /// Whether `inst` is computed once for all threads.
    fn is_shared(&self, inst: &Inst) -> bool {
        inst.results.first().is_some_and(|&result| !self.varies(result))
    }

    /// A segment that ends by putting `values` in `columns`.
    pub(super) fn segment_into(
        &mut self,
        active: Active,
        insts: &[Inst],
        columns: &[Column],
        values: &[Value],
    ) -> Outcome {
        if values.is_empty() && insts.iter().all(|inst| self.is_shared(inst)) {
            return self.insts(insts);
        }
        let tail = |this: &mut Self| this.fill_slots(columns, values);
        self.segment(active, insts, (!values.is_empty()).then_some(values), tail)
    }

    /// For each active thread, runs `insts` and then `tail`, which may use `tail_uses`. Without them, it
    /// does nothing.
    fn segment(
        &mut self,
        active: Active,
        insts: &[Inst],
        tail_uses: Option<&[Value]>,
        tail: impl Fn(&mut Self) -> Outcome,
    ) -> Outcome {
        let mut uses = use_counts(insts);
        tail_uses.into_iter().flatten().for_each(|&value| *uses.entry(value).or_default() += 1);
        let (shared, insts): (Vec<Inst>, Vec<Inst>) =
            insts.iter().cloned().partition(|inst| self.is_shared(inst));
        if self.spills.is_large {
            self.spills.long_lived.extend(shared.iter().flat_map(|inst| &inst.results));
        }
        self.insts(&shared)?;
        let function = self.function;
        let lockstep = &mut self.kernel()?.lockstep;
        let mut imports: Vec<_> =
            uses.keys().filter_map(|value| Some((*value, *lockstep.columns.get(value)?))).collect();
        imports.sort_unstable();
        let mut body = lockstep.rematerializable.of(uses.keys().copied());
        let mut exports = Vec::new();
        for inst in &insts {
            let is_shared =
                |value| lockstep.uniformity.as_ref().is_some_and(|uniformity| uniformity.is_uniform(value));
            if !lockstep.rematerializable.add(function, inst, is_shared)
                && !matches!(inst.op, Op::WorkgroupArray { .. })
            {
                exports
                    .extend(inst.results.iter().filter(|value| lockstep.uses.get(value) != uses.get(value)));
            }
        }
        body.extend(insts);
        lockstep.exports = exports.iter().copied().collect();
        self.guarded_cells.clear();
        let given_anew =
            imports.iter().map(|(value, _)| value).chain(body.iter().flat_map(|inst| &inst.results));
        given_anew.for_each(|value| _ = self.spills.slots.remove(value));

        let columns = self.columns_for(&exports)?;
        let before = |this: &mut Self| {
            for &(value, column) in &imports {
                let slot = this.slot(column)?;
                let loaded = this.read(this.function.ty(value), slot);
                this.values.insert(value, loaded);
            }
            Ok(())
        };
        let after = |this: &mut Self| {
            this.fill_slots(&columns, &exports)?;
            tail(this)
        };
        let imported: Vec<Value> = imports.iter().map(|&(value, _)| value).collect();
        let has_tail = tail_uses.is_some() || !exports.is_empty();
        let leaving = [&exports, tail_uses.unwrap_or_default()].concat();
        let work = ThreadWork {
            body: LoopBody {
                insts: &body,
                others: &imported,
                over_threads: true,
                does_more: has_tail || !imports.is_empty(),
                ..LoopBody::default()
            },
            before: &before,
            after: &after,
            leaving: has_tail.then_some(&leaving),
        };
        let Some(list) = active.list else {
            let guard = Guard::of(&body, |value| !self.varies(value));
            return self.for_all_threads(&work, guard.filter(|_| !has_tail));
        };
        let first = self.integer(types::I32, 0);
        self.count_up(first, active.count, |this, position| {
            let list = this.scratch(list)?;
            let entry = this.stepped(list, position, 2);
            let thread = this.builder.ins().uload16(types::I32, MEMORY, entry, 0);
            this.enter_thread_at(thread)?;
            this.run_thread(&work, &body).map(|()| this.integer(types::I32, 1))
        })
    }

    fn new_column(&mut self) -> Outcome<Column> {
        let threads = self.kernel()?.threads();
        self.reserve_scratch(SLOT_BYTES * u64::from(threads))
    }

    /// Gives each of `values` a new column, from which later segments will load it.
    pub(super) fn columns_for(&mut self, values: &[Value]) -> Outcome<Vec<Column>> {
        let columns = values.iter().map(|_| self.new_column()).collect::<Outcome<Vec<_>>>()?;
        self.assign_columns(values, &columns)?;
        Ok(columns)
    }

    pub(super) fn assign_columns(&mut self, values: &[Value], columns: &[Column]) -> Outcome {
        self.kernel()?.lockstep.columns.extend(values.iter().copied().zip(columns.iter().copied()));
        Ok(())
    }

    /// The address of the slot of the thread at hand.
    fn slot(&mut self, column: Column) -> Outcome<clif::Value> {
        let (start, thread) = (self.scratch(0)?, self.kernel()?.thread);
        let row = self.stepped(start, thread, SLOT_BYTES);
        Ok(self.builder.ins().iadd_imm_u(row, column as i64))
    }

    fn fill_slots(&mut self, columns: &[Column], values: &[Value]) -> Outcome {
        for (&column, &value) in columns.iter().zip(values) {
            let (slot, translated) = (self.slot(column)?, self.operand(value));
            self.write(self.function.ty(value), slot, translated);
        }
        Ok(())
    }

    fn new_list(&mut self) -> Outcome<ThreadList> {
        let threads = self.kernel()?.threads();
        let listed = ThreadList { offset: self.reserve_scratch(8 + 2 * u64::from(threads))? + 8 };
        self.empty_list(listed)?;
        Ok(listed)
    }

    fn empty_list(&mut self, listed: ThreadList) -> Outcome {
        let (list, zero) = (self.scratch(listed.offset)?, self.integer(types::I32, 0));
        self.builder.ins().store(MEMORY, zero, list, -8);
        Ok(())
    }

    /// Adds the thread at hand if `condition` holds. A list may be refilled while it is read.
    fn add_to_list(&mut self, listed: ThreadList, condition: clif::Value) -> Outcome {
        let (list, thread) = (self.scratch(listed.offset)?, self.kernel()?.thread);
        let count = self.builder.ins().load(types::I32, MEMORY, list, -8);
        let entry = self.stepped(list, count, 2);
        self.builder.ins().istore16(MEMORY, thread, entry, 0);
        let added = self.builder.ins().uextend(types::I32, condition);
        let count = self.builder.ins().iadd(count, added);
        self.builder.ins().store(MEMORY, count, list, -8);
        Ok(())
    }

    /// Starts code that runs if the list has any threads. It ends at the returned block.
    fn for_listed(&mut self, listed: ThreadList) -> Outcome<(Active, clif::Block)> {
        let list = self.scratch(listed.offset)?;
        let count = self.builder.ins().load(types::I32, MEMORY, list, -8);
        Ok((Active { list: Some(listed.offset), count }, self.skip_unless(count)))
    }

    fn lockstep_branch(&mut self, active: Active, before: &[Inst], inst: &Inst) -> Outcome {
        let lists = [self.new_list()?, self.new_list()?];
        self.segment(active, before, Some(&inst.args), |this| {
            let condition = this.operand(inst.args[0]);
            let opposite = this.builder.ins().icmp_imm_u(IntCC::Equal, condition, 0);
            this.add_to_list(lists[0], condition)?;
            this.add_to_list(lists[1], opposite)
        })?;
        let results = self.columns_for(&inst.results)?;
        for (listed, Region { insts, yields, .. }) in lists.into_iter().zip(&inst.regions) {
            if insts.is_empty() && yields.is_empty() {
                continue;
            }
            let (taking, done) = self.for_listed(listed)?;
            let rest = self.convergent_part(taking, insts)?;
            self.segment_into(taking, rest, &results, yields)?;
            self.join(done);
        }
        Ok(())
    }

    /// A thread that leaves the loop leaves its carried values in their columns, as the results.
    fn lockstep_loop(&mut self, active: Active, before: &[Inst], inst: &Inst) -> Outcome {
        let body = &inst.regions[0];
        let (listed, params) = (self.new_list()?, self.columns_for(&body.params)?);
        let skipped = params.len() - inst.results.len();
        let carried = &params[skipped..];
        // A `Repeat` keeps its count beside its step.
        let counting = if inst.op == Op::Repeat { Some((params[0], self.new_column()?)) } else { None };
        let step_to = |this: &mut Self, (steps, counts): (Column, Column), next: clif::Value| {
            let (step, count) = (this.slot(steps)?, this.slot(counts)?);
            this.builder.ins().store(MEMORY, next, step, 0);
            let count = this.builder.ins().load(types::I32, MEMORY, count, 0);
            Outcome::Ok(this.builder.ins().icmp(IntCC::SignedLessThan, next, count))
        };

        self.segment(active, before, Some(&inst.args), |this| {
            this.fill_slots(carried, &inst.args[skipped..])?;
            let Some(columns) = counting else {
                let always = this.integer(types::I8, 1);
                return this.add_to_list(listed, always);
            };
            this.fill_slots(&[columns.1], &inst.args[..1])?;
            let first = this.integer(types::I32, 0);
            let enters = step_to(this, columns, first)?;
            this.add_to_list(listed, enters)
        })?;

        let head = self.builder.create_block();
        self.join(head);
        self.poll_interrupt();
        let (looping, done) = self.for_listed(listed)?;
        let rest = self.convergent_part(looping, &body.insts)?;
        self.empty_list(listed)?;
        self.segment(looping, rest, Some(&body.yields), |this| {
            this.fill_slots(carried, &body.yields[body.yields.len() - carried.len()..])?;
            let again = match counting {
                Some(columns) => {
                    let step = this.slot(columns.0)?;
                    let step = this.builder.ins().load(types::I32, MEMORY, step, 0);
                    let next = this.builder.ins().iadd_imm_u(step, 1);
                    step_to(this, columns, next)?
                }
                None => this.operand(body.yields[0]),
            };
            this.add_to_list(listed, again)
        })?;
        self.builder.ins().jump(head, &[]);
        self.builder.switch_to_block(done);
        self.assign_columns(&inst.results, carried)
    }

    fn vote(&mut self, active: Active, before: &[Inst], inst: &Inst) -> Outcome {
        let listed = self.new_list()?;
        self.segment(active, before, Some(&inst.args), |this| {
            let holds = this.operand(inst.args[0]);
            this.add_to_list(listed, holds)
        })?;
        self.meet(Meeting::WorkgroupBarrier);
        let list = self.scratch(listed.offset)?;
        let votes = self.builder.ins().load(types::I32, MEMORY, list, -8);
        self.values.insert(inst.results[0], votes);
        self.spill(&inst.results);
        Ok(())
    }

    fn subgroup(&mut self, active: Active, before: &[Inst], inst: &Inst, op: SubgroupOp) -> Outcome {
        let (listed, columns) = (self.new_list()?, self.columns_for(&inst.results)?);
        let lanes = if op == SubgroupOp::Shuffle { self.new_column()? } else { columns[0] };
        self.segment(active, before, Some(&inst.args), |this| {
            for (&arg, column) in inst.args.iter().zip([columns[0], lanes]) {
                let (slot, bits) = (this.slot(column)?, this.slot_of(arg));
                this.builder.ins().store(MEMORY, bits, slot, 0);
            }
            // All the lanes of a ballot fit in its first word.
            for &column in &columns[1..] {
                let (slot, zero) = (this.slot(column)?, this.integer(types::I32, 0));
                this.builder.ins().store(MEMORY, zero, slot, 0);
            }
            let always = this.integer(types::I8, 1);
            this.add_to_list(listed, always)
        })?;
        let scalar = self.scalar(inst.args[0]);
        let numbers = [
            SUBGROUP_OPS.iter().position(|&known| known == op),
            SCALARS.iter().position(|&known| known == scalar),
        ];
        let [op, scalar] =
            numbers.map(|number| self.integer(types::I32, number.expect("all are listed") as i64));
        let args = [
            op,
            scalar,
            self.scratch(listed.offset)?,
            active.count,
            self.scratch(columns[0])?,
            self.scratch(lanes)?,
        ];
        self.service(Service::Subgroup, &args);
        Ok(())
    }
}
