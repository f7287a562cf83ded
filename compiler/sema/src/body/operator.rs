//! Unary and binary operators, and assignment.

use super::arguments::{Call, Callee};
use super::expression::choose;
use super::precedence::{Run, is_bare, is_of_literals};
use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Expr, ExprKind, Number};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::{Severity, Span};
use dreamc_ir::{Binary, Compare, Op, Scalar, Unary};
use dreamc_syntax::ast::{self, BinaryOp, ExprKind as Written, Literal, Role, UnaryOp};

fn primitive_of(op: BinaryOp) -> Op {
    match op {
        BinaryOp::BitAnd | BinaryOp::And => Op::Binary(Binary::And),
        BinaryOp::BitXor => Op::Binary(Binary::Xor),
        BinaryOp::BitOr | BinaryOp::Or => Op::Binary(Binary::Or),
        BinaryOp::Remainder => Op::Binary(Binary::Remainder),
        BinaryOp::Multiply => Op::Binary(Binary::Multiply),
        BinaryOp::Divide => Op::Binary(Binary::Divide),
        BinaryOp::Add => Op::Binary(Binary::Add),
        BinaryOp::Subtract => Op::Binary(Binary::Subtract),
        BinaryOp::ShiftLeft => Op::Binary(Binary::ShiftLeft),
        BinaryOp::ShiftRight => Op::Binary(Binary::ShiftRight),
        BinaryOp::Less => Op::Compare(Compare::Less),
        BinaryOp::LessEqual => Op::Compare(Compare::LessEqual),
        BinaryOp::Greater => Op::Compare(Compare::Greater),
        BinaryOp::GreaterEqual => Op::Compare(Compare::GreaterEqual),
        BinaryOp::Equal => Op::Compare(Compare::Equal),
        BinaryOp::NotEqual => Op::Compare(Compare::NotEqual),
    }
}

/// Arithmetic on literals, in each width that they may still take.
fn fold_literals(op: &Op, operands: &[&Expr], span: Span) -> Option<Expr> {
    let numbers: Vec<_> = operands.iter().map(|operand| operand.as_number()).collect::<Option<_>>()?;
    let in_width = |scalar| {
        op.evaluate(&numbers.iter().map(|number| number.as_constant(scalar)).collect::<Option<Vec<_>>>()?)
    };
    let number = match op {
        _ if numbers.iter().all(|number| matches!(number, Number::Integer(_))) => {
            Number::Integer(in_width(Scalar::I32)?.as_integer()?)
        }
        Op::Binary(op) if !op.accepts(Scalar::F32) => return None,
        Op::Unary(op) if !op.accepts(Scalar::F32) => return None,
        _ => Number::Float {
            single: in_width(Scalar::F32)?.as_float()? as f32,
            double: in_width(Scalar::F64)?.as_float()?,
        },
    };
    number.expr(span).filter(|folded| folded.ty != Type::DOUBLE)
}

impl<'a> Checker<'a> {
    /// The result is a constant if the operands are.
    pub(super) fn primitive(&mut self, op: Op, operands: Vec<Expr>, ty: Type, span: Span) -> Expr {
        if operands.iter().any(Expr::is_error) {
            return Expr::error(span);
        }
        let constants: Option<Vec<_>> = operands.iter().map(Expr::as_constant).collect();
        match constants
            .filter(|_| self.types().scalar(ty).is_some())
            .and_then(|constants| op.evaluate(&constants))
        {
            Some(constant) => Expr::constant(constant, ty, span),
            None => Expr::new(ExprKind::Primitive(op, operands), ty, span),
        }
    }

    pub(super) fn not(&mut self, value: Expr) -> Expr {
        let span = value.span;
        self.primitive(Op::Unary(Unary::Not), vec![value], Type::BOOL, span)
    }

