//! Choosing a value without a branch, which data would often make the processor mispredict.

use super::{Outcome, Translator};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData};
use dreamc_ir::{Binary, Inst, Op, Scalar, Unary};

/// The most instructions and results of a branch whose sides are both computed.
const MOST_WORK: usize = 6;

impl Translator<'_> {
    fn float_comparison(&self, condition: clif::Value) -> Option<(FloatCC, [clif::Value; 2])> {
        let dfg = &self.builder.func.dfg;
        match dfg.insts[dfg.value_def(condition).inst()?] {
            InstructionData::FloatCompare { cond, args, .. } => Some((cond, args)),
            _ => None,
        }
    }

    pub(super) fn opposite(&mut self, condition: clif::Value) -> clif::Value {
        // Not every processor has every comparison.
        match self.float_comparison(condition).filter(|_| self.is_x64()) {
            Some((cond, [x, y])) => self.builder.ins().fcmp(cond.complement(), x, y),
            None => self.builder.ins().icmp_imm_u(IntCC::Equal, condition, 0),
        }
    }

    pub(super) fn select(
        &mut self,
        condition: clif::Value,
        yes: clif::Value,
        no: clif::Value,
    ) -> clif::Value {
        let ty = self.type_of(yes);
        if ty.is_vector() {
            let mask = self.reinterpret(condition, ty);
            return self.builder.ins().bitselect(mask, yes, no);
        }
        // Only there does Cranelift select floats by jumping.
        if !ty.is_float() || !self.is_x64() {
            return self.builder.ins().select(condition, yes, no);
        }
        let mask = match self.float_comparison(condition) {
            Some((cond, args)) if self.type_of(args[0]) == ty => {
                if cond == FloatCC::LessThan && (args == [yes, no] || args == [no, yes]) {
                    // That is a minimum or a maximum, and one instruction.
                    return self.builder.ins().select(condition, yes, no);
                }
                let lanes = ty.by(128 / ty.bits()).expect("a vector of floats");
                let [x, y] = args.map(|arg| self.builder.ins().splat(lanes, arg));
                let mask = self.builder.ins().fcmp(cond, x, y);
                let mask = self.reinterpret(mask, lanes);
                self.builder.ins().extractlane(mask, 0)
            }
            _ => {
                let bit = self.builder.ins().uextend(ty.as_int(), condition);
                let mask = self.builder.ins().ineg(bit);
                self.reinterpret(mask, ty)
            }
        };
        self.builder.ins().bitselect(mask, yes, no)
    }

    /// Whether computing both sides of an `If` is harmless, and costs less than a wrong guess.
    pub(super) fn is_cheap_branch(&self, inst: &Inst) -> bool {
        let insts = || inst.regions.iter().flat_map(|side| &side.insts);
        let is_cheap = |inst: &Inst| {
            use Binary::*;
            let is_short = matches!(
                inst.op,
                Op::Unary(Unary::Negate | Unary::Abs | Unary::Not | Unary::Detach)
                    | Op::Binary(
                        Add | Subtract | Multiply | Min | Max | And | Or | Xor | ShiftLeft | ShiftRight
                    )
                    | Op::Compare(_)
                    | Op::Select
            );
            is_short && self.function.ty(inst.results[0]) != Scalar::F16.into()
        };
        !self.is_checked_kernel()
            && insts().count() + inst.results.len() <= MOST_WORK
            && insts().all(is_cheap)
    }

    pub(super) fn select_sides(&mut self, inst: &Inst) -> Outcome {
        inst.regions.iter().try_for_each(|side| self.insts(&side.insts))?;
        let condition = self.operand(inst.args[0]);
        for (position, &result) in inst.results.iter().enumerate() {
            let [yes, no] = [0, 1].map(|side| self.operand(inst.regions[side].yields[position]));
            let selected = self.select(condition, yes, no);
            self.values.insert(result, selected);
        }
        Ok(())
    }
}
