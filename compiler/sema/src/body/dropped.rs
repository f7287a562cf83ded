//! Values that nothing uses. A `Result` would hide a failure, and a future is work that never happens.

use crate::checker::Checker;
use crate::codes;
use crate::flow::tested_result;
use crate::tree::{Expr, ExprKind, Local, LocalId, Pattern};
use crate::types::{Head, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast;

/// Why a value must be used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Duty {
    Result,
    Future,
}

impl Duty {
    /// The error for a value of which `fate` tells. The `waiver` says that a failure does not matter.
    pub fn neglected(self, fate: &str, waiver: &str) -> Diagnostic {
        match self {
            Self::Result => {
                let message = format!("the `Result` {fate}, so a failure would go unnoticed");
                Diagnostic::error(codes::DROPPED_RESULT, message).help(format!(
                    "pass the error on with `?`, or stop on it with `.unwrap()`; if a failure does not matter, {waiver}"
                ))
            }
            Self::Future => {
                let message = format!("the future {fate}, so it is never awaited and does nothing");
                Diagnostic::error(codes::NEVER_AWAITED, message).help("add `.await`")
            }
        }
    }
}

impl<'a> Checker<'a> {
    pub fn own_duty(&self, ty: Type) -> Option<Duty> {
        match self.head(ty) {
            Head::Future => Some(Duty::Future),
            _ => self.is_library_type(ty, "Result").then_some(Duty::Result),
        }
    }

    /// That of the value, or of the parts of a tuple, array or list.
    pub fn duty(&self, ty: Type) -> Option<Duty> {
        let (mut pending, mut seen, mut duty) = (vec![ty], rustc_hash::FxHashSet::default(), None);
        while let Some(ty) = pending.pop() {
            duty = duty.max(self.own_duty(ty));
            let is_collection = matches!(self.head(ty), Head::Tuple | Head::Array | Head::FixedArray)
                || self.is_library_type(ty, "List");
            if is_collection && seen.insert(ty) {
                pending.extend(self.types().arguments(ty).iter());
            }
        }
        duty
    }

    /// A statement that evaluates `written`. It `is_deliberate` after `let _ =`.
    pub(super) fn check_dropped(&mut self, written: &'a ast::Expr, is_deliberate: bool) -> Expr {
        let (errors, span) = (self.errors, written.span);
        let value = self.check_settled(written);
        // What the library's generics drop is a value that the user gave them.
        let is_given = self.in_library() && !self.body.context.generics.is_empty();
        let is_stored = matches!(value.kind, ExprKind::Assign(..) | ExprKind::Update { .. });
        if !is_given && !is_stored && errors == self.errors {
            self.drop_value(tested_result(self, &value).unwrap_or(&value).ty, span, is_deliberate);
        }
        Expr::statements(vec![value], span)
    }

    /// Checks the parts of a value of type `ty` that a `let` gives to `_`.
    pub(super) fn check_left_out(&mut self, pattern: &Pattern, ty: Type, span: Span) {
        match pattern {
            Pattern::Any => self.drop_value(ty, span, true),
            Pattern::Tuple(parts) if self.head(ty) == Head::Tuple => {
                for (part, &ty) in parts.iter().zip(self.types().arguments(ty).iter()) {
                    self.check_left_out(part, ty, span);
                }
            }
            _ => {}
        }
    }

    fn drop_value(&mut self, ty: Type, span: Span, is_deliberate: bool) {
        let (duty, label) = match self.duty(ty) {
            Some(Duty::Future) => (Duty::Future, "this call never runs"),
            Some(Duty::Result) if !is_deliberate => (Duty::Result, "this may fail"),
            _ => return,
        };
        self.report(duty.neglected("is dropped", "write `let _ = ..;`").label(span, label));
    }

    pub(super) fn report_unused(&mut self, local: LocalId) {
        let &Local { ref name, span, ty, .. } = &self.program.locals[local];
        let waiver = format!("call it `_{name}`");
        let diagnostic = match self.duty(ty) {
            None | Some(Duty::Result) if name.starts_with('_') => return,
            Some(duty) => duty.neglected(&format!("in `{name}` is never used"), &waiver),
            None => Diagnostic::warning(codes::UNUSED_VARIABLE, format!("`{name}` is never used"))
                .help(format!("remove it, or {waiver}")),
        };
        self.report(diagnostic.label(span, "declared here"));
    }
}
