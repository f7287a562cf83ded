//! Identities of arithmetic. Those on floats hold for infinities and NaN too, though not always for
//! the sign of a zero sum, which no device promises either.

use super::Simplifier;
use dreamc_ir::{Binary, Compare, Inst, Op, PairOp, Scalar, Unary, Value};

impl Simplifier<'_> {
    pub(super) fn put_constant_last(&self, inst: &mut Inst) {
        if !matches!(inst.args[..], [first, _] if self.builder.constant(first).is_some()) {
            return;
        }
        match &mut inst.op {
            Op::Binary(op) if op.is_commutative() => inst.args.swap(0, 1),
            Op::Compare(op) => {
                *op = op.mirrored();
                inst.args.swap(0, 1);
            }
            _ => {}
        }
    }

    pub(super) fn identity(&mut self, inst: &Inst) -> Option<Value> {
        match (&inst.op, &inst.args[..]) {
            (&Op::Unary(op), &[x]) => self.unary_identity(op, x),
            (&Op::Binary(op), &[x, y]) if self.builder.ty(x).is_float() => self.float_identity(op, x, y),
            (&Op::Binary(op), &[x, y]) if self.builder.ty(x).lane() == Some(Scalar::Bool) => {
                self.logic_identity(op, x, y)
            }
            (&Op::Binary(op), &[x, y]) => self.integer_identity(op, x, y),
            (&Op::Compare(op), &[x, y]) => self.comparison(op, x, y),
            (Op::PackHalves, &[low, high]) => {
                let word = self.defined_by(low, &Op::Pair(PairOp::Half(0)))?;
                (self.defined_by(high, &Op::Pair(PairOp::Half(1)))? == word).then_some(word[0])
            }
            (Op::Select, &[condition, yes, no]) => self.selection(condition, yes, no),
            (&Op::Convert(to) | &Op::Bitcast(to), &[x]) if self.builder.ty(x).lane() == Some(to) => Some(x),
            (&Op::Convert(to), &[x]) => {
                // Widening a float and narrowing it again gives it back.
                let wide =
                    self.builder.ty(x).lane().filter(|wide| wide.is_float() && wide.bits() > to.bits())?;
                let narrow = self.defined_by(x, &Op::Convert(wide))?[0];
                (to.is_float() && self.builder.ty(narrow).lane() == Some(to)).then_some(narrow)
            }
            _ => None,
        }
    }

    pub(super) fn make_unary(&mut self, op: Unary, x: Value) -> Value {
        self.make(Op::Unary(op), &[x], self.builder.ty(x))
    }

    pub(super) fn make_binary(&mut self, op: Binary, x: Value, y: Value) -> Value {
        self.make(Op::Binary(op), &[x, y], self.builder.ty(x))
    }

    fn is(&self, value: Value, number: i32) -> bool {
        self.builder.constant(value).is_some_and(|constant| constant.equals(number))
    }

    fn unary_identity(&mut self, op: Unary, x: Value) -> Option<Value> {
        if op == Unary::Detach && self.builder.constant(x).is_some() {
            return Some(x);
        }
        let inner = self.defined_by(x, &Op::Unary(op))?[0];
        match op {
            Unary::Negate | Unary::Not => Some(self.decided(inner)),
            Unary::Detach => Some(x),
            _ => None,
        }
    }

    fn float_identity(&mut self, op: Binary, x: Value, y: Value) -> Option<Value> {
        let finite = |value| {
            self.builder.constant(value).and_then(|known| known.as_float()).is_some_and(f64::is_finite)
        };
        Some(match op {
            Binary::Add | Binary::Subtract if self.is(y, 0) => x,
            Binary::Multiply | Binary::Divide | Binary::Pow if self.is(y, 1) => x,
            Binary::Multiply if self.is(y, -1) => self.make_unary(Unary::Negate, x),
            Binary::Pow if self.is(y, 0) => self.builder.number_like(x, 1.0),
            Binary::Pow if self.is(y, 2) => self.make_binary(Binary::Multiply, x, x),
            Binary::Scale if self.is(y, 0) => y,
            Binary::Scale if finite(x) || finite(y) => self.make_binary(Binary::Multiply, x, y),
            Binary::Add => {
                let negated = self.defined_by(y, &Op::Unary(Unary::Negate))?[0];
                self.make_binary(Binary::Subtract, x, negated)
            }
            _ => return None,
        })
    }

    fn logic_identity(&mut self, op: Binary, x: Value, y: Value) -> Option<Value> {
        match (op, self.as_bool(y)) {
            (Binary::And, Some(true)) | (Binary::Or | Binary::Xor, Some(false)) => Some(x),
            (Binary::And, Some(false)) | (Binary::Or, Some(true)) => Some(y),
            (Binary::And | Binary::Or, None) if x == y => Some(x),
            _ => None,
        }
    }

    fn integer_identity(&mut self, op: Binary, x: Value, y: Value) -> Option<Value> {
        use Binary::*;
        let known = self.builder.constant(y).is_some();
        Some(match op {
            Add | Subtract | Or | Xor | ShiftLeft | ShiftRight if self.is(y, 0) => x,
            Multiply | Divide if self.is(y, 1) => x,
            Multiply | And if self.is(y, 0) => y,
            Subtract | Xor if x == y => self.builder.number_like(x, 0.0),
            Subtract if known => {
                let negated = self.make_unary(Unary::Negate, y);
                self.make_binary(Add, x, negated)
            }
            Add if known => {
                let inner = self.defined_by(x, &Op::Binary(Add))?;
                self.builder.constant(inner[1])?;
                let offset = self.make_binary(Add, inner[1], y);
                self.make_binary(Add, inner[0], offset)
            }
            _ => return self.bounded_identity(op, x, y),
        })
    }

    fn bounded_identity(&mut self, op: Binary, x: Value, y: Value) -> Option<Value> {
        let (left, right) = (self.range(x)?, self.range(y)?);
        let power_of_two =
            left.low >= 0 && right.low == right.high && right.low > 0 && right.low.count_ones() == 1;
        Some(match op {
            Binary::Min if left.high <= right.low => x,
            Binary::Max if left.low >= right.high => x,
            Binary::Remainder if left.low >= 0 && left.high < right.low => x,
            Binary::Divide if left.low >= 0 && left.high < right.low => self.builder.number_like(x, 0.0),
            Binary::Remainder if power_of_two => {
                let mask = self.builder.number_like(x, (right.low - 1) as f64);
                self.make_binary(Binary::And, x, mask)
            }
            Binary::Divide if power_of_two => {
                let count = self.builder.number_like(x, right.low.trailing_zeros().into());
                self.make_binary(Binary::ShiftRight, x, count)
            }
            _ => return None,
        })
    }

    fn comparison(&mut self, op: Compare, x: Value, y: Value) -> Option<Value> {
        if let Some(wanted) = self.as_bool(y) {
            return Some(if wanted == (op == Compare::Equal) { x } else { self.make_unary(Unary::Not, x) });
        }
        let (x, y) = (self.range(x)?, self.range(y)?);
        let always = |op| match op {
            Compare::Less => x.high < y.low,
            Compare::LessEqual => x.high <= y.low,
            Compare::Greater => x.low > y.high,
            Compare::GreaterEqual => x.low >= y.high,
            Compare::NotEqual => x.high < y.low || x.low > y.high,
            Compare::Equal => false,
        };
        (always(op) || always(op.inverted())).then(|| self.builder.bool(always(op)))
    }

    fn selection(&mut self, condition: Value, yes: Value, no: Value) -> Option<Value> {
        if let Some(known) = self.as_bool(condition) {
            return Some(if known { yes } else { no });
        }
        if let Some(negated) = self.defined_by(condition, &Op::Unary(Unary::Not)) {
            return Some(self.make(Op::Select, &[negated[0], no, yes], self.builder.ty(yes)));
        }
        Some(match (self.as_bool(yes), self.as_bool(no)) {
            _ if yes == no => yes,
            (Some(true), _) => self.make_binary(Binary::Or, condition, no),
            (_, Some(false)) => self.make_binary(Binary::And, condition, yes),
            (Some(false), Some(true)) => self.make_unary(Unary::Not, condition),
            _ => return None,
        })
    }
}
