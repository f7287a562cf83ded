//! The order in which globals are set.

use crate::tree::{ExprKind, FunctionId, GlobalId, Program};
use rustc_hash::FxHashSet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Enter(GlobalId),
    Search(FunctionId),
    Set(GlobalId),
}

/// Keeps the declared order, except that a global follows those that its first value may read.
pub(crate) fn order_globals(program: &mut Program) {
    let declared = std::mem::take(&mut program.initialization);
    let (users, mut seen): (FxHashSet<_>, FxHashSet<_>) =
        (declared.iter().copied().collect(), FxHashSet::default());
    let others = program.globals.iter().map(|(id, _)| id).filter(|id| !users.contains(id));
    let mut stack: Vec<_> = others.chain(declared).map(Step::Enter).collect();
    stack.reverse();
    while let Some(step) = stack.pop() {
        match step {
            _ if !seen.insert(step) => {}
            Step::Set(global) => program.initialization.push(global),
            Step::Enter(global) => {
                stack.extend([Step::Set(global), Step::Search(program.globals[global].initializer)])
            }
            Step::Search(function) => program.functions[function].body.walk(&mut |expr| match expr.kind {
                ExprKind::Global(global) => stack.push(Step::Enter(global)),
                ExprKind::Call(function, _)
                | ExprKind::Lambda(function)
                | ExprKind::Differentiate { function: Some(function), .. } => {
                    stack.push(Step::Search(function));
                }
                ExprKind::Accessor { getter, setter, .. } => {
                    stack.extend(getter.into_iter().chain(setter).map(Step::Search))
                }
                _ => {}
            }),
        }
    }
}
