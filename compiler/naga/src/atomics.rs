//! Atomic operations, and the retry loops that stand for those which a device lacks.

use crate::types::{Path, naga_scalar};
use crate::writer::{Expr, Writer};
use dreamc_ir::{AtomicOp, Inst, Scalar};
use naga::{AtomicFunction, BinaryOperator, Block, Expression, Literal, Statement};

const SIGN: u32 = 1 << 31;

impl Writer<'_> {
    pub fn atomic(&mut self, inst: &Inst, op: AtomicOp, leaf: u32) -> Expr {
        let path = self.path(inst, leaf);
        let (pointer, operand) = (self.follow(inst, &path), inst.args[inst.args.len() - 1]);
        let fun = match op {
            AtomicOp::Add if path.stored != path.scalar => {
                let amount = self.value(operand);
                return self.add_by_retrying(pointer, &path, amount);
            }
            AtomicOp::Min | AtomicOp::Max if path.stored != path.scalar => {
                let bits = self.packed(operand, &path);
                return self.pick_float(pointer, op, bits);
            }
            AtomicOp::CompareExchange => {
                let (value, expected) = (self.value(operand), self.value(inst.args[3]));
                return self.exchange_strongly(pointer, path.stored, expected, value);
            }
            AtomicOp::Add => AtomicFunction::Add,
            AtomicOp::Subtract => AtomicFunction::Subtract,
            AtomicOp::Min => AtomicFunction::Min,
            AtomicOp::Max => AtomicFunction::Max,
            AtomicOp::And => AtomicFunction::And,
            AtomicOp::Or => AtomicFunction::InclusiveOr,
            AtomicOp::Xor => AtomicFunction::ExclusiveOr,
            AtomicOp::Exchange => AtomicFunction::Exchange { compare: None },
        };
        let value = self.packed(operand, &path);
        let previous = self.update(pointer, path.stored, fun, value);
        self.unpack(previous, path.stored, path.scalar)
    }

    fn update(&mut self, pointer: Expr, scalar: Scalar, fun: AtomicFunction, value: Expr) -> Expr {
        let ty = self.types().scalar(scalar);
        let result = self.append(Expression::AtomicResult { ty, comparison: false });
        self.push(Statement::Atomic { pointer, fun, value, result: Some(result) });
        result
    }

    /// Tries to exchange until `stop`, which takes the value found and whether it was replaced. `attempt`
    /// gives what to expect and what to store, from a pointer to the value last found.
    fn retry(
        &mut self,
        (pointer, scalar, first_guess): (Expr, Scalar, Option<Expr>),
        attempt: impl FnOnce(&mut Self, Expr) -> (Expr, Expr),
        stop: impl FnOnce(&mut Self, Expr, Expr) -> Expr,
    ) -> Expr {
        let ty = self.types().scalar(scalar);
        let found = self.variable(Some("found"), ty, None);
        if let Some(guess) = first_guess {
            self.store(found, guess);
        }
        let ty = self.module.generate_predeclared_type(
            naga::PredeclaredType::AtomicCompareExchangeWeakResult(naga_scalar(scalar)),
        );
        let (body, ()) = self.nested(|writer| {
            let (expected, value) = attempt(writer, found);
            let result = writer.append(Expression::AtomicResult { ty, comparison: true });
            let fun = AtomicFunction::Exchange { compare: Some(expected) };
            writer.push(Statement::Atomic { pointer, fun, value, result: Some(result) });
            let [old, exchanged] =
                [0, 1].map(|member| writer.emit(Expression::AccessIndex { base: result, index: member }));
            writer.store(found, old);
            let done = stop(writer, old, exchanged);
            writer.break_if(done);
        });
        self.push_loop(body);
        self.load(found)
    }

    fn add_by_retrying(&mut self, pointer: Expr, path: &Path, amount: Expr) -> Expr {
        let guess = self.load(pointer);
        let attempt = |writer: &mut Self, found| {
            let expected = writer.load(found);
            let old = writer.bitcast(expected, path.scalar);
            let sum = writer.binary(BinaryOperator::Add, old, amount);
            (expected, writer.bitcast(sum, path.stored))
        };
        let previous = self.retry((pointer, path.stored, Some(guess)), attempt, |_, _, exchanged| exchanged);
        self.bitcast(previous, path.scalar)
    }

    /// The minimum or maximum of F32s, on their bits as I32s. A thread whose value would change nothing only loads.
    /// Against a number, one without a sign compares as its bits do, and so need not retry.
    fn pick_float(&mut self, pointer: Expr, op: AtomicOp, bits: Expr) -> Expr {
        let (guess, ty) = (self.load(pointer), self.types().scalar(Scalar::I32));
        let previous = self.variable(Some("previous"), ty, None);
        self.store(previous, guess);
        let [own, rival] = [bits, guess].map(|bits| self.rank(op, bits));
        let (zero, last) = (self.literal(Literal::I32(0)), self.literal(Literal::U32(0)));
        let has_no_sign = self.binary(BinaryOperator::GreaterEqual, bits, zero);
        let meets_number = self.binary(BinaryOperator::NotEqual, rival, last);
        let is_direct = self.binary(BinaryOperator::And, has_no_sign, meets_number);

        let (direct, ()) = self.nested(|writer| {
            let fun = if op == AtomicOp::Min { AtomicFunction::Min } else { AtomicFunction::Max };
            let found = writer.update(pointer, Scalar::I32, fun, bits);
            writer.store(previous, found);
        });
        let (retrying, ()) = self.nested(|writer| {
            let found = writer.retry(
                (pointer, Scalar::I32, Some(guess)),
                |writer, found| (writer.load(found), bits),
                |writer, old, exchanged| {
                    let rival = writer.rank(op, old);
                    let loses = writer.binary(BinaryOperator::LessEqual, own, rival);
                    writer.binary(BinaryOperator::InclusiveOr, exchanged, loses)
                },
            );
            writer.store(previous, found);
        });
        let accept =
            Block::from_vec(vec![Statement::If { condition: is_direct, accept: direct, reject: retrying }]);
        let condition = self.binary(BinaryOperator::Greater, own, rival);
        self.push(Statement::If { condition, accept, reject: Block::new() });
        let previous = self.load(previous);
        self.bitcast(previous, Scalar::F32)
    }

    /// A U32 that is the greater, the more `op` prefers the F32 with these bits. It is 0 for a NaN.
    fn rank(&mut self, op: AtomicOp, bits: Expr) -> Expr {
        let flips = if op == AtomicOp::Min { [!SIGN, 0] } else { [SIGN, u32::MAX] };
        let [accept, reject, unsigned, infinity, zero] =
            [flips[0], flips[1], !SIGN, f32::INFINITY.to_bits(), 0].map(|it| self.literal(Literal::U32(it)));
        let bits = self.bitcast(bits, Scalar::U32);
        let size = self.binary(BinaryOperator::And, bits, unsigned);
        let has_no_sign = self.binary(BinaryOperator::Equal, size, bits);
        let flips = self.emit(Expression::Select { condition: has_no_sign, accept, reject });
        let rank = self.binary(BinaryOperator::ExclusiveOr, bits, flips);
        let is_nan = self.binary(BinaryOperator::Greater, size, infinity);
        self.emit(Expression::Select { condition: is_nan, accept: zero, reject: rank })
    }

    /// WGSL's exchange may fail for no reason.
    fn exchange_strongly(&mut self, pointer: Expr, scalar: Scalar, expected: Expr, value: Expr) -> Expr {
        self.retry(
            (pointer, scalar, None),
            |_, _| (expected, value),
            |writer, old, exchanged| {
                let differs = writer.binary(BinaryOperator::NotEqual, old, expected);
                writer.binary(BinaryOperator::InclusiveOr, exchanged, differs)
            },
        )
    }
}
