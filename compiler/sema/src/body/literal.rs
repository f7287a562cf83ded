//! Literals, and the types that those without a suffix may take.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Expr, ExprKind, Number};
use crate::types::Type;
use dreamc_diagnostics::Span;
use dreamc_ir::{Constant, Scalar};
use dreamc_syntax::ast::{FloatSuffix, IntegerSuffix, Literal};

const LARGEST_HALF: f64 = 65504.0;

impl Number {
    /// As a constant of type `scalar`, if that can hold it.
    pub(super) fn as_constant(self, scalar: Scalar) -> Option<Constant> {
        let double = match self {
            Self::Integer(value) if scalar.is_integer() => {
                return Some(Constant::integer(scalar, value))
                    .filter(|constant| constant.as_integer() == Some(value));
            }
            Self::Integer(value) if scalar == Scalar::F32 => (value as f32).into(),
            Self::Integer(value) => value as f64,
            Self::Float { single, double } if scalar == Scalar::F32 => {
                return (single.is_finite() || !double.is_finite())
                    .then(|| Constant::float(scalar, single.into()));
            }
            Self::Float { double, .. } => double,
        };
        (scalar == Scalar::F64
            || scalar == Scalar::F32
            || scalar == Scalar::F16 && double.abs() <= LARGEST_HALF)
            .then(|| Constant::float(scalar, double))
    }

    /// In the first of its usual types that holds it.
    pub(super) fn expr(self, span: Span) -> Option<Expr> {
        let usual: &[_] = match self {
            Self::Integer(_) => {
                &[(Type::INT, Scalar::I32), (Type::LONG, Scalar::I64), (Type::ULONG, Scalar::U64)]
            }
            Self::Float { .. } => &[(Type::FLOAT, Scalar::F32), (Type::DOUBLE, Scalar::F64)],
        };
        usual.iter().find_map(|&(ty, scalar)| {
            Some(Expr::new(ExprKind::Constant(self.as_constant(scalar)?, Some(self)), ty, span))
        })
    }
}

impl Checker<'_> {
    pub(super) fn check_literal(&mut self, literal: &Literal, is_negated: bool, span: Span) -> Expr {
        let (number, ty) = match *literal {
            Literal::Bool(value) => return Expr::bool(value, span),
            Literal::Char(value) => {
                return Expr::constant(
                    Constant::integer(Scalar::U32, u32::from(value).into()),
                    Type::CHAR,
                    span,
                );
            }
            Literal::String(ref text) => return Expr::text(text, span),
            Literal::Integer { value, suffix, .. } => {
                let ty = suffix.map(|suffix| match suffix {
                    IntegerSuffix::Byte => Type::BYTE,
                    IntegerSuffix::Uint => Type::UINT,
                    IntegerSuffix::Long => Type::LONG,
                    IntegerSuffix::Ulong => Type::ULONG,
                });
                (Number::Integer(if is_negated { -i128::from(value) } else { value.into() }), ty)
            }
            Literal::Float { double, single, suffix } => {
                let ty = suffix.map(|suffix| match suffix {
                    FloatSuffix::Half => Type::HALF,
                    FloatSuffix::Float => Type::FLOAT,
                    FloatSuffix::Double => Type::DOUBLE,
                });
                if !double.is_finite() {
                    return self.out_of_range(ty.unwrap_or(Type::DOUBLE), span);
                }
                let (single, double) = if is_negated { (-single, -double) } else { (single, double) };
                (Number::Float { single, double }, ty)
            }
        };
        let value = match ty {
            Some(ty) => self.number_as(number, ty, span),
            None => number.expr(span),
        };
        value.unwrap_or_else(|| self.out_of_range(ty.unwrap_or(Type::LONG), span))
    }

    pub(super) fn number_as(&self, number: Number, ty: Type, span: Span) -> Option<Expr> {
        Some(Expr::constant(number.as_constant(self.types().number(ty)?)?, ty, span))
    }

    pub(super) fn out_of_range(&mut self, ty: Type, span: Span) -> Expr {
        let range = match self.types().scalar(ty).unwrap_or(Scalar::F64) {
            Scalar::F16 => format!("its largest value is {LARGEST_HALF}"),
            Scalar::F32 => format!("its largest value is {:e}", f32::MAX),
            Scalar::F64 => format!("its largest value is {:e}", f64::MAX),
            scalar if scalar.is_signed_integer() => {
                let half = 1i128 << (scalar.bits() - 1);
                format!("it runs from {} to {}", -half, half - 1)
            }
            scalar => format!("it runs from 0 to {}", (1i128 << scalar.bits()) - 1),
        };
        self.fail(error(
            codes::LITERAL_OUT_OF_RANGE,
            format!("this number does not fit `{}`", self.name_of(ty)),
            span,
            range,
        ))
    }
}
