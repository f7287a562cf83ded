//! Scalar operations. `Op::evaluate` is the reference for each.

use super::{Outcome, Translator, register_type};
use crate::abi::{Fault, Service};
use crate::maths;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use dreamc_ir::{Binary, Compare, Inst, Op, Scalar, Unary};

/// The type in which arithmetic on `scalar` is done, before rounding.
fn working(scalar: Scalar) -> Scalar {
    if scalar == Scalar::F16 { Scalar::F32 } else { scalar }
}

impl Translator<'_> {
    pub(super) fn arithmetic(&mut self, inst: &Inst) -> Outcome<clif::Value> {
        let args = self.operands(&inst.args);
        let result = self.compute(inst, &args)?;
        Ok(self.watch_for_nan(inst, &args, result))
    }

    pub(super) fn compute(&mut self, inst: &Inst, args: &[clif::Value]) -> Outcome<clif::Value> {
        // Objects are compared as addresses.
        let scalar = self.function.ty(inst.args[0]).as_scalar().unwrap_or(Scalar::U64);
        Ok(match (&inst.op, args) {
            (&Op::Unary(op), &[x]) if scalar.is_float() => self.float_unary(op, scalar, x)?,
            (&Op::Unary(op), &[x]) => self.integer_unary(op, scalar, x),
            (&Op::Binary(op @ (Binary::Min | Binary::Max)), &[x, y]) if scalar.is_float() => {
                let known = self.function.constant(inst.args[1]).and_then(|y| y.as_float());
                self.float_extreme(op, x, y, known.is_none_or(f64::is_nan))
            }
            (&Op::Binary(op), &[x, y]) if scalar.is_float() => self.float_binary(op, scalar, x, y),
            (&Op::Binary(op @ (Binary::Divide | Binary::Remainder)), &[x, y]) => self.divide(inst, op, x, y),
            (&Op::Binary(op), &[x, y]) => self.integer_binary(op, scalar, x, y),
            (&Op::Compare(op), &[x, y]) => self.compare(op, scalar, x, y),
            (Op::Fma, &[x, y, z]) if scalar == Scalar::F16 => {
                let [x, y, z] = [x, y, z].map(|half| self.builder.ins().fpromote(types::F64, half));
                let product = self.builder.ins().fmul(x, y);
                let sum = self.builder.ins().fadd(product, z);
                self.round_to_half(sum)
            }
            (Op::Fma, &[x, y, z]) => self.builder.ins().fma(x, y, z),
            (Op::Select, &[condition, yes, no]) => self.select(condition, yes, no),
            (&Op::Convert(to), &[x]) => self.convert(x, scalar, to),
            (&Op::Bitcast(to), &[x]) => {
                let bits = self.bits_of(x, scalar);
                self.with_bits(bits, to)
            }
            (Op::PackHalves, &[low, high]) => {
                let [low, high] = [low, high].map(|half| {
                    let bits = self.pack_half(half);
                    self.builder.ins().uextend(types::I32, bits)
                });
                let high = self.builder.ins().ishl_imm_u(high, 16);
                self.builder.ins().bor(low, high)
            }
            (&Op::Pair(dreamc_ir::PairOp::Half(half)), &[word]) => {
                let bits = self.builder.ins().ushr_imm_u(word, i64::from(16 * half));
                let bits = self.builder.ins().ireduce(types::I16, bits);
                self.unpack_half(bits)
            }
            (op, _) => return Err(self.unexpected(format_args!("an ill-formed {op:?}"))),
        })
    }

    /// An integer of the scalar's width.
    pub(super) fn bits_of(&mut self, x: clif::Value, scalar: Scalar) -> clif::Value {
        match scalar {
            Scalar::F16 => self.pack_half(x),
            Scalar::F32 | Scalar::F64 => self.reinterpret(x, register_type(scalar).as_int()),
            _ => x,
        }
    }

    pub(super) fn with_bits(&mut self, bits: clif::Value, scalar: Scalar) -> clif::Value {
        match scalar {
            Scalar::F16 => self.unpack_half(bits),
            Scalar::F32 | Scalar::F64 => self.reinterpret(bits, register_type(scalar)),
            _ => bits,
        }
    }

    pub(super) fn reinterpret(&mut self, x: clif::Value, ty: clif::Type) -> clif::Value {
        if self.type_of(x) == ty {
            return x;
        }
        self.builder.ins().bitcast(ty, MemFlagsData::new(), x)
    }

    /// An integer at another width.
    pub(super) fn resize(&mut self, x: clif::Value, signed: bool, to: clif::Type) -> clif::Value {
        match self.type_of(x).bits().cmp(&to.bits()) {
            std::cmp::Ordering::Equal => x,
            std::cmp::Ordering::Greater => self.builder.ins().ireduce(to, x),
            std::cmp::Ordering::Less if signed => self.builder.ins().sextend(to, x),
            std::cmp::Ordering::Less => self.builder.ins().uextend(to, x),
        }
    }

    pub(super) fn rounded(&mut self, x: clif::Value, scalar: Scalar) -> clif::Value {
        if scalar == Scalar::F16 { self.round_to_half(x) } else { x }
    }

    fn float_unary(&mut self, op: Unary, scalar: Scalar, x: clif::Value) -> Outcome<clif::Value> {
        let inexact = match op {
            Unary::Detach => return Ok(x),
            Unary::Negate => return Ok(self.builder.ins().fneg(x)),
            Unary::Abs => return Ok(self.builder.ins().fabs(x)),
            Unary::Floor => return Ok(self.builder.ins().floor(x)),
            Unary::Ceil => return Ok(self.builder.ins().ceil(x)),
            Unary::Round => return Ok(self.builder.ins().nearest(x)),
            Unary::Trunc => return Ok(self.builder.ins().trunc(x)),
            Unary::Sqrt => self.builder.ins().sqrt(x),
            Unary::Rsqrt => {
                let (one, root) = (self.float(self.type_of(x), 1.0), self.builder.ins().sqrt(x));
                self.builder.ins().fdiv(one, root)
            }
            _ if self.has_maths() && maths::covers(op, scalar) => self.call_maths(op, &[x])?[0],
            _ => self.service_value(Service::Unary(op, working(scalar)), &[x], register_type(scalar)),
        };
        Ok(self.rounded(inexact, scalar))
    }

    fn float_binary(&mut self, op: Binary, scalar: Scalar, x: clif::Value, y: clif::Value) -> clif::Value {
        let inexact = match op {
            Binary::Add => self.builder.ins().fadd(x, y),
            Binary::Subtract => self.builder.ins().fsub(x, y),
            Binary::Multiply => self.builder.ins().fmul(x, y),
            Binary::Divide => self.builder.ins().fdiv(x, y),
            _ => self.service_value(Service::Binary(op, working(scalar)), &[x, y], register_type(scalar)),
        };
        self.rounded(inexact, scalar)
    }

    fn float_extreme(
        &mut self,
        op: Binary,
        x: clif::Value,
        y: clif::Value,
        y_may_be_nan: bool,
    ) -> clif::Value {
        // This form is one instruction, which gives `y` if either is NaN.
        let (low, high) = if op == Binary::Min { (x, y) } else { (y, x) };
        let picks_x = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
        let picked = self.select(picks_x, x, y);
        if !y_may_be_nan {
            return picked;
        }
        let y_is_nan = self.builder.ins().fcmp(FloatCC::Unordered, y, y);
        if self.type_of(x).is_vector() {
            return self.select(y_is_nan, x, picked);
        }
        // A jump that is never taken costs less.
        self.builder.ins().select(y_is_nan, x, picked)
    }

    fn integer_unary(&mut self, op: Unary, scalar: Scalar, x: clif::Value) -> clif::Value {
        match op {
            Unary::Negate => self.builder.ins().ineg(x),
            Unary::Not if scalar == Scalar::Bool => self.builder.ins().icmp_imm_u(IntCC::Equal, x, 0),
            Unary::Not => self.builder.ins().bnot(x),
            Unary::Abs if scalar.is_signed_integer() => self.builder.ins().iabs(x),
            Unary::CountOnes => self.builder.ins().popcnt(x),
            _ => x,
        }
    }

    pub(super) fn integer_binary(
        &mut self,
        op: Binary,
        scalar: Scalar,
        x: clif::Value,
        y: clif::Value,
    ) -> clif::Value {
        let (signed, ins) = (scalar.is_signed_integer(), self.builder.ins());
        match op {
            Binary::Add => ins.iadd(x, y),
            Binary::Subtract => ins.isub(x, y),
            Binary::Multiply => ins.imul(x, y),
            Binary::Divide if signed => ins.sdiv(x, y),
            Binary::Divide => ins.udiv(x, y),
            Binary::Remainder if signed => ins.srem(x, y),
            Binary::Remainder => ins.urem(x, y),
            Binary::Min if signed => ins.smin(x, y),
            Binary::Min => ins.umin(x, y),
            Binary::Max if signed => ins.smax(x, y),
            Binary::Max => ins.umax(x, y),
            Binary::And => ins.band(x, y),
            Binary::Or => ins.bor(x, y),
            Binary::Xor => ins.bxor(x, y),
            Binary::ShiftLeft => ins.ishl(x, y),
            Binary::ShiftRight if signed => ins.sshr(x, y),
            Binary::ShiftRight => ins.ushr(x, y),
            Binary::Pow | Binary::Atan2 | Binary::Scale => unreachable!("the verifier demands floats"),
        }
    }

    fn divide(&mut self, inst: &Inst, op: Binary, x: clif::Value, y: clif::Value) -> clif::Value {
        let scalar = self.scalar(inst.args[0]);
        if self.function.integer(inst.args[1]).is_some_and(|divisor| divisor > 0) {
            return self.integer_binary(op, scalar, x, y);
        }
        let ty = register_type(scalar);
        let mut awkward = self.builder.ins().icmp_imm_u(IntCC::Equal, y, 0);
        // Host code and checked kernels can stop.
        if self.environment.linker.is_some() {
            self.require(y, Fault::DivisionByZero, &[]);
            awkward = self.integer(types::I8, 0);
        }
        if scalar.is_signed_integer() {
            let (lowest, minus_one) = (self.integer(ty, -1 << (scalar.bits() - 1)), self.integer(ty, -1));
            let (x_differs, y_differs) =
                (self.builder.ins().bxor(x, lowest), self.builder.ins().bxor(y, minus_one));
            let either_differs = self.builder.ins().bor(x_differs, y_differs);
            let overflows = self.builder.ins().icmp_imm_u(IntCC::Equal, either_differs, 0);
            awkward = self.builder.ins().bor(awkward, overflows);
        }
        // Dividing by 1 instead gives the defined results: `x`, and a remainder of 0.
        let one = self.integer(ty, 1);
        let divisor = self.builder.ins().select(awkward, one, y);
        self.integer_binary(op, scalar, x, divisor)
    }

    fn compare(&mut self, op: Compare, scalar: Scalar, x: clif::Value, y: clif::Value) -> clif::Value {
        let (float, signed, unsigned) = match op {
            Compare::Equal => (FloatCC::Equal, IntCC::Equal, IntCC::Equal),
            Compare::NotEqual => (FloatCC::NotEqual, IntCC::NotEqual, IntCC::NotEqual),
            Compare::Less => (FloatCC::LessThan, IntCC::SignedLessThan, IntCC::UnsignedLessThan),
            Compare::LessEqual => {
                (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual, IntCC::UnsignedLessThanOrEqual)
            }
            Compare::Greater | Compare::GreaterEqual => return self.compare(op.mirrored(), scalar, y, x),
        };
        match scalar.is_float() {
            true => self.builder.ins().fcmp(float, x, y),
            false => {
                self.builder.ins().icmp(if scalar.is_signed_integer() { signed } else { unsigned }, x, y)
            }
        }
    }

    /// From F32 to I32. The instruction gives the lowest I32 for all that is out of range, which Cranelift
    /// would mend with a jump in the usual case.
    fn truncate_on_x64(&mut self, x: clif::Value) -> clif::Value {
        let lanes = self.builder.ins().splat(types::F32X4, x);
        let lanes = self.builder.ins().x86_cvtt2dq(types::I32X4, lanes);
        let quick = self.builder.ins().extractlane(lanes, 0);
        let is_doubtful = self.builder.ins().icmp_imm_s(IntCC::Equal, quick, i64::from(i32::MIN));
        let (doubtful, done) = (self.cold_block(), self.builder.create_block());
        self.builder.ins().brif(is_doubtful, doubtful, &[], done, &[quick.into()]);
        self.builder.switch_to_block(doubtful);
        let saturated = self.builder.ins().fcvt_to_sint_sat(types::I32, x);
        self.builder.ins().jump(done, &[saturated.into()]);
        self.builder.switch_to_block(done);
        self.builder.append_block_param(done, types::I32)
    }

    pub(super) fn convert(&mut self, x: clif::Value, from: Scalar, to: Scalar) -> clif::Value {
        let (ty, signed) = (register_type(to), from.is_signed_integer());
        match (from.is_float(), to.is_float()) {
            _ if from == to => x,
            (true, true) if to == Scalar::F16 => self.round_to_half(x),
            (true, true) if to == Scalar::F64 => self.builder.ins().fpromote(ty, x),
            (true, true) if from == Scalar::F64 => self.builder.ins().fdemote(ty, x),
            (true, true) => x,
            (true, false) if to.bits() < 32 => {
                let magnitude = 1i64 << (to.bits() - u32::from(to.is_signed_integer()));
                let lowest = self.integer(types::I32, if to.is_signed_integer() { -magnitude } else { 0 });
                let highest = self.integer(types::I32, magnitude - 1);
                let wide = self.builder.ins().fcvt_to_sint_sat(types::I32, x);
                let raised = self.builder.ins().smax(wide, lowest);
                let clamped = self.builder.ins().smin(raised, highest);
                self.builder.ins().ireduce(ty, clamped)
            }
            (true, false) if to == Scalar::I32 && from != Scalar::F64 && self.is_x64() => {
                self.truncate_on_x64(x)
            }
            (true, false) if to.is_signed_integer() => self.builder.ins().fcvt_to_sint_sat(ty, x),
            (true, false) => self.builder.ins().fcvt_to_uint_sat(ty, x),
            (false, true) => {
                // An integer that an F32 cannot hold is far beyond the largest F16.
                let wide = self.resize(x, signed, types::I64);
                let float = match from {
                    Scalar::U64 => self.builder.ins().fcvt_from_uint(ty, wide),
                    _ => self.builder.ins().fcvt_from_sint(ty, wide),
                };
                self.rounded(float, to)
            }
            (false, false) => self.resize(x, signed, ty),
        }
    }
}
