//! Runs of operators that C, and the shader languages that follow it, would group in another way.

use crate::checker::Checker;
use crate::codes;
use crate::tree::Expr;
use dreamc_diagnostics::{Diagnostic, Severity, Span};
use dreamc_syntax::ast::{self, BinaryOp, ExprKind as Written, Literal};

/// A longer run with two readings is refused whatever its types, since trying its parts takes quadratic time.
const LONGEST_TRIED: usize = 64;

type Levels = fn(BinaryOp) -> u8;

fn level_in_c(op: BinaryOp) -> u8 {
    use BinaryOp::*;
    match op {
        Multiply | Divide | Remainder => 10,
        Add | Subtract => 9,
        ShiftLeft | ShiftRight => 8,
        Less | LessEqual | Greater | GreaterEqual => 7,
        Equal | NotEqual => 6,
        BitAnd => 5,
        BitXor => 4,
        BitOr => 3,
        And => 2,
        Or => 1,
    }
}

/// Whether it is a binary operation with no parentheses around it.
pub(super) fn is_bare(written: &ast::Expr) -> bool {
    matches!(&written.kind, Written::Binary { left, .. } if left.span.start == written.span.start)
}

/// Whether it is a run of operators between integer literals, such as `2 * 7 % 4`.
pub(super) fn is_of_literals(mut written: &ast::Expr) -> bool {
    while let Written::Binary { left, right, .. } = &written.kind {
        if !is_of_literals(right) {
            return false;
        }
        written = left;
    }
    matches!(written.kind, Written::Literal(Literal::Integer { .. }))
}

/// Operands with an operator between each two, and no parentheses.
#[derive(Default)]
pub(super) struct Run {
    operands: Vec<Expr>,
    pub operators: Vec<BinaryOp>,
}

impl Run {
    /// Keeps what decides the operators that apply to it.
    pub fn add_operand(&mut self, value: &Expr, span: Span) {
        let kept = if value.as_constant().is_some() { value.clone() } else { Expr::zero(value.ty, span) };
        self.operands.push(Expr { span, ..kept });
    }
}

#[derive(Clone, Copy)]
struct Part<'r> {
    operands: &'r [Expr],
    operators: &'r [BinaryOp],
}

impl<'r> Part<'r> {
    fn span(self) -> Span {
        self.operands[0].span.to(self.operands[self.operators.len()].span)
    }

    /// What stands between the operators that `separate`.
    fn split(self, separate: impl Fn(BinaryOp) -> bool) -> impl Iterator<Item = Self> {
        let mut start = 0;
        self.operators.split(move |&op| separate(op)).map(move |operators| {
            let operands = &self.operands[start..=start + operators.len()];
            start += operands.len();
            Self { operands, operators }
        })
    }

    /// Joins the operands in the order that `level` gives.
    fn fold<T>(
        self,
        level: Levels,
        operand: impl Fn(&Expr) -> T,
        mut join: impl FnMut(T, BinaryOp, T) -> T,
    ) -> T {
        let (mut waiting, mut current) = (Vec::new(), operand(&self.operands[0]));
        for (&op, next) in self.operators.iter().zip(&self.operands[1..]) {
            while let Some((left, earlier)) = waiting.pop_if(|(_, earlier)| level(*earlier) >= level(op)) {
                current = join(left, earlier, current);
            }
            waiting.push((current, op));
            current = operand(next);
        }
        waiting.into_iter().rfold(current, |right, (left, op)| join(left, op, right))
    }

    /// The parentheses with which `other` would group it as `wanted` does.
    fn parentheses(self, wanted: Levels, other: Levels) -> Vec<(Span, String)> {
        let mut edits = Vec::new();
        self.fold(
            wanted,
            |operand| (operand.span, u8::MAX),
            |(left, left_level), op, (right, right_level)| {
                for (span, is_needed) in [(left, left_level < other(op)), (right, right_level <= other(op))] {
                    edits
                        .extend(is_needed.then(|| [(span.before(), "(".into()), (span.after(), ")".into())]));
                }
                (left.to(right), other(op))
            },
        );
        let mut edits = edits.concat();
        edits.sort();
        edits
    }
}

impl Checker<'_> {
    /// Reports the parts of `run` whose reading in C is well typed too. `value` is Dream's reading.
    pub(super) fn check_readings(&mut self, run: &Run, value: &Expr, severity: Severity) {
        if run.operators.len() < 2 || run.operands.iter().any(Expr::is_error) {
            return;
        }
        let whole = Part { operands: &run.operands, operators: &run.operators };
        // Both agree on `&&` and `||`.
        let mut parts: Vec<_> = whole.split(|op| matches!(op, BinaryOp::And | BinaryOp::Or)).collect();
        while let Some(part) = parts.pop() {
            let as_in_c = part.parentheses(level_in_c, BinaryOp::level);
            if as_in_c.is_empty() {
                continue;
            }
            if part.operators.len() <= LONGEST_TRIED && !self.is_well_typed_in_c(part) {
                // `i + 1 & mask == 0` has one reading as a whole, but its left side has two.
                let loosest = part.operators.iter().map(|op| op.level()).min();
                parts.extend(part.split(|op| Some(op.level()) == loosest));
                continue;
            }
            let span = part.span();
            let mut diagnostic =
                Diagnostic::new(severity, codes::PRECEDENCE, "this expression needs parentheses")
                    .label(span, "Dream and C group these operators differently")
                    .fix("as C and other shader languages read it", span, as_in_c);
            if !value.is_error() {
                diagnostic =
                    diagnostic.fix("as Dream reads it", span, part.parentheses(BinaryOp::level, level_in_c));
            }
            self.report(diagnostic.help("write the one that you mean"));
        }
    }

    fn is_well_typed_in_c(&mut self, part: Part) -> bool {
        let join = |left: Option<Expr>, op, right: Option<Expr>| self.try_binary(op, left?, right?);
        part.fold(level_in_c, |operand| Some(operand.clone()), join).is_some()
    }
}
