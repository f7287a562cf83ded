//! Reports each place where a gradient would be lost.

use crate::activity::{Flow, ValueSet};
use crate::opaque::{Opaque, has_custom_derivative};
use crate::{codes, rules};
use dreamc_diagnostics::{Diagnostic, Origin};
use dreamc_ir::{
    Differentiability, Function, FunctionId, Inst, Item, LayerOp, Module, Op, Role, TileOp, Value, walk,
};
use dreamc_passes::{Places, Settings, inline_calls, optimize_with};
use rustc_hash::FxHashSet;

/// Checks every `@differentiable` function of the user's, whether or not anything differentiates it.
pub fn check(module: &Module) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let in_shaders = only_in_shaders(module);
    for (id, function) in module.functions.iter().filter(|(_, function)| function.origin == Origin::User) {
        if let Differentiability::Marked(derivatives) = &function.differentiability {
            check_function(module, function, &derivatives.roles, in_shaders.contains(&id), &mut found);
        }
    }
    // A lambda, or a helper that has been given one, has no roles but those of the request.
    let has_users_code =
        |id| module.reachable([id]).iter().any(|&it| module.functions[it].origin == Origin::User);
    for function in module.functions.values() {
        walk(&function.body.insts, &mut |inst| {
            if let Op::Differentiate(request) = &inst.op
                && let target = &module.functions[request.function]
                && matches!(target.differentiability, Differentiability::Inferred)
                && has_users_code(request.function)
            {
                check_function(module, target, &request.roles, false, &mut found);
            }
        });
    }
    // A library call becomes several instructions, all with its span.
    found.sort_by_key(Diagnostic::span);
    found.dedup_by_key(|diagnostic| diagnostic.span());
    found
}

/// The differentiable shaders, and those of their helpers that nothing differentiates in another way.
fn only_in_shaders(module: &Module) -> FxHashSet<FunctionId> {
    let shaders = module.shaders.iter().filter(|shader| shader.is_differentiable);
    let mut found = FxHashSet::from_iter(module.reachable(shaders.map(|shader| shader.function)));
    let mut others = Vec::new();
    for (id, function) in module.functions.iter().filter(|_| !found.is_empty()) {
        others.extend(has_custom_derivative(function).then_some(id));
        walk(&function.body.insts, &mut |inst| {
            if let Op::Differentiate(request) = &inst.op {
                others.push(request.function);
            }
        });
    }
    module.reachable(others).iter().for_each(|other| _ = found.remove(other));
    found
}

fn check_function(
    module: &Module,
    function: &Function,
    roles: &[Role],
    in_shader: bool,
    found: &mut Vec<Diagnostic>,
) {
    let differentiability = |callee: FunctionId| &module.functions[callee].differentiability;
    for_each_differentiated(&function.body.insts, &mut |inst| {
        if let Op::Call(callee) = inst.op
            && matches!(differentiability(callee), Differentiability::Refused)
        {
            found.push(no_derivative(&module.functions[callee].name, inst));
        }
    });

    let mut function = function.clone();
    let inferred = |callee| matches!(differentiability(callee), Differentiability::Inferred);
    if let Err(error) = inline_calls(module, &mut function, inferred) {
        return found.push(error);
    }
    optimize_with(module, &mut function, Settings { unrolled_size: 0, ..Settings::HOST });
    let places = Places::of(&function, &function.body.insts);
    let inputs = function.body.params.iter().zip(roles).filter(|(_, role)| **role == Role::Input);
    let flow = Flow::of(module, &function, &places);
    let varied = flow.varied(inputs.map(|(&param, _)| param));
    let losses = Losses { module, function: &function, places: &places, varied: &varied, in_shader };
    for_each_differentiated(&function.body.insts, &mut |inst| found.extend(losses.as_written(inst)));
    let outputs = function.body.params.iter().filter(|&&param| function.ty(param).as_place().is_some());
    found.extend(losses.through_encodings(&flow.useful(outputs.chain(&function.body.yields).copied())));
}

/// Visits the instructions outside `detach`, printing and assertions.
pub(crate) fn for_each_differentiated<'a>(insts: &'a [Inst], visit: &mut impl FnMut(&'a Inst)) {
    fn visit_all<'a>(insts: &'a [Inst], debugging: &mut ValueSet, visit: &mut impl FnMut(&'a Inst)) {
        for inst in insts {
            visit(inst);
            let skipped = match inst.op {
                Op::Detached => 1,
                Op::If if debugging.contains(&inst.args[0]) => 1,
                _ => 0,
            };
            debugging.extend(inst.results.iter().filter(|_| inst.op == Op::Debugging));
            inst.regions[skipped..].iter().for_each(|region| visit_all(&region.insts, debugging, visit));
        }
    }
    visit_all(insts, &mut ValueSet::default(), visit);
}

