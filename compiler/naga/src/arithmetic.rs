//! The scalar operations that a plan leaves.

use crate::types::naga_scalar;
use crate::writer::{Expr, Writer};
use dreamc_ir::{Binary, Compare, Inst, Op, Scalar, Unary};
use naga::{BinaryOperator, Expression, Literal, MathFunction, UnaryOperator};

impl Writer<'_> {
    /// `None` for an operation that has no place on a GPU.
    pub fn arithmetic(&mut self, inst: &Inst) -> Option<Expr> {
        let scalar = self.source.ty(*inst.args.last()?).as_scalar()?;
        inst.args.iter().try_for_each(|&arg| self.source.ty(arg).as_scalar().map(drop))?;
        let args: Vec<Expr> = inst.args.iter().map(|&arg| self.value(arg)).collect();
        Some(match inst.op {
            Op::Unary(Unary::Negate) => {
                self.emit(Expression::Unary { op: UnaryOperator::Negate, expr: args[0] })
            }
            Op::Unary(Unary::Not) if scalar == Scalar::Bool => self.not(args[0]),
            Op::Unary(Unary::Not) => {
                self.emit(Expression::Unary { op: UnaryOperator::BitwiseNot, expr: args[0] })
            }
            Op::Unary(Unary::FastReciprocal) => {
                let one = self.literal(Literal::F32(1.0));
                self.binary(BinaryOperator::Divide, one, args[0])
            }
            Op::Unary(op) => self.math(math_function(op)?, &args),
            Op::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight)) => {
                let count = match self.source.integer(inst.args[1]) {
                    Some(count) => self.literal(Literal::U32(count as u32 & (scalar.bits() - 1))),
                    None if scalar == Scalar::U32 => args[1],
                    None => self.convert(args[1], Scalar::U32),
                };
                self.binary(binary_operator(op, scalar)?, args[0], count)
            }
            Op::Binary(op) => self.operation(op, scalar, &args)?,
            // SPIR-V's own form is false for NaN.
            Op::Compare(Compare::NotEqual) if scalar.is_float() => {
                let equal = self.binary(BinaryOperator::Equal, args[0], args[1]);
                self.not(equal)
            }
            Op::Compare(op) => self.binary(comparison(op), args[0], args[1]),
            Op::Fma => self.math(MathFunction::Fma, &args),
            Op::Select => {
                self.emit(Expression::Select { condition: args[0], accept: args[1], reject: args[2] })
            }
            Op::Convert(to) => self.convert(args[0], to),
            Op::Bitcast(to) => self.bitcast(args[0], to),
            Op::PackHalves => self.word_of(args),
            Op::Pair(op) => self.pair(op, &args)?,
            _ => return None,
        })
    }

    /// On scalars or vectors of `scalar`.
    pub fn operation(&mut self, op: Binary, scalar: Scalar, args: &[Expr]) -> Option<Expr> {
        Some(match op {
            Binary::Min => self.math(MathFunction::Min, args),
            Binary::Max => self.math(MathFunction::Max, args),
            _ => self.binary(binary_operator(op, scalar)?, args[0], args[1]),
        })
    }

    pub fn binary(&mut self, op: BinaryOperator, left: Expr, right: Expr) -> Expr {
        self.emit(Expression::Binary { op, left, right })
    }

    pub fn not(&mut self, expr: Expr) -> Expr {
        self.emit(Expression::Unary { op: UnaryOperator::LogicalNot, expr })
    }

    pub fn convert(&mut self, expr: Expr, to: Scalar) -> Expr {
        self.emit(Expression::As { expr, target: naga_scalar(to) })
    }

    pub fn bitcast(&mut self, expr: Expr, to: Scalar) -> Expr {
        let ty = self.types().scalar(to);
        self.emit(Expression::Bitcast { expr, ty })
    }

    fn math(&mut self, fun: MathFunction, args: &[Expr]) -> Expr {
        let (arg1, arg2) = (args.get(1).copied(), args.get(2).copied());
        self.emit(Expression::Math { fun, arg: args[0], arg1, arg2, arg3: None })
    }
}

fn math_function(op: Unary) -> Option<MathFunction> {
    Some(match op {
        Unary::Abs => MathFunction::Abs,
        Unary::Sqrt => MathFunction::Sqrt,
        Unary::Rsqrt => MathFunction::InverseSqrt,
        Unary::Exp => MathFunction::Exp,
        Unary::Exp2 | Unary::FastExp2 => MathFunction::Exp2,
        Unary::Log => MathFunction::Log,
        Unary::Log2 | Unary::FastLog2 => MathFunction::Log2,
        Unary::Sin => MathFunction::Sin,
        Unary::Cos => MathFunction::Cos,
        Unary::Floor => MathFunction::Floor,
        Unary::Ceil => MathFunction::Ceil,
        Unary::Round => MathFunction::Round,
        Unary::Trunc => MathFunction::Trunc,
        Unary::CountOnes => MathFunction::CountOneBits,
        _ => return None,
    })
}

fn binary_operator(op: Binary, scalar: Scalar) -> Option<BinaryOperator> {
    Some(match op {
        Binary::Add => BinaryOperator::Add,
        Binary::Subtract => BinaryOperator::Subtract,
        Binary::Multiply => BinaryOperator::Multiply,
        Binary::Divide => BinaryOperator::Divide,
        Binary::Remainder if scalar.is_integer() => BinaryOperator::Modulo,
        Binary::And => BinaryOperator::And,
        Binary::Or => BinaryOperator::InclusiveOr,
        Binary::Xor if scalar == Scalar::Bool => BinaryOperator::NotEqual,
        Binary::Xor => BinaryOperator::ExclusiveOr,
        Binary::ShiftLeft => BinaryOperator::ShiftLeft,
        Binary::ShiftRight => BinaryOperator::ShiftRight,
        _ => return None,
    })
}

fn comparison(op: Compare) -> BinaryOperator {
    match op {
        Compare::Equal => BinaryOperator::Equal,
        Compare::NotEqual => BinaryOperator::NotEqual,
        Compare::Less => BinaryOperator::Less,
        Compare::LessEqual => BinaryOperator::LessEqual,
        Compare::Greater => BinaryOperator::Greater,
        Compare::GreaterEqual => BinaryOperator::GreaterEqual,
    }
}
