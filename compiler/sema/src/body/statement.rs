//! Statements other than loops.

use super::Frame;
use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Arm, Expr, ExprKind, Pattern};
use crate::types::{Kind, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast::{self, StmtKind};
use rustc_hash::FxHashMap;

impl<'a> Checker<'a> {
    pub(super) fn check_block(&mut self, block: &'a ast::Block) -> Expr {
        self.scoped(|this| this.check_statements(&block.statements, block.span))
    }

    pub(super) fn check_statements(&mut self, statements: &'a [ast::Stmt], span: Span) -> Expr {
        Expr::statements(statements.iter().map(|statement| self.check_statement(statement)).collect(), span)
    }

    fn check_statement(&mut self, statement: &'a ast::Stmt) -> Expr {
        let span = statement.span;
        self.offer_names(span, |this| this.names_in_sight(Type::HOLE));
        match &statement.kind {
            _ if self.halted => Expr::error(span),
            StmtKind::Let(binding) => self.check_let(binding),
            StmtKind::Expr(expr) => self.check_effect(expr),
            StmtKind::Block(block) => self.check_block(block),
            StmtKind::If { .. } => self.check_if(statement),
            StmtKind::Loop { label, kind, body } => {
                self.scoped(|this| this.check_loop(label.as_ref(), kind, body, span))
            }
            StmtKind::Switch { subject, cases } => self.check_cases(subject, cases, span),
            StmtKind::Break(label) => self.check_jump(label.as_ref(), true, span),
            StmtKind::Continue(label) => self.check_jump(label.as_ref(), false, span),
            StmtKind::Return(value) => self.check_return(value.as_ref(), span),
            StmtKind::Error => Expr::error(span),
        }
    }

    /// An expression whose value is dropped.
    pub(super) fn check_effect(&mut self, written: &'a ast::Expr) -> Expr {
        if let ast::ExprKind::Switch { subject, arms } = &written.kind {
            return self.check_switch(subject, arms, None, written.span);
        }
        self.check_dropped(written, false)
    }

    /// The value of a `let`, whose type must be known in full.
    pub fn initial_value(&mut self, ty: Option<&'a ast::Type>, value: &'a ast::Expr) -> Expr {
        if let Some(written) = ty {
            let ty = self.resolve_shaped(written, &[]);
            let value = self.check(value, ty);
            let ty = self.sized_by(ty, &value, written.span);
            return Expr { ty, ..self.coerce(value, ty) };
        }
        let value = self.check(value, Type::HOLE);
        if self.types().is_open(value.ty) {
            self.cannot_infer(value.ty, value.span)
        } else {
            self.require_value(value)
        }
    }

    fn check_let(&mut self, binding: &'a ast::Let) -> Expr {
        if binding.pattern.kind == ast::PatternKind::Wildcard && binding.ty.is_none() {
            return self.check_dropped(&binding.value, true);
        }
        let value = self.initial_value(binding.ty.as_ref(), &binding.value);
        let declared = self.body.scopes.last().map_or(0, Vec::len);
        let pattern = self.binding_pattern(&binding.pattern, value.ty, binding.is_const);
        self.check_left_out(&pattern, value.ty, value.span);
        for name in self.body.scopes.last().map_or(&[][..], |names| &names[declared..]) {
            let Some(variable) = self.body.variables.get_mut(name).and_then(|all| all.last_mut()) else {
                continue;
            };
            variable.is_unused = !value.is_error();
            variable.value = match value.kind {
                ExprKind::Constant(constant, _) if binding.is_const => {
                    Some(Expr::constant(constant, value.ty, value.span))
                }
                ExprKind::Text(_) if binding.is_const => Some(value.clone()),
                _ => (binding.is_const && value.is_error()).then(|| value.clone()),
            };
        }
        value.bound_to(pattern)
    }

    /// A chain of `else if` becomes one node, however long it is.
    fn check_if(&mut self, first: &'a ast::Stmt) -> Expr {
        let (mut branches, mut rest) = (Vec::new(), Expr::nothing(first.span));
        let mut next = Some(first);
        while let Some(ast::Stmt { kind: StmtKind::If { condition, then, otherwise }, .. }) = next.take() {
            branches.push((self.check_as(condition, Type::BOOL), self.check_block(then)));
            match otherwise.as_ref().map(|block| (block, &block.statements[..])) {
                Some((_, [chained @ ast::Stmt { kind: StmtKind::If { .. }, .. }])) => next = Some(chained),
                Some((block, _)) => rest = self.check_block(block),
                None => {}
            }
        }
        let ty = outcome(branches.iter().map(|branch| &branch.1).chain([&rest]));
        Expr::new(ExprKind::If(branches, Box::new(rest)), ty, first.span)
    }

    pub(super) fn check_return(&mut self, value: Option<&'a ast::Expr>, span: Span) -> Expr {
        let &mut Frame { result: Some(result), constructed, .. } = self.body.frame() else {
            return self.fail(error(
                codes::BAD_JUMP,
                "`return` outside of a function",
                span,
                "no function encloses this",
            ));
        };
        let value = match (value, constructed) {
            (None, Some(this)) => self.local(this, span),
            (Some(value), Some(_)) => self.check_as(value, Type::VOID),
            (None, None) if self.types().is_open(result) => Expr::nothing(span),
            (None, None) => self.coerce(Expr::nothing(span), result),
            (Some(value), None) if self.types().is_open(result) => self.check(value, result),
            (Some(value), None) => self.check_as(value, result),
        };
        Expr { span, ..value.returned() }
    }

    /// The switch with `case` labels.
    fn check_cases(&mut self, subject: &'a ast::Expr, cases: &'a [ast::Case], span: Span) -> Expr {
        let mut subject = self.check_value(subject);
        if !subject.is_error()
            && subject.ty != Type::STRING
            && self.types().scalar(subject.ty).is_none_or(|scalar| scalar.is_float())
        {
            let message = format!("`case` cannot select on `{}`", self.name_of(subject.ty));
            let diagnostic = error(
                codes::BAD_PATTERN,
                message,
                subject.span,
                "not an integer, string, `bool` or simple enum",
            );
            subject =
                self.fail(diagnostic.help("use a switch with patterns: `switch (x) { pattern => .. }`"));
        }
        let is_in_loop = self.body.frame().loops.iter().any(|open| !open.is_switch);
        let id = (!is_in_loop).then(|| self.open_loop(None, true));
        let (mut arms, mut default, mut seen) = (Vec::new(), None, FxHashMap::default());
        for case in cases {
            let mut labels = Vec::new();
            for label in &case.labels {
                let value = self.check_as(label, subject.ty);
                let key = match &value.kind {
                    ExprKind::Text(text) => Some((text.clone(), 0)),
                    _ => value.as_constant().map(|constant| (String::new(), constant.bits)),
                };
                if let Some(first) = key.and_then(|key| seen.insert(key, label.span)) {
                    self.report(repeated_case("this label is repeated", label.span, first));
                }
                labels.push(self.constant_pattern(value));
            }
            let body = self.check_block(&case.body);
            if let Some(ast::Stmt { kind: StmtKind::Break(None), span }) =
                case.body.statements.last().filter(|_| is_in_loop)
            {
                let warning = Diagnostic::warning(
                    codes::BREAK_LEAVES_LOOP,
                    "this `break` leaves the loop, not just the `switch`",
                );
                self.report(
                    warning.label(*span, "leaves the loop").help(
                        "cases never fall through; remove it, or label the loop and write `break label;`",
                    ),
                );
            }
            if !labels.is_empty() {
                arms.push(Arm { pattern: Pattern::Or(labels), guard: None, body });
            } else if let Some((first, _)) = default.replace((case.span, body)) {
                self.report(repeated_case("`default` is repeated", case.span, first));
            }
        }
        let is_complete = (subject.ty == Type::BOOL || self.types().kind(subject.ty) == Some(Kind::Enum))
            && outcome(arms.iter().map(|arm| &arm.body)) == Type::NEVER
            && self.missing_case(subject.ty, &arms, span).is_none();
        let body = match default {
            Some((_, body)) => body,
            None if is_complete => self.no_arm_matched(span),
            None => Expr::nothing(span),
        };
        arms.push(Arm { pattern: Pattern::Any, guard: None, body });
        let ty = outcome(arms.iter().map(|arm| &arm.body));
        let switch = Expr::new(ExprKind::Match(Box::new(subject), arms), ty, span);
        match id.filter(|_| self.close_loop().is_left) {
            Some(id) => Expr::new(ExprKind::Breakable(id, Box::new(switch)), Type::VOID, span),
            None => switch,
        }
    }
}

/// The type of a statement that runs one of `branches`.
pub(super) fn outcome<'e>(mut branches: impl Iterator<Item = &'e Expr>) -> Type {
    if branches.all(|branch| branch.ty == Type::NEVER) { Type::NEVER } else { Type::VOID }
}

fn repeated_case(message: &str, span: Span, first: Span) -> Diagnostic {
    error(codes::DUPLICATE_CASE, message, span, "never reached").label(first, "first here")
}