    pub(super) fn check_unary(&mut self, op: UnaryOp, operand: &'a ast::Expr, span: Span) -> Expr {
        if let (
            UnaryOp::Negate,
            Written::Literal(literal @ (Literal::Integer { .. } | Literal::Float { .. })),
        ) = (op, &operand.kind)
        {
            return self.check_literal(literal, true, span);
        }
        let value = self.check_value(operand);
        let (ty, component) = (value.ty, self.component(value.ty));
        let number = self.types().number(component);
        let primitive = match op {
            _ if value.is_error() => return value,
            UnaryOp::Plus if number.is_some() => return value,
            UnaryOp::Negate if number.is_some() => Op::Unary(Unary::Negate),
            UnaryOp::Not if component == Type::BOOL => Op::Unary(Unary::Not),
            UnaryOp::Complement
                if number.is_some_and(Scalar::is_integer) || self.types().kind(ty) == Some(Kind::Enum) =>
            {
                Op::Unary(Unary::Not)
            }
            _ => {
                return self.user_operator(Role::Unary(op), op.symbol(), vec![value], span).unwrap_or_else(
                    |_| {
                        let message =
                            format!("`{}` cannot be applied to `{}`", op.symbol(), self.name_of(ty));
                        self.fail(error(codes::BAD_OPERANDS, message, span, "no such operator"))
                    },
                );
            }
        };
        fold_literals(&primitive, &[&value], span)
            .unwrap_or_else(|| self.primitive(primitive, vec![value], ty, span))
    }

    pub(super) fn check_binary(&mut self, written: &'a ast::Expr) -> Expr {
        let mut run = Run::default();
        let value = self.check_run(written, &mut run);
        // Nothing is computed from such a value: the program asks what the operators give.
        let is_shown = self.body.shown == Some(written.span) && is_of_literals(written);
        self.check_readings(&run, &value, if is_shown { Severity::Warning } else { Severity::Error });
        value
    }