pub(crate) struct Losses<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub places: &'a Places,
    pub varied: &'a ValueSet,
    /// Whether it is reversed as part of a shader, which follows derivatives through memory and between threads.
    pub in_shader: bool,
}

impl Losses<'_> {
    fn varies(&self, value: Value) -> bool {
        let is_place = self.function.ty(value).as_place().is_some();
        self.varied.contains(&if is_place { self.places.root(value) } else { value })
    }

    pub(crate) fn takes_derivative(&self, inst: &Inst) -> bool {
        inst.args.iter().any(|&arg| self.varies(arg))
    }

    /// The rules for the body of a `@differentiable` function.
    fn as_written(&self, inst: &Inst) -> Option<Diagnostic> {
        match &inst.op {
            op if is_between_threads(op) => (!self.in_shader).then(|| side_effect(inst)),
            _ if !self.takes_derivative(inst) => None,
            Op::Unary(op) if rules::is_step(&inst.op) => Some(no_derivative(op.name(), inst)),
            Op::Call(callee) => {
                let callee = &self.module.functions[*callee];
                match callee.differentiability {
                    Differentiability::Marked(_) => None,
                    Differentiability::Refused => Some(no_derivative(&callee.name, inst)),
                    _ => Some(unmarked_callee(callee, inst)),
                }
            }
            Op::Differentiate(_) => None,
            _ => self.when_inlined(inst),
        }
    }

    /// The rules for a function that is being differentiated, with all its helpers inlined.
    pub(crate) fn when_inlined(&self, inst: &Inst) -> Option<Diagnostic> {
        let gives_floats = || inst.results.iter().any(|&result| self.function.ty(result).is_float());
        match &inst.op {
            _ if self.in_shader && picks_float(self.function, inst) && self.takes_derivative(inst) => {
                Some(atomic_extreme(inst, self.varies(inst.args[3])))
            }
            op if self.in_shader && (is_between_threads(op) || matches!(op, Op::Tile(_))) => None,
            // A shader may add constants to buffers that have gradients.
            Op::Layer(LayerOp::Accumulate, _)
                if self.in_shader && !inst.args[2..].iter().any(|&arg| self.varies(arg)) =>
            {
                None
            }
            Op::BufferStore { .. } | Op::Atomic { .. } if self.varies(inst.args[3]) => {
                Some(side_effect(inst))
            }
            Op::Subgroup(_)
            | Op::Layer(LayerOp::Accumulate, _)
            | Op::Tile(TileOp::Store(_) | TileOp::AddTo(_))
                if self.takes_derivative(inst) =>
            {
                Some(side_effect(inst))
            }
            Op::Store if self.varies(inst.args[2]) && !self.is_own(inst.args[0]) => Some(through_heap(inst)),
            Op::Call(callee) if self.takes_derivative(inst) && Opaque::of(self.module, inst).is_none() => {
                Some(recursive_callee(&self.module.functions[*callee], inst))
            }
            Op::CallIndirect if self.takes_derivative(inst) => Some(unknown_callee(inst)),
            Op::Host(_) if self.takes_derivative(inst) && gives_floats() => {
                Some(no_derivative("this function", inst))
            }
            _ => None,
        }
    }

    /// An array of buffers has no shadow, so none that is `active` may be left in a prepared function.
    pub(crate) fn through_buffer_arrays(&self, active: &ValueSet) -> Option<Diagnostic> {
        let mut found = None;
        for_each_differentiated(&self.function.body.insts, &mut |inst| {
            let is_lost = |&arg: &Value| {
                let array = self.function.ty(arg).as_place();
                array.is_some_and(|array| matches!(array.item, Item::Buffer(_))) && active.contains(&arg)
            };
            found = found.or(inst.args.iter().any(is_lost).then_some(inst.span));
        });
        let message = "a derivative cannot pass through this array of buffers or layers";
        Some(
            Diagnostic::error(codes::ARRAY_OF_BUFFERS, message)
                .label(found?, "the gradient would be lost here")
                .note("a function with a custom derivative cannot take one")
                .help("pass its elements one by one, or mark the parameter `@no_diff` if none of them is to be trained"),
        )
    }

    pub(crate) fn is_own(&self, place: Value) -> bool {
        self.places.is_local(place) || self.function.body.params.contains(&self.places.root(place))
    }
}

