//! Scalar code in each active lane, for all that has no form on vectors.

use super::{Lanes, Vectors, vector_type};
use crate::lanes::LaneShape;
use crate::translate::{MEMORY, Outcome, Translator, register_type};
use cranelift_codegen::ir::{InstBuilder, types};
use dreamc_ir::{Inst, Scalar, Value};

impl Translator<'_> {
    /// Returns its result, or no vectors if it has none.
    pub(super) fn inst_in_each_lane(&mut self, lanes: &Lanes, inst: &Inst) -> Outcome<Vectors> {
        Ok(self.each_lane(lanes, &inst.args, &inst.results, &|this| this.inst(inst))?.concat())
    }

    /// Runs `body` as each active thread in turn. It may use `inputs`, and defines `outputs`, which are returned.
    pub(super) fn each_lane(
        &mut self,
        lanes: &Lanes,
        inputs: &[Value],
        outputs: &[Value],
        body: &dyn Fn(&mut Self) -> Outcome,
    ) -> Outcome<Vec<Vectors>> {
        let mut inputs: Vec<_> =
            inputs.iter().copied().filter(|&value| lanes.plan.shape(value).is_some()).collect();
        inputs.sort_unstable();
        inputs.dedup();
        // Each value has a row on the stack, with the outputs first.
        let row = |position: usize| (4 * lanes.plan.width * position) as i32;
        let rows = self.transfer_area(row(outputs.len() + inputs.len()) as u32);
        for (position, &value) in outputs.iter().chain(&inputs).enumerate() {
            let vectors = match position.checked_sub(outputs.len()) {
                // What lay there before might be subnormal, and so slow.
                None if lanes.mask.is_some() => vec![self.zero_vector(types::I32X4); lanes.plan.vectors()],
                Some(_) if lanes.plan.is_vector(value) => lanes.vectors[&value].clone(),
                _ => continue,
            };
            self.store_vectors(&vectors, rows, row(position));
        }

        let (head, done, mask) = (self.builder.create_block(), self.builder.create_block(), self.mask(lanes));
        let left = self.builder.append_block_param(head, types::I32);
        self.builder.ins().jump(head, &[mask.into()]);
        self.builder.switch_to_block(head);
        let lane = self.builder.ins().ctz(left);
        let column = self.stepped(rows, lane, 4);
        let mut firsts = Vec::new();
        for (position, &value) in inputs.iter().enumerate() {
            let (scalar, offset) = (self.scalar(value), row(outputs.len() + position));
            let own = if let Some(LaneShape::Strided(stride)) = lanes.plan.shape(value) {
                let (first, rise) =
                    (self.operand(value), self.builder.ins().imul_imm_s(lane, i64::from(stride)));
                firsts.push((value, first));
                self.builder.ins().iadd(first, rise)
            } else {
                let own = self.builder.ins().load(register_type(scalar), MEMORY, column, offset);
                if scalar == Scalar::Bool { self.builder.ins().band_imm_u(own, 1) } else { own }
            };
            self.values.insert(value, own);
        }
        self.as_neighbour(lane, body)?;
        for (position, &value) in outputs.iter().enumerate() {
            let own = self.operand(value);
            let own = self.as_lane(own, self.scalar(value));
            self.builder.ins().store(MEMORY, own, column, row(position));
        }
        self.values.extend(firsts);
        // `left & (left - 1)` would become an instruction that on AMD's Zen 5 waits for its register's old value.
        let one = self.integer(types::I32, 1);
        let bit = self.builder.ins().ishl(one, lane);
        let left = self.builder.ins().isub(left, bit);
        self.builder.ins().brif(left, head, &[left.into()], done, &[]);

        self.builder.switch_to_block(done);
        let output = |(position, &value)| {
            self.load_vectors(lanes, vector_type(self.scalar(value)), rows, row(position))
        };
        Ok(outputs.iter().enumerate().map(output).collect())
    }
}
