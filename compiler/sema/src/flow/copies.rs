//! Writes that go to a copy, which is then thrown away.

use super::{Callee, Event, Graph};
use crate::checker::error;
use crate::codes;
use crate::tree::{Expr, ExprKind, LocalId, LocalKind, Program};
use dreamc_diagnostics::{Diagnostic, Span};

pub(super) fn check(graph: &Graph<'_>) -> Vec<Diagnostic> {
    let temporaries = graph.temporaries.iter();
    let temporaries =
        temporaries.filter_map(|&(copy, span, callee)| temporary(graph.program, copy, span, callee));
    temporaries.chain(graph.variables.keys().filter_map(|&local| loop_variable(graph, local))).collect()
}

fn lost(span: Span, copy: Span, label: &str) -> Diagnostic {
    error(codes::CHANGES_COPY, "this changes a copy, so it has no effect", span, "nothing reads the change")
        .label(copy, label)
}

/// Whether the function makes a change to its parameter that only its caller could read.
fn leaves_change(program: &Program, (function, parameter): Callee) -> bool {
    let graph = Graph::of(program, function);
    let live = graph.live(parameter);
    graph.events(parameter).any(|(node, event)| {
        matches!(event, Event::Assign(..) | Event::Update | Event::Change(None)) && !live.contains(&node)
    })
}

/// Whether it stands for a value that is kept elsewhere, although it cannot be assigned to.
fn is_second_hand(program: &Program, value: &Expr) -> bool {
    let is_kept = |part: &Expr| part.is_stored() || is_second_hand(program, part);
    match &value.kind {
        ExprKind::If(branches, otherwise) => branches.iter().any(|it| is_kept(&it.1)) || is_kept(otherwise),
        ExprKind::Match(_, arms) => arms.iter().any(|arm| is_kept(&arm.body)),
        ExprKind::Call(function, _) => program.functions[*function].is_getter,
        _ => false,
    }
}

fn temporary(program: &Program, copy: &Expr, span: Span, callee: Option<Callee>) -> Option<Diagnostic> {
    let help = match &copy.kind {
        ExprKind::If(..) | ExprKind::Match(..) => "make the change in each branch of an `if` or `switch`",
        _ if is_second_hand(program, copy) => {
            "give the property or indexer a setter, or change the field behind it"
        }
        _ => "keep the value with `let`, change it, and store it where it belongs",
    };
    // A new value may have been made only for what else the call does.
    let is_lost = callee.is_none_or(|callee| is_second_hand(program, copy) && leaves_change(program, callee));
    is_lost.then(|| lost(span, copy.span, "this gives a copy").help(help))
}

/// Only a loop's variable passes for the element that it copies. A `let` or a parameter is plainly a copy.
fn loop_variable(graph: &Graph<'_>, id: LocalId) -> Option<Diagnostic> {
    let (program, local) = (graph.program, &graph.program.locals[id]);
    let Some((_, Event::Bind(first))) = graph.events(id).next() else { return None };
    if !local.is_written || local.kind != LocalKind::LoopVariable {
        return None;
    }
    let (name, live) = (&local.name, graph.live(id));
    let is_lost = |event| match event {
        Event::Change(None) | Event::Assign(..) | Event::Update => true,
        Event::Change(Some(callee)) => leaves_change(program, callee),
        Event::Read | Event::Bind(_) | Event::Insert(_) => false,
    };
    let (node, _) = graph.events(id).find(|&(node, event)| !live.contains(&node) && is_lost(event))?;
    let counts =
        |it: &Expr| matches!(it.kind, ExprKind::Local(counter) if !program.locals[counter].name.is_empty());
    let help = match first.is_some_and(counts) {
        true => format!("to choose the steps, write `for (let {name} = start; {name} < end; {name}++)`"),
        false => {
            "loop over the indices, as in `for (let i in 0..items.length)`, and change `items[i]`".into()
        }
    };
    Some(lost(graph.nodes[node].span, local.span, &format!("`{name}` is a copy")).help(help))
}
