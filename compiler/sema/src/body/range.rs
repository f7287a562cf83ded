//! A range counts up. This finds the loops that were written to count down.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Expr, ExprKind, LocalId};
use dreamc_diagnostics::Span;
use dreamc_ir::{Binary, Op};
use dreamc_syntax::ast::{self, BinaryOp, ExprKind as Written, UnaryOp};

fn is_literal(written: &ast::Expr) -> bool {
    match &written.kind {
        Written::Unary { operand, .. } => is_literal(operand),
        kind => matches!(kind, Written::Literal(_)),
    }
}

/// As a variable, if there is one, plus a constant.
fn linear(value: &Expr) -> Option<(Option<LocalId>, i128)> {
    let integer = |value: &Expr| value.as_constant()?.as_integer();
    match &value.kind {
        ExprKind::Local(local) => Some((Some(*local), 0)),
        ExprKind::Primitive(Op::Binary(op @ (Binary::Add | Binary::Subtract)), operands) => {
            let (ExprKind::Local(local), offset) = (&operands[0].kind, integer(&operands[1])?) else {
                return None;
            };
            Some((Some(*local), if *op == Binary::Add { offset } else { -offset }))
        }
        _ => Some((None, integer(value)?)),
    }
}

impl Checker<'_> {
    /// Whether it shows a minus sign, other than that of `count - 1`.
    pub(super) fn may_be_negative(&self, mut written: &ast::Expr) -> bool {
        while let Written::Binary { op, left, right, .. } = &written.kind {
            if *op == BinaryOp::Subtract && !is_literal(right) || self.may_be_negative(right) {
                return true;
            }
            written = left;
        }
        match &written.kind {
            Written::Unary { op, .. } => *op == UnaryOp::Negate,
            Written::Cast { operand, .. } => self.may_be_negative(operand),
            Written::Name(name) => self.body.binding(&name.text).is_some_and(|it| it.may_be_negative),
            Written::Call { arguments, .. } => arguments.iter().any(|it| self.may_be_negative(&it.value)),
            _ => false,
        }
    }

    fn counts_down(&self, [start, end]: [&ast::Expr; 2], bounds: &[Expr; 2]) -> bool {
        let is_generic = self.body.context.site.as_ref().is_some_and(|site| site.depth > 0);
        match (linear(&bounds[0]), linear(&bounds[1])) {
            // A size may be small enough to leave `1..N - 1` or `N..4` empty, which is no mistake.
            (Some((None, first)), Some((None, last))) if is_generic => {
                first > last && is_literal(end) && (is_literal(start) || last <= 1)
            }
            (Some((None, first)), Some((None, last))) => {
                first > last && (is_literal(end) || !is_literal(start) || first > 1)
            }
            (Some((from, first)), Some((to, last))) if from == to => first > last,
            // Counting up to these takes a negative start.
            (_, Some((None, -1..=1))) => is_literal(end) && !self.may_be_negative(start),
            _ => false,
        }
    }

    pub(super) fn check_direction(
        &mut self,
        pattern: &ast::Pattern,
        ty: Option<&ast::Type>,
        [start, end]: [&ast::Expr; 2],
        bounds: &[Expr; 2],
    ) {
        if self.in_library() || bounds.iter().any(Expr::is_error) || !self.counts_down([start, end], bounds) {
            return;
        }
        let span = start.span.to(end.span);
        let mut diagnostic = error(
            codes::COUNTS_DOWN,
            "a range cannot count down",
            span,
            "this has no steps unless its start is below its end",
        );
        let ast::PatternKind::Name(ast::Name { text: name, .. }) = &pattern.kind else {
            return self.report(diagnostic.help("put the lower end first"));
        };
        let between = |first: Span, second: Span| first.after().to(second.before());
        let is_known =
            linear(&bounds[0]).zip(linear(&bounds[1])).is_some_and(|(first, last)| first.0 == last.0);
        let directions = [("to count down", '>', "--"), ("to count up from a negative start", '<', "++")];
        for (title, compare, step) in &directions[..if is_known { 1 } else { 2 }] {
            let edits = vec![
                (between(ty.map_or(pattern.span, |ty| ty.span), start.span), " = ".into()),
                (between(start.span, end.span), format!("; {name} {compare} ")),
                (end.span.after(), format!("; {name}{step}")),
            ];
            diagnostic = diagnostic.fix(*title, pattern.span.to(end.span), edits);
        }
        self.report(
            diagnostic.help(format!("write the loop as `for (let {name} = start; {name} > end; {name}--)`")),
        );
    }
}
