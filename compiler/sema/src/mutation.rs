//! Finds which variables are written, which methods change `this`, and which functions write to
//! memory that they do not own. This needs the whole call graph, so it runs last.

use crate::checker::error;
use crate::codes;
use crate::tree::{Expr, ExprKind, FunctionId, GlobalId, Intrinsic, LocalId, LocalKind, Program};
use crate::types::{Head, Type, Types};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::Op;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

/// What a write to an expression changes.
#[derive(Clone, Copy)]
pub(crate) enum Root {
    Local(LocalId),
    Global(GlobalId),
    Heap,
    Buffer,
    Temporary,
}

pub(crate) fn root(types: &Types, expr: &Expr) -> Root {
    let within = |base: &Expr| match types.head(base.ty) {
        Head::Buffer | Head::WorkgroupArray => Root::Buffer,
        _ if types.is_inline(base.ty) => root(types, base),
        _ => Root::Heap,
    };
    match &expr.kind {
        ExprKind::Local(local) => Root::Local(*local),
        ExprKind::Global(global) => Root::Global(*global),
        ExprKind::Field(base, _) | ExprKind::Index(base, _) => within(base),
        ExprKind::Swizzle(base, _) if expr.is_stored() => within(base),
        // The setter is a call, and is followed as one.
        ExprKind::Accessor { setter: Some(_), .. } => Root::Heap,
        _ => Root::Temporary,
    }
}

struct Write {
    by: FunctionId,
    root: Root,
    span: Span,
    /// The setters that complete it, each with its receiver.
    setters: Vec<(FunctionId, Root)>,
}

#[derive(Default)]
struct Facts {
    certain: Vec<Write>,
    /// Writes that happen if a method turns out to change its receiver, by that receiver.
    conditional: FxHashMap<LocalId, Vec<Write>>,
    callers: FxHashMap<FunctionId, Vec<FunctionId>>,
    writing_outside: Vec<FunctionId>,
    changing_buffers: Vec<FunctionId>,
    containers: IndexSet<Type>,
    using_fields: FxHashMap<Type, Vec<FunctionId>>,
    /// By the type of the value.
    calling_values: FxHashMap<Type, Vec<FunctionId>>,
    /// Each with its type, and the function that it stands in.
    lambdas: Vec<(FunctionId, Type, FunctionId)>,
    differentiated: Vec<(FunctionId, Span)>,
}

pub(crate) fn analyse(program: &mut Program) -> Vec<Diagnostic> {
    let mut facts = Facts::default();
    for id in program.functions.iter().map(|(id, _)| id).collect::<Vec<_>>() {
        let mut body = program.functions[id].body.take();
        body.walk(&mut |expr| facts.note(program, id, expr));
        program.functions[id].body = body;
    }
    let mut diagnostics = facts.propagate_writes(program);
    facts.propagate_containers(program);
    facts.propagate_lambdas(program);
    while let Some(function) = facts.changing_buffers.pop() {
        if !std::mem::replace(&mut program.functions[function].changes_buffers, true) {
            facts.changing_buffers.extend(facts.callers.get(&function).into_iter().flatten());
        }
    }
    while let Some(function) = facts.writing_outside.pop() {
        program.functions[function].writes_outside = true;
        facts.writing_outside.extend(facts.callers.remove(&function).unwrap_or_default());
    }
    for (function, span) in facts.differentiated {
        if receiver(program, function).is_some_and(|this| program.locals[this].is_written) {
            let message = "`GpuDiff` cannot take a method that changes `this`";
            let diagnostic = error(codes::BAD_DERIVATIVE_CALL, message, span, "differentiated here");
            diagnostics.push(
                diagnostic.help("call the method from a `@differentiable` function, and differentiate that"),
            );
        }
    }
    diagnostics
}

fn note_assignment(program: &mut Program, by: FunctionId, id: LocalId) {
    let function = &mut program.functions[by];
    if function.captures.as_ref().is_some_and(|it| it.contains(&id)) && !function.assigned.contains(&id) {
        function.assigned.push(id);
    }
}

fn receiver(program: &Program, function: FunctionId) -> Option<LocalId> {
    program.functions[function]
        .parameters
        .first()
        .copied()
        .filter(|&first| program.locals[first].kind == LocalKind::Receiver)
}

fn write(program: &Program, by: FunctionId, target: &Expr) -> Write {
    let (mut setters, mut part) = (Vec::new(), target);
    loop {
        part = match &part.kind {
            ExprKind::Field(base, _) | ExprKind::Index(base, _) if program.types.is_inline(base.ty) => base,
            ExprKind::Swizzle(base, _) if part.is_stored() => base,
            ExprKind::Accessor { setter: Some(setter), arguments, .. }
                if receiver(program, *setter).is_some() =>
            {
                setters.push((*setter, root(&program.types, &arguments[0])));
                &arguments[0]
            }
            _ => return Write { by, root: root(&program.types, target), span: target.span, setters },
        }
    }
}

