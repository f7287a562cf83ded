//! Branches and loops in lanes. One that all the lanes take alike is ordinary control flow, and any other narrows the mask.

use super::{Lanes, Vectors, vector_type};
use crate::lanes::Form;
use crate::translate::control::block_args;
use crate::translate::{Outcome, Translator, register_type};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Constant, Inst, Op, Region, Value};

/// Up to this many instructions cost less than asking whether any lane needs them.
const MOST_SPECULATED: usize = 8;

impl Translator<'_> {
    /// A scalar or some vectors for each of `values`, as the shapes of `targets` ask.
    fn shaped_like(&mut self, lanes: &Lanes, targets: &[Value], values: &[Value]) -> Vec<clif::Value> {
        let shaped = |(&target, &value)| match lanes.plan.is_vector(target) {
            true => self.vectors(lanes, value),
            false => vec![self.operand(value)],
        };
        targets.iter().zip(values).flat_map(shaped).collect()
    }

    fn zeros_like(&mut self, lanes: &Lanes, value: Value) -> Vec<clif::Value> {
        let scalar = self.scalar(value);
        match lanes.plan.is_vector(value) {
            true => vec![self.zero_vector(vector_type(scalar)); lanes.plan.vectors()],
            false => vec![self.constant(Constant::zero(scalar))],
        }
    }

    fn vector_params(&mut self, lanes: &Lanes, block: clif::Block, like: Value) -> Vectors {
        let ty = vector_type(self.scalar(like));
        (0..lanes.plan.vectors()).map(|_| self.builder.append_block_param(block, ty)).collect()
    }

    fn define_lanes_by_params(&mut self, lanes: &mut Lanes, block: clif::Block, values: &[Value]) {
        for &value in values {
            if lanes.plan.is_vector(value) {
                let vectors = self.vector_params(lanes, block, value);
                lanes.vectors.insert(value, vectors);
            } else {
                let param = self.builder.append_block_param(block, register_type(self.function.ty(value)));
                self.values.insert(value, param);
            }
        }
    }

    pub(super) fn branch_in_lanes(&mut self, lanes: &mut Lanes, inst: &Inst) -> Outcome {
        if lanes.plan.shape(inst.args[0]).is_some() {
            return self.divergent_branch(lanes, inst);
        }
        let done = self.builder.create_block();
        for (block, side) in self.fork(None, inst.args[0])?.into_iter().zip(&inst.regions) {
            self.builder.switch_to_block(block);
            self.insts_in_lanes(lanes, &side.insts)?;
            let yielded = self.shaped_like(lanes, &inst.results, &side.yields);
            self.builder.ins().jump(done, &block_args(&yielded));
        }
        self.define_lanes_by_params(lanes, done, &inst.results);
        self.builder.switch_to_block(done);
        Ok(())
    }

    fn divergent_branch(&mut self, lanes: &mut Lanes, inst: &Inst) -> Outcome {
        let conditions = self.vectors(lanes, inst.args[0]);
        let (outer, holds) = (self.mask(lanes), self.bits_of_lanes(&conditions));
        let taking = self.builder.ins().band(outer, holds);
        let others = self.builder.ins().bxor(outer, taking);
        let yes = self.side(lanes, &inst.regions[0], taking)?;
        let no = self.side(lanes, &inst.regions[1], others)?;
        for ((&result, yes), no) in inst.results.iter().zip(yes).zip(no) {
            let selected = self.select_lanes(&conditions, &yes, &no);
            lanes.vectors.insert(result, selected);
        }
        Ok(())
    }

    /// Runs one side of a branch in the lanes of `bits`, which may be none, and returns what it yields.
    fn side(&mut self, lanes: &mut Lanes, side: &Region, bits: clif::Value) -> Outcome<Vec<Vectors>> {
        let is_plain = |inst: &Inst| {
            inst.op.is_arithmetic() && matches!(self.form(lanes, inst), Form::Once | Form::Vector)
        };
        // A fast loop has lanes only if all its branches are harmless.
        if self.unchecked.is_some() || side.insts.len() <= MOST_SPECULATED && side.insts.iter().all(is_plain)
        {
            self.insts_in_lanes(lanes, &side.insts)?;
            return Ok(side.yields.iter().map(|&value| self.vectors(lanes, value)).collect());
        }
        let is_own = |value: &Value| side.insts.iter().any(|inst| inst.results.contains(value));
        let own: Vec<Value> = side.yields.iter().copied().filter(is_own).collect();
        let (taken, done) = (self.builder.create_block(), self.builder.create_block());
        let zeros: Vec<_> = own.iter().flat_map(|&value| self.zeros_like(lanes, value)).collect();
        self.builder.ins().brif(bits, taken, &[], done, &block_args(&zeros));

        self.builder.switch_to_block(taken);
        let outer = lanes.mask.replace(bits);
        self.insts_in_lanes(lanes, &side.insts)?;
        lanes.mask = outer;
        let yielded = self.shaped_like(lanes, &own, &own);
        self.builder.ins().jump(done, &block_args(&yielded));

        self.define_lanes_by_params(lanes, done, &own);
        self.builder.switch_to_block(done);
        Ok(side.yields.iter().map(|&value| self.vectors(lanes, value)).collect())
    }

    pub(super) fn loop_in_lanes(&mut self, lanes: &mut Lanes, inst: &Inst) -> Outcome {
        let (body, outer) = (&inst.regions[0], lanes.mask);
        let [initial, params, next] = [&inst.args[..], &body.params, &body.yields]
            .map(|values| &values[values.len() - inst.results.len()..]);
        let diverges = lanes.plan.shape(inst.decider()).is_some();
        let (head, done) = (self.builder.create_block(), self.builder.create_block());

        // The head takes the step and the mask if there are such, and the carried values. Where one of those is a scalar
        // but lanes leave at different steps, it also takes the results so far.
        let step = (inst.op == Op::Repeat).then(|| self.builder.append_block_param(head, types::I32));
        let mask = diverges.then(|| self.builder.append_block_param(head, types::I32));
        let mut carried = self.shaped_like(lanes, params, initial);
        let results = self.shaped_like(lanes, &inst.results, initial);
        self.define_lanes_by_params(lanes, head, params);
        let mut so_far = Vec::new();
        for (&param, &initial) in params.iter().zip(initial).filter(|_| diverges) {
            so_far.push(match lanes.vectors.get(&param) {
                Some(vectors) => vectors.clone(),
                None => {
                    carried.extend(self.vectors(lanes, initial));
                    self.vector_params(lanes, head, param)
                }
            });
        }
        if step.is_some() {
            let first = self.integer(types::I32, 0);
            self.go_on(lanes, inst, Some(first), (head, &carried), (done, &results));
        } else {
            let entering = diverges.then(|| self.mask(lanes));
            self.builder.ins().jump(head, &block_args(&[entering.as_slice(), &carried].concat()));
        }

        self.builder.switch_to_block(head);
        self.poll_interrupt();
        self.define(&body.params[..usize::from(step.is_some())], step.as_slice());
        lanes.mask = mask.or(outer);
        self.insts_in_lanes(lanes, &body.insts)?;
        let (carried, results) = match mask {
            Some(mask) => self.carry_in_active_lanes(lanes, mask, [params, next], &so_far),
            None => (self.shaped_like(lanes, params, next), self.shaped_like(lanes, params, next)),
        };
        let step = step.map(|step| self.builder.ins().iadd_imm_u(step, 1));
        self.go_on(lanes, inst, step, (head, &carried), (done, &results));
        lanes.mask = outer;
        self.define_lanes_by_params(lanes, done, &inst.results);
        self.builder.switch_to_block(done);
        Ok(())
    }

    /// What the head of a divergent loop takes next, and what its results are if it ends here.
    fn carry_in_active_lanes(
        &mut self,
        lanes: &Lanes,
        mask: clif::Value,
        [params, next]: [&[Value]; 2],
        so_far: &[Vectors],
    ) -> (Vec<clif::Value>, Vec<clif::Value>) {
        let active = self.lanes_of_mask(lanes, mask);
        let (mut carried, mut beside, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for ((&param, &next), before) in params.iter().zip(next).zip(so_far) {
            let after = self.vectors(lanes, next);
            let merged = self.select_lanes(&active, &after, before);
            if lanes.plan.is_vector(param) {
                carried.extend(&merged);
            } else {
                carried.push(self.operand(next));
                beside.extend(&merged);
            }
            results.extend(merged);
        }
        ([carried, beside].concat(), results)
    }

    /// Goes to the head if any lane does. A `Repeat` gives the number of its next `step`.
    fn go_on(
        &mut self,
        lanes: &Lanes,
        inst: &Inst,
        step: Option<clif::Value>,
        (head, carried): (clif::Block, &[clif::Value]),
        (done, results): (clif::Block, &[clif::Value]),
    ) {
        let diverges = lanes.plan.shape(inst.decider()).is_some();
        let (mut deciders, steps) = match diverges {
            true => (
                self.vectors(lanes, inst.decider()),
                step.map(|it| self.builder.ins().splat(types::I32X4, it)),
            ),
            false => (vec![self.operand(inst.decider())], step),
        };
        if let Some(steps) = steps {
            deciders
                .iter_mut()
                .for_each(|it| *it = self.builder.ins().icmp(IntCC::SignedLessThan, steps, *it));
        }
        let mask = diverges.then(|| {
            let (before, holds) = (self.mask(lanes), self.bits_of_lanes(&deciders));
            self.builder.ins().band(before, holds)
        });
        let params = block_args(&[step.as_slice(), mask.as_slice(), carried].concat());
        self.builder.ins().brif(mask.unwrap_or(deciders[0]), head, &params, done, &block_args(results));
    }
}
