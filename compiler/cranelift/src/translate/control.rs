//! Branches and loops of one thread.

use super::fast_loops::Steps;
use super::{Outcome, Translator, register_type};
use crate::if_conversion::{decides, ends_loop};
use crate::versioning::{LoopBody, stops};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, BlockArg, InstBuilder, TrapCode, types};
use dreamc_ir::{Constant, Inst, Op, Value};

pub(super) fn block_args(values: &[clif::Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}

/// Where a `Loop` goes after its body.
#[derive(Clone, Copy)]
struct LoopEdges {
    again: clif::Block,
    done: clif::Block,
}

impl Translator<'_> {
    pub(super) fn cold_block(&mut self) -> clif::Block {
        let block = self.builder.create_block();
        self.builder.set_cold_block(block);
        block
    }

    /// Keeps what `write` emits out of the way of the usual code.
    pub(super) fn coldly<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.builder.func.dfg.num_blocks();
        let written = write(self);
        for block in first..self.builder.func.dfg.num_blocks() {
            self.builder.set_cold_block(clif::Block::from_u32(block as u32));
        }
        written
    }

    /// Starts code that runs if `condition` is not zero. It ends with a `join` of the returned block.
    pub(super) fn skip_unless(&mut self, condition: clif::Value) -> clif::Block {
        let (body, done) = (self.builder.create_block(), self.builder.create_block());
        self.builder.ins().brif(condition, body, &[], done, &[]);
        self.builder.switch_to_block(body);
        done
    }

    pub(super) fn join(&mut self, block: clif::Block) {
        self.builder.ins().jump(block, &[]);
        self.builder.switch_to_block(block);
    }

    /// Runs `body` with I32s from `start` up to `end`, which is greater. It returns how far to move on.
    pub(super) fn count_up(
        &mut self,
        start: clif::Value,
        end: clif::Value,
        body: impl FnOnce(&mut Self, clif::Value) -> Outcome<clif::Value>,
    ) -> Outcome {
        let (head, done) = (self.builder.create_block(), self.builder.create_block());
        let counter = self.builder.append_block_param(head, types::I32);
        self.builder.ins().jump(head, &[start.into()]);
        self.builder.switch_to_block(head);
        let stride = body(self, counter)?;
        let next = self.builder.ins().iadd(counter, stride);
        let more = self.builder.ins().icmp(IntCC::SignedLessThan, next, end);
        self.builder.ins().brif(more, head, &[next.into()], done, &[]);
        self.builder.switch_to_block(done);
        Ok(())
    }

    /// A block whose parameters define `values`.
    pub(super) fn block_defining(&mut self, values: &[Value]) -> clif::Block {
        let block = self.builder.create_block();
        self.define_by_params(block, values);
        block
    }

    pub(super) fn define_by_params(&mut self, block: clif::Block, values: &[Value]) {
        for &value in values {
            let param = self.builder.append_block_param(block, register_type(self.function.ty(value)));
            self.values.insert(value, param);
        }
    }

    pub(super) fn jump(&mut self, block: clif::Block, values: &[Value]) {
        let args = block_args(&self.operands(values));
        self.builder.ins().jump(block, &args);
    }

    /// Goes to the first of `targets` if what `decider` yields is true, from each of its branches.
    fn jump_by(&mut self, decider: &Inst, targets: [clif::Block; 2]) -> Outcome {
        let had_room = self.has_room;
        for (block, region) in self.fork(None, decider.args[0])?.into_iter().zip(&decider.regions) {
            self.builder.switch_to_block(block);
            match region.insts.split_last() {
                Some((last, rest)) if last.op == Op::If && last.results[..] == region.yields => {
                    self.insts(rest)?;
                    self.jump_by(last, targets)?;
                }
                _ => {
                    self.insts(&region.insts)?;
                    self.jump_on(region.yields[0], targets);
                }
            }
            self.has_room = had_room;
        }
        Ok(())
    }

    fn jump_on(&mut self, condition: Value, targets: [clif::Block; 2]) {
        match self.function.constant(condition).and_then(Constant::as_bool) {
            Some(holds) => self.builder.ins().jump(targets[usize::from(!holds)], &[]),
            None => {
                // Cranelift lays out the second target first.
                let condition = self.operand(condition);
                let opposite = self.opposite(condition);
                self.builder.ins().brif(opposite, targets[1], &[], targets[0], &[])
            }
        };
    }

    /// The blocks for a true and a false `condition`, which `decider` computes if there is one.
    pub(super) fn fork(&mut self, decider: Option<&Inst>, condition: Value) -> Outcome<[clif::Block; 2]> {
        let blocks = [self.builder.create_block(), self.builder.create_block()];
        match decider {
            Some(decider) => self.jump_by(decider, blocks)?,
            None => self.jump_on(condition, blocks),
        }
        Ok(blocks)
    }

    /// Starts one side of a fork. The result of its `decider` is known there.
    fn take_side(&mut self, block: clif::Block, decider: Option<&Inst>, holds: bool) {
        self.builder.switch_to_block(block);
        if let Some(decider) = decider {
            let known = self.constant(Constant::bool(holds));
            self.values.insert(decider.results[0], known);
        }
    }

    pub(super) fn branch(&mut self, decider: Option<&Inst>, inst: &Inst) -> Outcome {
        let (decided, blocks) =
            (decider.map_or(&[][..], |decider| &decider.results), self.fork(decider, inst.args[0])?);
        let (done, had_room) = (self.builder.create_block(), self.has_room);
        for ((block, region), holds) in blocks.into_iter().zip(&inst.regions).zip([true, false]) {
            self.take_side(block, decider, holds);
            self.insts(&region.insts)?;
            self.has_room = had_room;
            if stops(region) {
                self.builder.set_cold_block(block);
                self.builder.ins().trap(TrapCode::unwrap_user(1));
            } else {
                self.jump(done, &[&region.yields, decided].concat());
            }
        }
        self.define_by_params(done, &[&inst.results, decided].concat());
        self.builder.switch_to_block(done);
        Ok(())
    }

    /// A block with a parameter of the type of each of `values`.
    fn block_like(&mut self, values: &[clif::Value]) -> (clif::Block, Vec<clif::Value>) {
        let block = self.builder.create_block();
        let params = values.iter().map(|&value| self.builder.append_block_param(block, self.type_of(value)));
        (block, params.collect())
    }

    pub(super) fn do_while(&mut self, inst: &Inst) -> Outcome {
        let region = &inst.regions[0];
        let steps = Steps {
            body: LoopBody::of(inst),
            fast: self.fast_loop(inst),
            enter: &|_, _| Ok(()),
            run: &Self::insts,
        };
        let mut state = self.operands(&inst.args);
        let fast = self.bound_fast_loop(&steps, None, &state)?;
        let ((again, carried), done) = (self.block_like(&state), self.block_defining(&inst.results));
        let mut entry = (again, carried.clone());
        if let Some(fast) = fast {
            // The loop counts its steps, to know where the fast loop starts.
            state.insert(0, self.integer(types::I64, 0));
            let [(head, at_head), (usual, at_usual)] = [(); 2].map(|()| self.block_like(&state));
            self.builder.ins().jump(head, &block_args(&state));
            self.builder.switch_to_block(head);
            let after = self.run_fast_loop(fast, &steps, &at_head, usual)?;
            self.builder.ins().jump(usual, &block_args(&after));
            self.builder.switch_to_block(again);
            let step = self.builder.ins().iadd_imm_u(at_usual[0], 1);
            self.builder.ins().jump(head, &block_args(&[&[step], &carried[..]].concat()));
            entry = (usual, at_usual[1..].to_vec());
        } else {
            self.builder.ins().jump(again, &block_args(&state));
        }
        self.builder.switch_to_block(entry.0);
        self.define(&region.params, &entry.1);
        self.poll_interrupt();
        self.loop_tail(&region.insts, &region.yields, LoopEdges { again, done }, &mut Vec::new())?;
        self.builder.switch_to_block(done);
        Ok(())
    }

    /// Translates the end of a loop's body. A `while` ends in an `If` that decides whether to go
    /// again, so each of its branches jumps for itself, and the flag is never tested. `known` holds
    /// the conditions of the branches taken.
    fn loop_tail(
        &mut self,
        insts: &[Inst],
        yields: &[Value],
        edges: LoopEdges,
        known: &mut Vec<(Value, bool)>,
    ) -> Outcome {
        let again = yields[0];
        if let Some((last, rest)) = insts.split_last()
            && ends_loop(last, again)
        {
            let decider = rest.last().filter(|before| decides(before, last));
            self.insts(&rest[..rest.len() - usize::from(decider.is_some())])?;
            let had_room = self.has_room;
            for ((block, region), taken) in
                self.fork(decider, last.args[0])?.into_iter().zip(&last.regions).zip([true, false])
            {
                let yielded: rustc_hash::FxHashMap<_, _> = last.results.iter().zip(&region.yields).collect();
                let yields: Vec<Value> =
                    yields.iter().map(|value| **yielded.get(value).unwrap_or(&value)).collect();
                self.take_side(block, decider, taken);
                known.push((last.args[0], taken));
                self.loop_tail(&region.insts, &yields, edges, known)?;
                known.pop();
                self.has_room = had_room;
            }
            return Ok(());
        }
        self.insts(insts)?;
        let decided = self.function.constant(again).and_then(|constant| constant.as_bool());
        match decided.or(known.iter().find(|&&(condition, _)| condition == again).map(|&(_, taken)| taken)) {
            Some(goes_on) => self.jump(if goes_on { edges.again } else { edges.done }, &yields[1..]),
            None => {
                let (again, carried) = (self.operand(again), block_args(&self.operands(&yields[1..])));
                self.builder.ins().brif(again, edges.again, &carried, edges.done, &carried);
            }
        }
        Ok(())
    }

    pub(super) fn repeat(&mut self, inst: &Inst) -> Outcome {
        let step = inst.regions[0].params[0];
        let enter = |this: &mut Self, number| {
            this.values.insert(step, number);
            Ok(())
        };
        let steps =
            Steps { body: LoopBody::of(inst), fast: self.fast_loop(inst), enter: &enter, run: &Self::insts };
        let args = self.operands(&inst.args);
        let results = self.count_steps(&steps, args[0], &args[1..])?;
        self.define(&inst.results, &results);
        Ok(())
    }

    /// Runs `count` steps, and returns the carried values.
    pub(super) fn count_steps(
        &mut self,
        steps: &Steps<Self>,
        count: clif::Value,
        initial: &[clif::Value],
    ) -> Outcome<Vec<clif::Value>> {
        let fast = self.bound_fast_loop(steps, Some(count), initial)?;
        let first = [&[self.integer(types::I32, 0)], initial].concat();
        let ((head, mut state), (done, results)) = (self.block_like(&first), self.block_like(initial));
        self.continue_repeat(count, &first, head, done);
        self.builder.switch_to_block(head);
        if let Some(fast) = fast {
            let (usual, at_usual) = self.block_like(&first);
            let after = self.run_fast_loop(fast, steps, &state, usual)?;
            self.continue_repeat(count, &after, usual, done);
            self.builder.switch_to_block(usual);
            state = at_usual;
        }
        if !steps.body.over_threads {
            self.poll_interrupt();
        }
        self.define(steps.body.params, &state[1..]);
        (steps.enter)(self, state[0])?;
        (steps.run)(self, steps.body.insts)?;
        let mut next = self.operands(steps.body.next);
        next.insert(0, self.builder.ins().iadd_imm_u(state[0], 1));
        self.continue_repeat(count, &next, head, done);
        self.builder.switch_to_block(done);
        Ok(results)
    }

    /// `carried` starts with the number of the next step.
    fn continue_repeat(
        &mut self,
        count: clif::Value,
        carried: &[clif::Value],
        head: clif::Block,
        done: clif::Block,
    ) {
        let more = self.builder.ins().icmp(IntCC::SignedLessThan, carried[0], count);
        self.builder.ins().brif(more, head, &block_args(carried), done, &block_args(&carried[1..]));
    }
}
