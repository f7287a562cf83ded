//! Groups a run of operands and operators by Dream's precedence, and warns where C would differ.

use crate::actions::Context;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast::{BinaryOp, Expr, ExprKind};
use dreamc_syntax::codes;

#[derive(Clone, Copy)]
pub enum Infix {
    Binary(BinaryOp),
    Coalesce,
    Range,
}

pub struct Operands {
    pub first: Expr,
    pub rest: Vec<(Infix, Span, Expr)>,
}

/// How tightly an operator binds in Dream, and in C.
fn levels(op: BinaryOp) -> (u8, u8) {
    use BinaryOp::*;
    match op {
        BitAnd => (90, 5),
        BitXor => (85, 4),
        BitOr => (80, 3),
        Remainder => (55, 10),
        Multiply | Divide => (50, 10),
        Add | Subtract => (40, 9),
        ShiftLeft | ShiftRight => (35, 8),
        Less | LessEqual | Greater | GreaterEqual => (25, 7),
        Equal | NotEqual => (25, 6),
        And => (20, 2),
        Or => (10, 1),
    }
}

impl Infix {
    fn level(self) -> u8 {
        match self {
            Self::Binary(op) => levels(op).0,
            Self::Coalesce => 5,
            Self::Range => 4,
        }
    }

    /// Whether `a self b next c` is `(a self b) next c`. Only `??` groups to the right.
    fn groups_before(self, next: Self) -> bool {
        self.level() > next.level() || self.level() == next.level() && !matches!(self, Self::Coalesce)
    }
}

/// An expression, with its operator if no parentheses enclose it.
type Grouped = (Expr, Option<BinaryOp>);

impl Context<'_> {
    pub fn group(&mut self, operands: Operands) -> Expr {
        let mut waiting: Vec<(Grouped, Infix, Span)> = Vec::new();
        let mut current = (operands.first, None);
        for (infix, span, operand) in operands.rest {
            while let Some((left, earlier, at)) =
                waiting.pop_if(|(_, earlier, _)| earlier.groups_before(infix))
            {
                current = self.join(left, earlier, at, current);
            }
            waiting.push((current, infix, span));
            current = (operand, None);
        }
        while let Some((left, infix, span)) = waiting.pop() {
            current = self.join(left, infix, span, current);
        }
        current.0
    }

    fn join(&mut self, left: Grouped, infix: Infix, op_span: Span, right: Grouped) -> Grouped {
        let span = left.0.span.to(right.0.span);
        if let Infix::Binary(op) = infix {
            let in_c = |op| levels(op).1;
            let on_left = left.1.filter(|&inner| in_c(inner) < in_c(op)).map(|inner| (inner, left.0.span));
            let on_right =
                right.1.filter(|&inner| in_c(inner) <= in_c(op)).map(|inner| (inner, right.0.span));
            if let Some((inner, inner_span)) = on_left.or(on_right) {
                self.report.add(unlike_c(inner, inner_span, op, op_span));
            }
        }
        let (left, right) = (Box::new(left.0), Box::new(right.0));
        let (kind, op) = match infix {
            Infix::Binary(op) => (ExprKind::Binary { op, op_span, left, right }, Some(op)),
            Infix::Coalesce => (ExprKind::Coalesce { option: left, fallback: right }, None),
            Infix::Range => (ExprKind::Range { start: left, end: right }, None),
        };
        (Expr { kind, span }, op)
    }
}

fn unlike_c(inner: BinaryOp, inner_span: Span, outer: BinaryOp, outer_span: Span) -> Diagnostic {
    let (inner, outer) = (inner.symbol(), outer.symbol());
    let message = format!("Dream's precedence applies `{inner}` before `{outer}` here, unlike C's");
    Diagnostic::warning(codes::PRECEDENCE, message)
        .label(inner_span, "this is computed first")
        .label(outer_span, "C would apply this first")
        .help("add parentheses to say which you mean")
}