impl Facts {
    fn note(&mut self, program: &Program, by: FunctionId, expr: &Expr) {
        if let ExprKind::Accessor { setter: Some(_), arguments, .. } = &expr.kind
            && let [container, _, ..] = &arguments[..]
        {
            self.containers.insert(container.ty);
        }
        match &expr.kind {
            ExprKind::Assign(target, _) | ExprKind::Update { target, .. } | ExprKind::Reference(target) => {
                self.certain.push(write(program, by, target));
            }
            ExprKind::Call(callee, arguments)
            | ExprKind::Accessor { getter: Some(callee), arguments, .. } => {
                self.callers.entry(*callee).or_default().push(by);
                if let Some(this) = receiver(program, *callee) {
                    self.conditional.entry(this).or_default().push(write(program, by, &arguments[0]));
                }
            }
            ExprKind::Differentiate { function: Some(function), .. } => {
                self.changing_buffers.push(by);
                self.callers.entry(*function).or_default().push(by);
                self.differentiated.push((*function, expr.span));
            }
            ExprKind::CallValue(operands) | ExprKind::Differentiate { arguments: operands, .. } => {
                self.changing_buffers
                    .extend(matches!(expr.kind, ExprKind::Differentiate { .. }).then_some(by));
                self.writing_outside.push(by);
                self.calling_values.entry(operands[0].ty).or_default().push(by);
            }
            ExprKind::Lambda(lambda) => self.lambdas.push((*lambda, expr.ty, by)),
            ExprKind::Intrinsic(Intrinsic::Host(_), _) => self.writing_outside.push(by),
            ExprKind::Field(owner, _) => self.using_fields.entry(owner.ty).or_default().push(by),
            ExprKind::Intrinsic(Intrinsic::Atomic(_) | Intrinsic::Whole(Op::Barrier(_) | Op::Tile(_)), _) => {
                self.changing_buffers.push(by)
            }
            _ => {}
        }
    }

    /// A call of a function value may be one of any lambda of its type.
    fn propagate_lambdas(&mut self, program: &mut Program) {
        // A lambda is made after those within it.
        self.lambdas.sort_by_key(|it| it.0);
        for &(lambda, ty, outer) in &self.lambdas {
            self.callers
                .entry(lambda)
                .or_default()
                .extend(self.calling_values.get(&ty).into_iter().flatten());
            for id in program.functions[lambda].assigned.clone() {
                note_assignment(program, outer, id);
            }
        }
    }

    fn propagate_containers(&self, program: &mut Program) {
        let calling_values: Vec<_> = self.calling_values.values().flatten().copied().collect();
        for &container in &self.containers {
            let users = self.using_fields.get(&container).map_or(&[][..], Vec::as_slice);
            let (mut pending, mut seen) = ([users, &calling_values].concat(), FxHashSet::default());
            while let Some(function) = pending.pop() {
                if seen.insert(function) {
                    program.functions[function].containers.push(container);
                    pending.extend(self.callers.get(&function).into_iter().flatten());
                }
            }
        }
    }

    fn propagate_writes(&mut self, program: &mut Program) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        while let Some(Write { by, root, span, setters }) = self.certain.pop() {
            for (setter, root) in setters {
                self.callers.entry(setter).or_default().push(by);
                let Some(this) = receiver(program, setter) else { continue };
                let write = Write { by, root, span, setters: Vec::new() };
                match program.locals[this].is_written {
                    true => self.certain.push(write),
                    false => self.conditional.entry(this).or_default().push(write),
                }
            }
            match root {
                Root::Local(id) => {
                    note_assignment(program, by, id);
                    let local = &mut program.locals[id];
                    local.is_written = true;
                    self.certain.extend(self.conditional.remove(&id).unwrap_or_default());
                    self.writing_outside.extend(local.is_captured.then_some(by));
                    if local.kind == LocalKind::Constant {
                        diagnostics.push(constant_changed(&local.name, span, local.span));
                    }
                }
                Root::Global(id) => {
                    let global = &mut program.globals[id];
                    global.is_written = true;
                    diagnostics
                        .extend(global.is_const.then(|| constant_changed(&global.name, span, global.span)));
                    self.writing_outside.push(by);
                }
                Root::Heap => self.writing_outside.push(by),
                Root::Buffer => self.changing_buffers.push(by),
                Root::Temporary => {}
            }
        }
        diagnostics
    }
}

pub(crate) fn constant_changed(name: &str, span: Span, declared: Span) -> Diagnostic {
    error(codes::NOT_ASSIGNABLE, format!("cannot change the constant `{name}`"), span, "changed here")
        .label(declared, "declared `const` here")
        .help("declare it with `let`")
}
