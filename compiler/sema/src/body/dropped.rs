//! Values that nothing uses. A `Result` would hide a failure, and a future is work that never happens.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Expr, ExprKind, Local, LocalId};
use crate::types::{Head, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast;

const HANDLING: &str = "pass the error on with `?`, or stop on it with `.unwrap()`";

impl<'a> Checker<'a> {
    /// A statement that evaluates `written`. It `is_deliberate` after `let _ =`.
    pub(super) fn check_dropped(&mut self, written: &'a ast::Expr, is_deliberate: bool) -> Expr {
        let (errors, span) = (self.errors, written.span);
        let value = self.check_settled(written);
        // What the library's generics drop is a value that the user gave them.
        let is_given = self.in_library() && !self.body.context.generics.is_empty();
        let is_stored = matches!(value.kind, ExprKind::Assign(..) | ExprKind::Update { .. });
        if !is_given && !is_stored && errors == self.errors {
            self.require_awaited(value.ty, span);
            if self.is_library_type(value.ty, "Result") && !is_deliberate {
                let message = "this `Result` is dropped, so a failure would go unnoticed";
                let help = format!("{HANDLING}; if a failure does not matter, write `let _ = ..;`");
                self.report(error(codes::DROPPED_RESULT, message, span, "this may be an `Err`").help(help));
            }
        }
        Expr::statements(vec![value], span)
    }

    fn require_awaited(&mut self, ty: Type, span: Span) {
        if self.head(ty) == Head::Future {
            let message = "this future is never awaited, so it does nothing";
            self.report(
                error(codes::NEVER_AWAITED, message, span, "this call never runs").help("add `.await`"),
            );
        }
    }

    pub(super) fn report_unused(&mut self, local: LocalId) {
        let &Local { ref name, span, ty, .. } = &self.program.locals[local];
        if self.head(ty) == Head::Future {
            return self.require_awaited(ty, span);
        }
        let diagnostic = if self.is_library_type(ty, "Result") {
            let message = format!("the `Result` in `{name}` is never used, so a failure would go unnoticed");
            Diagnostic::error(codes::DROPPED_RESULT, message)
                .help(format!("{HANDLING}; if a failure does not matter, call it `_{name}`"))
        } else {
            Diagnostic::warning(codes::UNUSED_VARIABLE, format!("`{name}` is never used"))
                .help(format!("remove it, or call it `_{name}`"))
        };
        self.report(diagnostic.label(span, "declared here"));
    }
}
