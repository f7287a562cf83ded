//! Arithmetic on vectors.

use super::{Lanes, Vectors, vector_type};
use crate::translate::{Outcome, Translator};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Binary, Inst, Op, Scalar, Unary};

impl Translator<'_> {
    pub(super) fn vector_arithmetic(&mut self, lanes: &Lanes, inst: &Inst) -> Outcome<Vectors> {
        let args: Vec<Vectors> = inst.args.iter().map(|&arg| self.vectors(lanes, arg)).collect();
        let one =
            |position: usize| self.on_vector(inst, &Vec::from_iter(args.iter().map(|arg| arg[position])));
        (0..lanes.plan.vectors()).map(one).collect()
    }

    pub(super) fn unrolled_arithmetic(&mut self, lanes: &Lanes, inst: &Inst) -> Outcome<Vectors> {
        let args: Vec<_> = inst.args.iter().flat_map(|&arg| self.vectors(lanes, arg)).collect();
        let args = self.lay_out(&args);
        self.lane_by_lane(lanes, types::I32X4, |this, lane| {
            let own = |(position, &arg)| match lanes.plan.shape(arg) {
                Some(_) => this.word(args, position * lanes.plan.width + lane),
                None => this.operand(arg),
            };
            let own: Vec<_> = inst.args.iter().enumerate().map(own).collect();
            this.compute(inst, &own)
        })
    }

    pub(super) fn vector_maths(&mut self, lanes: &Lanes, inst: &Inst, op: Unary) -> Outcome<Vectors> {
        let (args, scalar) = (self.vectors(lanes, inst.args[0]), self.scalar(inst.args[0]));
        Ok(self.call_maths(op, &args)?.into_iter().map(|result| self.rounded(result, scalar)).collect())
    }

    /// `x / 2^bits`, for `bits` from 1.
    fn shifted_toward_zero(&mut self, x: clif::Value, scalar: Scalar, bits: u32) -> clif::Value {
        if scalar == Scalar::U32 {
            return self.builder.ins().ushr_imm_u(x, i64::from(bits));
        }
        let sign = self.builder.ins().sshr_imm_u(x, 31);
        let bias = self.builder.ins().ushr_imm_u(sign, i64::from(32 - bits));
        let biased = self.builder.ins().iadd(x, bias);
        self.builder.ins().sshr_imm_u(biased, i64::from(bits))
    }

    /// Most of Cranelift's instructions take vectors as they do scalars.
    fn on_vector(&mut self, inst: &Inst, args: &[clif::Value]) -> Outcome<clif::Value> {
        let (x, from) = (args[0], self.scalar(inst.args[0]));
        Ok(match inst.op {
            Op::Unary(Unary::Not) => self.builder.ins().bnot(x),
            Op::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight)) => {
                let count = self.operand(inst.args[1]);
                self.integer_binary(op, from, x, count)
            }
            Op::Binary(op @ (Binary::Divide | Binary::Remainder)) if from.is_integer() => {
                let bits = self.function.integer(inst.args[1]).expect("a power of two").ilog2();
                let quotient = self.shifted_toward_zero(x, from, bits);
                let multiple = self.builder.ins().ishl_imm_u(quotient, i64::from(bits));
                if op == Binary::Divide { quotient } else { self.builder.ins().isub(x, multiple) }
            }
            Op::Bitcast(to) => self.reinterpret(x, vector_type(to)),
            Op::Convert(to) => {
                let x = if from == Scalar::Bool { self.builder.ins().ineg(x) } else { x };
                let converted = match (from.is_float(), to.is_float()) {
                    (false, true) if from == Scalar::U32 => {
                        self.builder.ins().fcvt_from_uint(types::F32X4, x)
                    }
                    (false, true) => self.builder.ins().fcvt_from_sint(types::F32X4, x),
                    (true, false) => self.builder.ins().fcvt_to_sint_sat(types::I32X4, x),
                    _ => x,
                };
                self.rounded(converted, to)
            }
            Op::Index { len } => {
                let length = self.splat_integer(len.into());
                let inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, args[1], length);
                let row = self.builder.ins().imul(x, length);
                let cell = self.builder.ins().iadd(row, args[1]);
                // Either fault sets all the bits, which gives -1.
                let (outside, bad_base) =
                    (self.builder.ins().bnot(inside), self.builder.ins().sshr_imm_u(x, 31));
                let faults = self.builder.ins().bor(outside, bad_base);
                self.builder.ins().bor(cell, faults)
            }
            _ => self.compute(inst, args)?,
        })
    }
}
