//! Choosing a value without a branch.

use super::Translator;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData};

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
}
