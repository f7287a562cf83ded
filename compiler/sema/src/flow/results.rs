//! A `Result` or future that is put in a variable, but never taken out of it.

use super::{Event, Graph};
use crate::body::Duty;
use crate::checker::Checker;
use crate::tree::{Expr, ExprKind, LocalId};
use dreamc_diagnostics::{Diagnostic, Origin};

pub(super) fn check(checker: &Checker<'_>, graph: &Graph<'_>) -> Vec<Diagnostic> {
    let owned = graph.variables.keys().filter(|&&id| !graph.program.locals[id].is_by_ref());
    owned.filter_map(|&id| variable(checker, graph, id)).collect()
}

/// The `Result` of which `value` only tells whether it failed, as in `result.is_ok()`.
pub(crate) fn tested_result<'e>(checker: &Checker<'_>, value: &'e Expr) -> Option<&'e Expr> {
    let ExprKind::Call(function, arguments) = &value.kind else { return None };
    let (function, subject) = (&checker.program.functions[*function], arguments.first()?);
    if !["is_ok", "is_err", "ok", "is_some", "is_none"].iter().any(|name| function.is_library_member(name)) {
        return None;
    }
    if checker.is_library_type(subject.ty, "Result") {
        Some(subject)
    } else {
        tested_result(checker, subject)
    }
}

/// Whether it comes straight from a call. One that is spelt out, or that is kept elsewhere too, hides nothing.
fn is_fresh(checker: &Checker<'_>, value: &Expr) -> bool {
    let is_fresh = |part| is_fresh(checker, part);
    match &value.kind {
        ExprKind::Call(function, _) => !checker.program.functions[*function].is_getter,
        ExprKind::CallValue(_) | ExprKind::Intrinsic(..) | ExprKind::Lambda(_) => true,
        ExprKind::Block(steps) => steps.last().is_some_and(is_fresh),
        ExprKind::If(branches, otherwise) => branches.iter().any(|it| is_fresh(&it.1)) || is_fresh(otherwise),
        ExprKind::Match(_, arms) => arms.iter().any(|arm| is_fresh(&arm.body)),
        _ => false,
    }
}

/// Whether no other variable can name this array or list.
fn is_new_collection(checker: &Checker<'_>, value: &Expr) -> bool {
    match &value.kind {
        ExprKind::Aggregate(_) | ExprKind::Repeat(..) => true,
        ExprKind::Call(function, arguments) => {
            arguments.is_empty() && checker.program.functions[*function].origin == Origin::Library
        }
        _ => false,
    }
}

fn variable(checker: &Checker<'_>, graph: &Graph<'_>, id: LocalId) -> Option<Diagnostic> {
    let (name, ty) = (&graph.program.locals[id].name, graph.program.locals[id].ty);
    let held = checker.duty(ty);
    let duty = held.unwrap_or(Duty::Result);
    if duty == Duty::Result && name.starts_with('_') {
        return None;
    }
    let is_direct = held.is_some() && checker.own_duty(ty) == held;
    let is_only_filled = held.is_some()
        && graph.reads(id).next().is_none()
        && graph.events(id).all(|(_, event)| match event {
            Event::Bind(value) => value.is_some_and(|value| is_new_collection(checker, value)),
            _ => matches!(event, Event::Insert(_)),
        });
    let is_owed = |event| match event {
        Event::Bind(Some(value)) | Event::Assign(value, _) if is_direct => is_fresh(checker, value),
        Event::Bind(Some(value)) | Event::Assign(value, _) => {
            tested_result(checker, value).is_some_and(|result| is_fresh(checker, result))
        }
        Event::Insert(value) => is_only_filled && is_fresh(checker, value),
        _ => false,
    };
    let (owed, others): (Vec<_>, Vec<_>) = graph.events(id).partition(|&(_, event)| is_owed(event));
    if owed.is_empty() {
        return None;
    }
    let report = |node: usize, how: &str, label: &str| {
        let diagnostic = duty.neglected(&format!("in `{name}` is {how}"), &format!("call it `_{name}`"));
        Some(diagnostic.label(graph.nodes[node].span, label))
    };
    let live = graph.live(id);
    if let Some(&(node, _)) = owed.iter().find(|(node, _)| !live.contains(node)) {
        return report(node, "never used", "nothing reads this value");
    }

    // Conditions may rule out some ways to an assignment, so it is refused only if each one loses a value.
    let after = |events: &[(usize, Event<'_>)]| graph.reach(id, events.iter().map(|it| it.0), |it| &it.after);
    let (may_owe, may_be_settled) = (after(&owed), after(&others));
    let loses = |&(node, event): &(usize, Event<'_>)| {
        let Event::Assign(_, every_step_of) = event else { return false };
        let loses_own = || {
            let steps = every_step_of.map(|id| &graph.loops[&id.0]);
            steps.is_some_and(|steps| !graph.reads(id).any(|read| steps.contains(&read)))
                && owed.iter().any(|it| it.0 == node)
                && after(&[(node, event)]).contains(&node)
        };
        is_direct && may_owe.contains(&node) && (!may_be_settled.contains(&node) || loses_own())
    };
    report(graph.events(id).find(loses)?.0, "overwritten before it is used", "this replaces it")
}
