//! Branches and loops around barriers that all the active threads take alike. They are ordinary control
//! flow: what cannot vary stays in registers, and only the rest passes through columns.

use super::control::block_args;
use super::lockstep::Active;
use super::{Outcome, Translator};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use dreamc_ir::{Inst, Op, Value};

impl Translator<'_> {
    /// The last of `values`, which flow into `results`: those for shared results, and those for varying ones.
    fn split_like(&self, results: &[Value], values: &[Value]) -> [Vec<Value>; 2] {
        let pairs = results.iter().zip(&values[values.len() - results.len()..]);
        [false, true].map(|varies| {
            pairs
                .clone()
                .filter(|(result, _)| self.varies(**result) == varies)
                .map(|(_, &value)| value)
                .collect()
        })
    }

    pub(super) fn shared_branch(&mut self, active: Active, before: &[Inst], inst: &Inst) -> Outcome {
        self.segment_into(active, before, &[], &[])?;
        let [shared, varying] = self.split_like(&inst.results, &inst.results);
        let (done, columns) = (self.block_defining(&shared), self.columns_for(&varying)?);
        for (block, region) in self.fork(None, inst.args[0])?.into_iter().zip(&inst.regions) {
            self.builder.switch_to_block(block);
            let [shared, varying] = self.split_like(&inst.results, &region.yields);
            let rest = self.convergent_part(active, &region.insts)?;
            self.segment_into(active, rest, &columns, &varying)?;
            self.jump(done, &shared);
        }
        self.builder.switch_to_block(done);
        Ok(())
    }

    pub(super) fn shared_loop(&mut self, active: Active, before: &[Inst], inst: &Inst) -> Outcome {
        let body = &inst.regions[0];
        let [initial, params, next, results] = [&inst.args[..], &body.params, &body.yields, &inst.results]
            .map(|values| self.split_like(&inst.results, values));
        let columns = self.columns_for(&params[1])?;
        self.segment_into(active, before, &columns, &initial[1])?;
        let steps = if inst.op == Op::Repeat { &body.params[..1] } else { &[] };
        let (head, done) =
            (self.block_defining(&[steps, &params[0]].concat()), self.block_defining(&results[0]));

        // Goes on with `carried`, if the step of a `Repeat` or else the flag of a `Loop` says so.
        let proceed = |this: &mut Self, step: Option<_>, carried: &[Value]| {
            let (control, carried) = (this.operand(inst.decider()), this.operands(carried));
            let again =
                step.map_or(control, |step| this.builder.ins().icmp(IntCC::SignedLessThan, step, control));
            let params: Vec<_> = step.into_iter().chain(carried.iter().copied()).collect();
            this.builder.ins().brif(again, head, &block_args(&params), done, &block_args(&carried));
        };
        if inst.op == Op::Repeat {
            let first = self.integer(types::I32, 0);
            proceed(self, Some(first), &initial[0]);
        } else {
            self.jump(head, &initial[0]);
        }

        self.builder.switch_to_block(head);
        self.poll_interrupt();
        let rest = self.convergent_part(active, &body.insts)?;
        self.segment_into(active, rest, &columns, &next[1])?;
        let step = steps.first().map(|&step| self.values[&step]);
        let step = step.map(|step| self.builder.ins().iadd_imm_u(step, 1));
        proceed(self, step, &next[0]);
        self.builder.switch_to_block(done);
        self.assign_columns(&results[1], &columns)
    }
}
