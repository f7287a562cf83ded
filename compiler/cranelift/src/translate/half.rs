//! F16, which Cranelift cannot compute with. An F32 has more than twice its precision, so doing
//! `+ - * / sqrt` there and rounding again gives the correctly rounded result.

use super::Translator;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, types};

/// Between the exponents of an F32 and an F16 with the same exponent bits.
const BIAS_RATIO: f64 = (1u128 << 112) as f64;
/// How many more fraction bits an F32 has.
const EXTRA_BITS: i64 = 13;

impl Translator<'_> {
    /// The F16 nearest to an F32 or F64, as an F32.
    pub(super) fn round_to_half(&mut self, x: clif::Value) -> clif::Value {
        let ty = self.type_of(x);
        let dropped_bits = if ty.lane_type() == types::F32 { 13 } else { 42 };
        let [sign_mask, exponent_mask, least_normal, beyond_largest, shift] =
            [-0.0, f64::INFINITY, 1.0 / 16384.0, 65536.0, (1u64 << dropped_bits) as f64]
                .map(|number| self.float(ty, number));

        // Adding and subtracting a power of two rounds away the bits below that power's last place.
        let power = self.builder.ins().band(x, exponent_mask);
        let is_normal = self.builder.ins().fcmp(FloatCC::LessThan, least_normal, power);
        let power = self.select(is_normal, power, least_normal);
        let is_finite = self.builder.ins().fcmp(FloatCC::LessThan, power, beyond_largest);
        let power = self.select(is_finite, power, beyond_largest);
        let rounder = self.builder.ins().fmul(power, shift);
        let sign = self.builder.ins().band(x, sign_mask);
        let magnitude = self.builder.ins().bxor(x, sign);
        let raised = self.builder.ins().fadd(magnitude, rounder);
        let rounded = self.builder.ins().fsub(raised, rounder);
        let mut rounded = self.builder.ins().bor(rounded, sign);
        if ty == types::F64 {
            rounded = self.builder.ins().fdemote(types::F32, rounded);
        }

        // Exactly the values too large for an F16 overflow on the way up.
        let overflowed = self.scale(rounded, BIAS_RATIO);
        self.scale(overflowed, 1.0 / BIAS_RATIO)
    }

    fn scale(&mut self, x: clif::Value, factor: f64) -> clif::Value {
        let factor = self.float(self.type_of(x), factor);
        self.builder.ins().fmul(x, factor)
    }

    /// The 16 bits of an F16.
    pub(super) fn pack_half(&mut self, x: clif::Value) -> clif::Value {
        let bits = self.reinterpret(x, types::I32);
        let rebiased = self.scale(x, 1.0 / BIAS_RATIO);
        let rebiased = self.reinterpret(rebiased, types::I32);
        // Multiplying would change a signalling NaN.
        let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, x, x);
        let wide = self.builder.ins().select(is_nan, bits, rebiased);
        let magnitude = self.builder.ins().ushr_imm_u(wide, EXTRA_BITS);
        let magnitude = self.builder.ins().band_imm_u(magnitude, 0x7fff);
        let sign = self.builder.ins().ushr_imm_u(bits, 16);
        let sign = self.builder.ins().band_imm_u(sign, 0x8000);
        let packed = self.builder.ins().bor(sign, magnitude);
        self.builder.ins().ireduce(types::I16, packed)
    }

    pub(super) fn unpack_half(&mut self, packed: clif::Value) -> clif::Value {
        let packed = self.builder.ins().sextend(types::I32, packed);
        let shape = self.builder.ins().ishl_imm_u(packed, EXTRA_BITS);
        // Keeps one copy of the sign, and the fifteen bits of the magnitude.
        let shape = self.builder.ins().band_imm_u(shape, 0x8fff_e000_i64);
        let finite = self.reinterpret(shape, types::F32);
        let finite = self.scale(finite, BIAS_RATIO);
        let special = self.builder.ins().bor_imm_u(shape, 0x7f80_0000);
        let special = self.reinterpret(special, types::F32);
        let exponent = self.builder.ins().band_imm_u(packed, 0x7c00);
        let is_special = self.builder.ins().icmp_imm_u(IntCC::Equal, exponent, 0x7c00);
        self.builder.ins().select(is_special, special, finite)
    }
}