fn is_between_threads(op: &Op) -> bool {
    matches!(
        op,
        Op::BufferStore { .. }
            | Op::Tile(TileOp::Store(_))
            | Op::Atomic { .. }
            | Op::Barrier(_)
            | Op::Subgroup(_)
    )
}

/// Whether `inst` is an atomic minimum or maximum of floats. No thread knows whether its value will stay, so no
/// derivative passes through the memory that it changes.
pub fn picks_float(function: &Function, inst: &Inst) -> bool {
    inst.op.is_atomic_extreme() && function.ty(inst.results[0]).is_float()
}

fn atomic_extreme(inst: &Inst, value_varies: bool) -> Diagnostic {
    let error =
        Diagnostic::error(codes::NO_DERIVATIVE, "an atomic `min` or `max` of floats is not differentiable");
    match value_varies {
        true => error.label(inst.span, "the gradient would be lost here").help(
            "pass `GpuDiff.detach(..)` of the value, or compare the values with `subgroup_min`, `subgroup_max` \
             or a workgroup array, and store the result",
        ),
        false => error
            .label(inst.span, "the memory that this changes carries a derivative")
            .help("give the minimum or maximum a buffer or workgroup array of its own"),
    }
}

fn no_derivative(name: &str, inst: &Inst) -> Diagnostic {
    let (subject, example) = match name.contains(' ') {
        true => (name.to_owned(), "..".to_owned()),
        false => (format!("`{name}`"), format!("{name}(..)")),
    };
    Diagnostic::error(codes::NO_DERIVATIVE, format!("{subject} is not differentiable"))
        .label(inst.span, "the gradient would be lost here")
        .help(format!("to treat its result as a constant, write `GpuDiff.detach({example})`"))
}

fn unmarked_callee(callee: &Function, inst: &Inst) -> Diagnostic {
    let name = &callee.name;
    let message =
        format!("a value that carries a derivative is passed to `{name}`, which is not `@differentiable`");
    let error = Diagnostic::error(codes::UNMARKED_CALLEE, message)
        .label(inst.span, "the gradient would be lost here");
    match callee.origin {
        Origin::User => error
            .label(callee.span, "declared here")
            .help(format!("mark `{name}` `@differentiable`, or put the call in `GpuDiff.detach(..)`")),
        Origin::Library => error.help("put the call in `GpuDiff.detach(..)`"),
    }
}

fn side_effect(inst: &Inst) -> Diagnostic {
    let what = match inst.op {
        Op::BufferStore { .. } | Op::Tile(TileOp::Store(_)) => "write to a buffer or a workgroup array",
        Op::Layer(..) | Op::Tile(_) => "add to a buffer of gradients",
        Op::Atomic { .. } => "use an atomic operation",
        Op::Barrier(_) => "wait at a barrier",
        _ => "use a subgroup operation",
    };
    Diagnostic::error(codes::SIDE_EFFECT, format!("a differentiable function cannot {what}"))
        .label(inst.span, "no derivative passes through this")
        .note("only a `@differentiable` shader may, and those of its helpers that `GpuDiff` does not call")
        .help("return the value and do this in the caller, or do it inside `GpuDiff.detach(..)`")
}

fn through_heap(inst: &Inst) -> Diagnostic {
    let message = "a derivative cannot pass through a `T[]`, a class, a captured variable or a global";
    Diagnostic::error(codes::THROUGH_HEAP, message)
        .label(inst.span, "this stores a value that carries a derivative")
        .help("use a fixed array `[T; N]` or a struct, or store `GpuDiff.detach(..)` of the value")
}

fn unknown_callee(inst: &Inst) -> Diagnostic {
    Diagnostic::error(codes::UNKNOWN_CALLEE, "a derivative cannot pass through a function value")
        .label(inst.span, "this passes a value that carries a derivative")
        .help("pass a function's name or a lambda, so that it is known while compiling; or put the call in `GpuDiff.detach(..)`")
}

fn recursive_callee(callee: &Function, inst: &Inst) -> Diagnostic {
    let message = format!("the recursive function `{}` cannot be differentiated", callee.name);
    Diagnostic::error(codes::UNKNOWN_CALLEE, message)
        .label(inst.span, "this passes a value that carries a derivative")
        .note("a recursive function must be `@differentiable`, and take no `ref` parameter or fixed array")
        .help("write it as a loop")
}
