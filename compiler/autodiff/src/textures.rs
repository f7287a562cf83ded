//! Keeps the hardware's filter out of differentiable code. It rounds its weights, so its value is a staircase, of which
//! no derivative is the slope.

use dreamc_ir::{Differentiability, FunctionId, Module, Op, TextureOp, any_inst, settle, walk};
use rustc_hash::{FxHashMap, FxHashSet};

const FILTERS: Op = Op::Texture(TextureOp::Filters);

/// Has each function that may be differentiated filter by arithmetic, also where it is only called. The helpers that it
/// shares with other code are copied for that.
pub fn filter_by_arithmetic(module: &mut Module) {
    let filtering = filtering_functions(module);
    if filtering.is_empty() {
        return;
    }
    let mut pending = differentiable_functions(module);
    pending.retain(|id| filtering.contains(id));
    let mut copies: FxHashMap<FunctionId, FunctionId> = pending.iter().map(|&id| (id, id)).collect();
    while let Some(id) = pending.pop() {
        let mut function = module.functions[id].clone();
        settle(&mut function, FILTERS, false);
        function.body.walk_mut(&mut |inst| {
            if let Op::Call(callee) = &mut inst.op
                && filtering.contains(callee)
            {
                *callee = *copies.entry(*callee).or_insert_with_key(|&original| {
                    *pending.push_mut(module.functions.alloc(module.functions[original].clone()))
                });
            }
        });
        module.functions[id] = function;
    }
}

/// Those that ask for the hardware's filter, or call one that does.
fn filtering_functions(module: &Module) -> FxHashSet<FunctionId> {
    let asking =
        module.functions.iter().filter(|(_, it)| any_inst(&it.body.insts, |inst| inst.op == FILTERS));
    let mut pending: Vec<FunctionId> = asking.map(|(id, _)| id).collect();
    let mut callers = FxHashMap::<FunctionId, Vec<FunctionId>>::default();
    for (id, function) in module.functions.iter().filter(|_| !pending.is_empty()) {
        function.callees().into_iter().for_each(|callee| callers.entry(callee).or_default().push(id));
    }
    let mut found = FxHashSet::default();
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(callers.get(&id).into_iter().flatten());
        }
    }
    found
}

fn differentiable_functions(module: &Module) -> Vec<FunctionId> {
    let mut found = module.inferred_versions.clone();
    for (id, function) in module.functions.iter() {
        if let Differentiability::Marked(derivatives) = &function.differentiability {
            found.extend([id].into_iter().chain(derivatives.forward).chain(derivatives.backward));
        }
        walk(&function.body.insts, &mut |inst| {
            if let Op::Differentiate(request) = &inst.op {
                found.push(request.function);
            }
        });
    }
    found
}
