//! Vectors of four lanes with operators, so that a formula reads as one.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use cranelift_frontend::FunctionBuilder;
use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

/// F32s or I32s. A comparison gives I32s that are all ones or all zeros.
#[derive(Clone, Copy)]
pub(super) struct Vector<'a, 'f> {
    pub builder: &'a RefCell<FunctionBuilder<'f>>,
    pub value: clif::Value,
}

/// A vector, or a number for each lane.
pub(super) trait Operand: Copy {
    fn beside(self, other: Vector) -> clif::Value;
}

impl Operand for Vector<'_, '_> {
    fn beside(self, _: Vector) -> clif::Value {
        self.value
    }
}

impl Operand for f32 {
    fn beside(self, other: Vector) -> clif::Value {
        other.constant(types::F32X4, self.to_le_bytes())
    }
}

impl Operand for i32 {
    fn beside(self, other: Vector) -> clif::Value {
        other.constant(types::I32X4, self.to_le_bytes())
    }
}

impl<'f> Vector<'_, 'f> {
    pub fn make(self, emit: impl FnOnce(&mut FunctionBuilder<'f>) -> clif::Value) -> Self {
        Self { value: emit(&mut self.builder.borrow_mut()), ..self }
    }

    fn constant(self, ty: clif::Type, lane: [u8; 4]) -> clif::Value {
        let mut builder = self.builder.borrow_mut();
        let constant = builder.func.dfg.constants.insert(lane.repeat(4).into());
        builder.ins().vconst(ty, constant)
    }

    fn is_float(self) -> bool {
        self.builder.borrow().func.dfg.value_type(self.value) == types::F32X4
    }

    /// `number` in each lane.
    pub fn splat(self, number: f32) -> Self {
        Self { value: number.beside(self), ..self }
    }

    pub fn to_bits(self) -> Self {
        self.make(|b| b.ins().bitcast(types::I32X4, MemFlagsData::new(), self.value))
    }

    pub fn as_floats(self) -> Self {
        self.make(|b| b.ins().bitcast(types::F32X4, MemFlagsData::new(), self.value))
    }

    pub fn converted(self) -> Self {
        self.make(|b| b.ins().fcvt_from_sint(types::F32X4, self.value))
    }

    pub fn abs(self) -> Self {
        (self.to_bits() & i32::MAX).as_floats()
    }

    /// Negated where the highest bit of `signs` is set.
    pub fn flipped_by(self, signs: Self) -> Self {
        (self.to_bits() ^ (signs & i32::MIN)).as_floats()
    }

    /// `self * factor + term`, rounded once.
    pub fn fma(self, factor: impl Operand, term: impl Operand) -> Self {
        let (factor, term) = (factor.beside(self), term.beside(self));
        self.make(|b| b.ins().fma(self.value, factor, term))
    }

    /// `coefficients[0] + coefficients[1] * self + ...`, by Estrin's scheme, whose chain is shorter than Horner's.
    pub fn polynomial(self, coefficients: &[f32]) -> Self {
        let (mut terms, mut power) = (Vec::from_iter(coefficients.iter().map(|&it| self.splat(it))), self);
        while terms.len() > 1 {
            let pair = |pair: &[Self]| pair.get(1).map_or(pair[0], |high| high.fma(power, pair[0]));
            terms = terms.chunks(2).map(pair).collect();
            power = power * power;
        }
        terms[0]
    }

    pub fn less(self, other: impl Operand) -> Self {
        self.compared(FloatCC::LessThan, other)
    }

    pub fn unequal(self, other: impl Operand) -> Self {
        self.compared(FloatCC::NotEqual, other)
    }

    fn compared(self, condition: FloatCC, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.make(|b| b.ins().fcmp(condition, self.value, other))
    }

    /// Between floats, by the result of a comparison.
    pub fn select(self, yes: impl Operand, no: impl Operand) -> Self {
        let (mask, yes, no) = (self.as_floats().value, yes.beside(self), no.beside(self));
        self.make(|b| b.ins().bitselect(mask, yes, no))
    }

    /// A NaN stays, as with the next.
    pub fn at_least(self, low: f32) -> Self {
        let low = self.splat(low);
        self.less(low).select(low, self)
    }

    pub fn at_most(self, high: f32) -> Self {
        let high = self.splat(high);
        high.less(self).select(high, self)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $float:ident $integer:ident,)*) => {$(
        impl<T: Operand> $operator<T> for Vector<'_, '_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let (x, y) = (self.value, other.beside(self));
                if self.is_float() { self.make(|b| b.ins().$float(x, y)) } else { self.make(|b| b.ins().$integer(x, y)) }
            }
        }
    )*};
}

operators! {
    Add add fadd iadd,
    Sub sub fsub isub,
    Mul mul fmul imul,
    Div div fdiv sdiv,
    BitAnd bitand band band,
    BitOr bitor bor bor,
    BitXor bitxor bxor bxor,
}

impl Neg for Vector<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        (self.to_bits() ^ i32::MIN).as_floats()
    }
}

impl Shl<i64> for Vector<'_, '_> {
    type Output = Self;

    fn shl(self, count: i64) -> Self {
        self.make(|b| b.ins().ishl_imm_u(self.value, count))
    }
}

impl Shr<i64> for Vector<'_, '_> {
    type Output = Self;

    fn shr(self, count: i64) -> Self {
        self.make(|b| b.ins().sshr_imm_u(self.value, count))
    }
}
