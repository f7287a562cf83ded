//! Calls that stay calls during differentiation: those with a custom derivative, and recursive ones.

use crate::check::for_each_differentiated;
use dreamc_ir::{
    Derivatives, Differentiability, Function, FunctionId, Inst, LayerOp, Module, Op, Role, TileOp, Value,
    walk,
};
use dreamc_passes::Places;
use rustc_hash::FxHashSet;

/// Such a function must not be inlined until differentiation is over.
pub fn has_custom_derivative(function: &Function) -> bool {
    matches!(&function.differentiability, Differentiability::Marked(derivatives)
        if derivatives.forward.is_some() || derivatives.backward.is_some())
}

#[derive(Clone, Copy)]
pub(crate) struct Opaque<'a> {
    pub callee: FunctionId,
    pub derivatives: &'a Derivatives,
}

impl<'a> Opaque<'a> {
    pub(crate) fn of(module: &'a Module, inst: &Inst) -> Option<Self> {
        let Op::Call(callee) = inst.op else { return None };
        let function = &module.functions[callee];
        let Differentiability::Marked(derivatives) = &function.differentiability else { return None };
        let takes_values = function.param_types().all(|ty| ty.as_place().is_none());
        (has_custom_derivative(function) || takes_values).then_some(Self { callee, derivatives })
    }

    pub(crate) fn backward_has_effects(self, module: &Module) -> bool {
        self.derivatives.backward.is_some_and(|backward| !is_repeatable(module, backward))
    }

    /// The arguments that may have a derivative, with their roles.
    pub(crate) fn varied<'i>(self, inst: &'i Inst) -> impl Iterator<Item = (Value, Role)> + use<'a, 'i> {
        let args = inst.args.iter().copied().zip(self.derivatives.roles.iter().copied());
        args.filter(|(_, role)| *role != Role::Constant)
    }
}

/// Whether running `function` again changes nothing but the places that it is handed.
pub(crate) fn is_repeatable(module: &Module, function: FunctionId) -> bool {
    let mut seen = FxHashSet::from_iter([function]);
    let mut stack = vec![function];
    let mut repeatable = true;
    while let Some(next) = stack.pop() {
        let function = &module.functions[next];
        let places = Places::of(function, &function.body.insts);
        for_each_differentiated(&function.body.insts, &mut |inst| match &inst.op {
            Op::Call(callee) => stack.extend(seen.insert(*callee).then_some(*callee)),
            Op::Differentiate(request) => {
                repeatable &= !inst.args.iter().any(|&arg| function.ty(arg).as_buffer().is_some());
                stack.extend(seen.insert(request.function).then_some(request.function));
            }
            Op::Store => {
                let root = places.root(inst.args[0]);
                repeatable &= places.is_local(root) || function.body.params.contains(&root);
            }
            op => repeatable &= !acts_outside(op),
        });
    }
    repeatable
}

/// Whether `op`, which is neither a direct call nor a store, may run only once.
pub(crate) fn acts_outside(op: &Op) -> bool {
    matches!(
        op,
        Op::BufferStore { .. }
            | Op::Atomic { .. }
            | Op::Barrier(_)
            | Op::Subgroup(_)
            | Op::CallIndirect
            | Op::Host(_)
            | Op::Layer(LayerOp::Accumulate, _)
            | Op::Tile(TileOp::Store(_) | TileOp::AddTo(_))
    )
}

/// The places among a call's arguments that it may write.
pub(crate) fn written_arguments(module: &Module, function: &Function, call: &Inst) -> Vec<Value> {
    let places = call.args.iter().enumerate().filter(|(_, arg)| function.ty(**arg).as_place().is_some());
    let written = places.filter(|&(position, _)| match call.op {
        Op::Call(callee) => writes_param(module, callee, position),
        _ => true,
    });
    written.map(|(_, &arg)| arg).collect()
}

fn writes_param(module: &Module, function: FunctionId, position: usize) -> bool {
    let mut seen = FxHashSet::from_iter([(function, position)]);
    let mut stack = vec![(function, position)];
    let mut writes = false;
    while let Some((next, position)) = stack.pop() {
        let function = &module.functions[next];
        let places = Places::of(function, &function.body.insts);
        walk(&function.body.insts, &mut |inst| {
            let uses =
                (0..inst.args.len()).filter(|&k| places.root(inst.args[k]) == function.body.params[position]);
            for k in uses {
                match inst.op {
                    Op::Call(callee) => stack.extend(seen.insert((callee, k)).then_some((callee, k))),
                    ref op => writes |= *op == Op::Store || op.is_call(),
                }
            }
        });
    }
    writes
}