    /// Follows a chain such as `a + b + c` without recursion.
    fn check_run(&mut self, written: &'a ast::Expr, run: &mut Run) -> Expr {
        let (mut chain, mut first) = (Vec::new(), written);
        while let Written::Binary { op, op_span, left, right } = &first.kind
            && (chain.is_empty() || is_bare(first))
        {
            chain.push((*op, *op_span, right, first.span));
            first = left;
        }
        let mut value = self.check(first, Type::HOLE);
        run.add_operand(&value, first.span);
        for (op, op_span, written, span) in chain.into_iter().rev() {
            run.operators.push(op);
            let is_comparison =
                matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) && self.types().number(value.ty).is_none();
            let right = if is_bare(written) {
                self.check_run(written, run)
            } else {
                let right = self.check(written, if is_comparison { value.ty } else { Type::HOLE });
                run.add_operand(&right, written.span);
                right
            };
            value = self.binary(op, value, right, op_span, span);
        }
        value
    }

    /// A value of the type that [`Self::binary`] would give, with no report and no instance made. It is `None` if
    /// there is no such operator, and of the error type if only an instance could tell.
    pub(super) fn try_binary(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Option<Expr> {
        let span = left.span.to(right.span);
        if left.is_error() || right.is_error() {
            return Some(Expr::error(span));
        }
        let operands = match self.arithmetic(op, left, right, span) {
            Ok(value) => return Some(value),
            Err(operands) => operands,
        };
        let Err(operands) = self.operator_call(Role::Binary(op), op.symbol(), operands, span) else {
            return Some(Expr::error(span));
        };
        let (left, right) = (&operands[0], &operands[1]);
        let ty = match primitive_of(op) {
            Op::Binary(Binary::Add) if left.ty == Type::STRING || right.ty == Type::STRING => Type::STRING,
            Op::Compare(_) if self.types().scalar(left.ty).is_none() => {
                self.conversion_cost(left, right.ty).or_else(|| self.conversion_cost(right, left.ty))?;
                Type::BOOL
            }
            _ => return None,
        };
        Some(Expr::zero(ty, span))
    }

    pub(super) fn binary(
        &mut self,
        op: BinaryOp,
        left: Expr,
        right: Expr,
        op_span: Span,
        span: Span,
    ) -> Expr {
        let (left, right) = (self.require_value(left), self.require_value(right));
        let (left_type, right_type) = (left.ty, right.ty);
        if left.is_error() || right.is_error() {
            return Expr::error(span);
        }
        if let BinaryOp::And | BinaryOp::Or = op {
            let (left, right) = (self.coerce(left, Type::BOOL), self.coerce(right, Type::BOOL));
            let (then, rest) = if op == BinaryOp::And {
                (right, Expr::bool(false, span))
            } else {
                (Expr::bool(true, span), right)
            };
            return choose(vec![(left, then)], rest, Type::BOOL, span);
        }
        let operands = match self.arithmetic(op, left, right, span) {
            Ok(value) => return value,
            Err(operands) => operands,
        };
        let operands = match self.user_operator(Role::Binary(op), op.symbol(), operands, span) {
            Ok(value) => return value,
            Err(operands) => operands,
        };
        let (left_span, right_span) = (operands[0].span, operands[1].span);
        if let Some(value) = self.implied_operator(op, operands, span) {
            return value;
        }
        let (left, right) = (self.name_of(left_type), self.name_of(right_type));
        let message = format!("`{}` cannot be applied to `{left}` and `{right}`", op.symbol());
        let diagnostic = error(codes::BAD_OPERANDS, message, op_span, "no such operator")
            .label(left_span, format!("`{left}`"))
            .label(right_span, format!("`{right}`"));
        let is_number = |ty| self.types().number(ty).is_some();
        self.fail(match (self.head(left_type), self.head(right_type)) {
            _ if is_number(left_type)
                && is_number(right_type)
                && self
                    .widening(left_type, right_type)
                    .or(self.widening(right_type, left_type))
                    .is_none() =>
            {
                diagnostic.help(format!("neither type widens to the other; cast one side: `({left})..`"))
            }
            (Head::Future, _) | (_, Head::Future) => diagnostic.help("add `.await`"),
            _ => diagnostic,
        })
    }

    /// The type in which two scalars meet.
    fn operand_type(&mut self, left: &Expr, right: &Expr) -> Option<Type> {
        let takes = |this: &mut Self, value: &Expr, other: &Expr| {
            this.conversion_cost(value, other.ty).map(|_| other.ty)
        };
        let is_wide_literal =
            |value: &Expr| value.as_number().is_some() && matches!(value.ty, Type::LONG | Type::ULONG);
        if let Some(ty) = [(right, left), (left, right)]
            .into_iter()
            .find_map(|(a, b)| is_wide_literal(a).then(|| takes(self, a, b))?)
        {
            return Some(ty);
        }
        let widened = self
            .widening(right.ty, left.ty)
            .map(|_| left.ty)
            .or(self.widening(left.ty, right.ty).map(|_| right.ty));
        widened.or_else(|| takes(self, right, left)).or_else(|| takes(self, left, right))
    }

    /// The operators on scalars and vectors. Gives the operands back if there is none for them.
    fn arithmetic(&mut self, op: BinaryOp, left: Expr, right: Expr, span: Span) -> Result<Expr, Vec<Expr>> {
        let primitive = primitive_of(op);
        if let Some(folded) =
            fold_literals(&primitive, &[&left, &right], span).filter(|_| matches!(primitive, Op::Binary(_)))
        {
            return Ok(folded);
        }
        let is_integer = |this: &Self, ty| this.types().number(ty).is_some_and(Scalar::is_integer);
        let is_vector = |this: &Self, ty| this.types().kind(ty) == Some(Kind::Vector);
        let is_shift = matches!(op, BinaryOp::ShiftLeft | BinaryOp::ShiftRight)
            && is_integer(self, left.ty)
            && is_integer(self, right.ty);
        let is_offset = matches!(op, BinaryOp::Add | BinaryOp::Subtract) && left.ty == Type::CHAR;
        // The type of the operation, and of its result.
        let (component, ty) = match primitive {
            _ if is_shift => (self.widening(left.ty, right.ty).map_or(left.ty, |_| right.ty), None),
            _ if is_offset && right.ty == Type::CHAR && op == BinaryOp::Subtract => (Type::INT, None),
            _ if is_offset && (right.ty == Type::CHAR || self.widening(right.ty, Type::INT).is_some()) => {
                (Type::CHAR, None)
            }
            Op::Binary(_) | Op::Compare(_) if is_vector(self, left.ty) || is_vector(self, right.ty) => {
                let (vector, other) =
                    if is_vector(self, left.ty) { (left.ty, &right) } else { (right.ty, &left) };
                let component = self.component(vector);
                if other.ty != vector && self.conversion_cost(other, component).is_none() {
                    return Err(vec![left, right]);
                }
                match (&primitive, self.types().indexed_length(vector)) {
                    (Op::Binary(_), _) => (component, Some(vector)),
                    (_, Some(length)) if self.compares_components(op, vector) => {
                        (component, Some(self.vector_of(Type::BOOL, length)))
                    }
                    _ => return Err(vec![left, right]),
                }
            }
            _ if self.types().scalar(left.ty).and(self.types().scalar(right.ty)).is_none() => {
                return Err(vec![left, right]);
            }
            _ => match self.operand_type(&left, &right) {
                Some(ty)
                    if self.types().kind(ty) == Some(Kind::Enum)
                        && !matches!(
                            primitive,
                            Op::Binary(Binary::And | Binary::Or | Binary::Xor) | Op::Compare(_)
                        ) =>
                {
                    if !self.members(self.head(ty), op.symbol()).is_empty() {
                        return Err(vec![left, right]);
                    }
                    (Type::INT, None)
                }
                Some(ty) if ty != Type::CHAR || matches!(primitive, Op::Compare(_)) => (ty, None),
                _ => return Err(vec![left, right]),
            },
        };
        let ty = match (&primitive, self.types().scalar(component)) {
            (Op::Binary(op), Some(scalar)) if op.accepts(scalar) => ty.unwrap_or(component),
            (Op::Compare(op), Some(scalar)) if op.accepts(scalar) => ty.unwrap_or(Type::BOOL),
            _ => return Err(vec![left, right]),
        };
        let operands = [left, right].map(|operand| match self.conversion_cost(&operand, component) {
            _ if is_vector(self, operand.ty) => operand,
            Some(_) => self.coerce(operand, component),
            None => self.convert_scalar(operand, component),
        });
        Ok(self.primitive(primitive, operands.into(), ty, span))
    }

    /// `==` gives one `bool`, and an `extend` may give vectors an order of its own.
    fn compares_components(&mut self, op: BinaryOp, vector: Type) -> bool {
        let declared =
            [op.symbol(), "compare"].map(|name| self.functions_of(self.head(vector), name, |_| true));
        !matches!(op, BinaryOp::Equal | BinaryOp::NotEqual)
            && !declared.concat().into_iter().any(|callable| self.applies_to(callable, vector))
    }

    fn user_operator(
        &mut self,
        role: Role,
        symbol: &str,
        operands: Vec<Expr>,
        span: Span,
    ) -> Result<Expr, Vec<Expr>> {
        let mut call = self.operator_call(role, symbol, operands, span)?;
        call.callee.receiver = call.callee.receiver.map(|receiver| self.settle(receiver));
        Ok(self.finish_call(call, false))
    }

    /// A member of the first operand's type, or a `static` one of either's.
    fn operator_call(
        &mut self,
        role: Role,
        symbol: &str,
        mut operands: Vec<Expr>,
        span: Span,
    ) -> Result<Call<'a>, Vec<Expr>> {
        let declared = |this: &Self, ty, has_receiver| {
            this.functions_of(this.head(ty), symbol, |f| f.role == role && f.has_receiver() == has_receiver)
        };
        let first = operands[0].ty;
        let mut methods = declared(self, first, true);
        methods.retain(|&callable| self.applies_to(callable, first));
        let mut statics = declared(self, first, false);
        statics.extend(
            operands
                .iter()
                .filter(|other| self.head(other.ty) != self.head(first))
                .flat_map(|other| declared(self, other.ty, false)),
        );
        for (candidates, has_receiver) in
            [(methods, true), (statics, false)].into_iter().filter(|(candidates, _)| !candidates.is_empty())
        {
            let callee = if has_receiver {
                Callee::method(candidates, operands.remove(0))
            } else {
                Callee::free(candidates)
            };
            let mut call = Call::checked(callee, operands, span);
            if self.accepts(&mut call) {
                return Ok(call);
            }
            operands = call
                .callee
                .receiver
                .into_iter()
                .chain(call.arguments.into_iter().map(|argument| argument.value))
                .collect();
        }
        Err(operands)
    }

    /// Joining text, equality, and the comparisons that follow from `==`, `<` or `compare`.
    fn implied_operator(&mut self, op: BinaryOp, mut operands: Vec<Expr>, span: Span) -> Option<Expr> {
        if op == BinaryOp::Add && operands.iter().any(|operand| operand.ty == Type::STRING) {
            let texts = operands.into_iter().map(|operand| self.text_of(operand)).collect();
            return Some(self.concatenate(texts, span));
        }
        let Op::Compare(compare) = primitive_of(op) else { return None };
        if compare == Compare::NotEqual {
            operands = match self.user_operator(Role::Binary(BinaryOp::Equal), "==", operands, span) {
                Ok(equal) => return Some(self.negated(equal)),
                Err(operands) => operands,
            };
        }
        let ty = self.common_type(&[&operands[0], &operands[1]], Type::HOLE);
        let ty = self.fill_holes(ty);
        if operands.iter().any(|operand| self.conversion_cost(operand, ty).is_none()) {
            return None;
        }
        let [left, right] = [operands.remove(0), operands.remove(0)].map(|operand| self.coerce(operand, ty));
        let order = match compare {
            Compare::Equal => return Some(self.equal(left, right, span)),
            Compare::NotEqual => {
                let equal = self.equal(left, right, span);
                return Some(self.not(equal));
            }
            _ if ty == Type::STRING => self.call_library("string_compare", vec![left, right], span),
            _ if self.types().scalar(ty).is_some()
                || self.functions_of(self.head(ty), "compare", |f| f.has_receiver()).is_empty() =>
            {
                return None;
            }
            _ => self.call_method(left, "compare", vec![right], span),
        };
        let order = self.coerce(order, Type::INT);
        Some(self.primitive(Op::Compare(compare), vec![order, Expr::int(0, span)], Type::BOOL, span))
    }

    fn negated(&mut self, value: Expr) -> Expr {
        let value = self.coerce(value, Type::BOOL);
        self.not(value)
    }

    pub(super) fn check_assignment(
        &mut self,
        op: Option<BinaryOp>,
        target: &'a ast::Expr,
        value: &'a ast::Expr,
        span: Span,
    ) -> Expr {
        let target = self.check_target(target);
        let Some(op) = op else {
            let value = self.check_as(value, target.ty);
            return target.assigned(value, span);
        };
        let operand = self.check(value, Type::HOLE);
        self.update(op, target, operand, false, span)
    }

    pub(super) fn check_step(
        &mut self,
        op: BinaryOp,
        is_prefix: bool,
        target: &'a ast::Expr,
        span: Span,
    ) -> Expr {
        let target = self.check_target(target);
        if !target.is_error() && target.ty != Type::CHAR && self.types().number(target.ty).is_none() {
            let message =
                format!("`{0}{0}` cannot be applied to `{1}`", op.symbol(), self.name_of(target.ty));
            return self.fail(error(codes::BAD_OPERANDS, message, span, "not a number"));
        }
        let one = Number::Integer(1).expr(span).unwrap_or(Expr::error(span));
        self.update(op, target, one, !is_prefix, span)
    }

    fn update(&mut self, op: BinaryOp, target: Expr, mut operand: Expr, gives_old: bool, span: Span) -> Expr {
        let target = self.readable(target);
        let ty = target.ty;
        // So that `b += 1` stays a `byte`, and `h *= 0.5` a `float16`.
        if let Some(literal) = operand.as_number().and_then(|number| self.number_as(number, ty, operand.span))
        {
            operand = literal;
        }
        let (old, current) = self.temporary(ty, target.span);
        let value = self.binary(op, current, operand, span, span);
        let value = Box::new(self.coerce(value, ty));
        Expr::new(ExprKind::Update { target: Box::new(target), old, value, gives_old }, ty, span)
    }
}
