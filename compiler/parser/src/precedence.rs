//! Groups a run of operands and operators by Dream's precedence.

use dreamc_diagnostics::Span;
use dreamc_syntax::ast::{BinaryOp, Expr, ExprKind};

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

impl Infix {
    fn level(self) -> u8 {
        match self {
            Self::Binary(op) => op.level(),
            Self::Coalesce => 5,
            Self::Range => 4,
        }
    }

    /// Whether `a self b next c` is `(a self b) next c`. Only `??` groups to the right.
    fn groups_before(self, next: Self) -> bool {
        self.level() > next.level() || self.level() == next.level() && !matches!(self, Self::Coalesce)
    }
}

impl Operands {
    pub fn grouped(self) -> Expr {
        let mut waiting: Vec<(Expr, Infix, Span)> = Vec::new();
        let mut current = self.first;
        for (infix, span, operand) in self.rest {
            while let Some((left, earlier, at)) =
                waiting.pop_if(|(_, earlier, _)| earlier.groups_before(infix))
            {
                current = join(left, earlier, at, current);
            }
            waiting.push((current, infix, span));
            current = operand;
        }
        waiting.into_iter().rfold(current, |right, (left, infix, span)| join(left, infix, span, right))
    }
}

fn join(left: Expr, infix: Infix, op_span: Span, right: Expr) -> Expr {
    let span = left.span.to(right.span);
    let (left, right) = (Box::new(left), Box::new(right));
    let kind = match infix {
        Infix::Binary(op) => ExprKind::Binary { op, op_span, left, right },
        Infix::Coalesce => ExprKind::Coalesce { option: left, fallback: right },
        Infix::Range => ExprKind::Range { start: left, end: right },
    };
    Expr { kind, span }
}
