//! Refuses `char` in shaders. The other rules for shaders are checked on the IR, where it is a `uint`.

use crate::checker::error;
use crate::codes;
use crate::tree::{ExprKind, Program};
use crate::types::Type;
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use rustc_hash::FxHashSet;

/// An error for the first `char` in each of the user's functions that a shader reaches.
pub(crate) fn check(program: &mut Program) -> Vec<Diagnostic> {
    let mut pending: Vec<_> = program.device_roots().collect();
    let (mut seen, mut errors) = (FxHashSet::default(), Vec::new());
    while let Some(id) = pending.pop() {
        let function = &mut program.functions[id];
        if function.origin == Origin::Library || !seen.insert(id) {
            continue;
        }
        // Printing and assertions run on the host, if at all.
        let (mut printing, mut first) = (Span::default(), None);
        function.body.walk(&mut |expr| match expr.kind {
            _ if expr.span.file == printing.file
                && printing.range().contains(&(expr.span.start as usize)) => {}
            ExprKind::Debugging(_) if expr.ty == Type::VOID => printing = expr.span,
            _ if expr.ty == Type::CHAR => first = first.or(Some(expr.span)),
            ExprKind::Call(function, _)
            | ExprKind::Lambda(function)
            | ExprKind::Differentiate { function: Some(function), .. } => pending.push(function),
            ExprKind::Accessor { getter, setter, .. } => pending.extend(getter.into_iter().chain(setter)),
            _ => {}
        });
        errors.extend(first.map(|span| {
            error(codes::BAD_SHADER, "a shader cannot use `char`", span, "a shader reaches this")
                .help("use `uint`")
        }));
    }
    errors
}
