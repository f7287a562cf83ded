//! The functions through which a subject and its derivatives are run.

use dreamc_autodiff::Differentiator;
use dreamc_ir::{
    Builder, Differentiability, Differentiation, Function, FunctionId, Item, Mode, Module, Op, Role, Scalar,
    Shape, Type, Value,
};
use rustc_hash::FxHashMap;

pub(crate) fn has_shadow(mode: Mode, ty: Type, role: Role) -> bool {
    role != Role::Constant && (mode == Mode::Forward || !ty.is_float())
}

/// A function that calls `function`, and has an output for what each place holds afterwards, since it
/// may be a `ref` parameter. Also gives its roles, and the position of the place for each such output.
pub(crate) fn with_outputs_for_places(
    function: &Function,
    id: FunctionId,
) -> (Function, Vec<Role>, FxHashMap<usize, usize>) {
    let mut roles = match &function.differentiability {
        Differentiability::Marked(derivatives) => derivatives.roles.clone(),
        _ => Vec::new(),
    };
    let mut builder = Builder::new(function.emptied());
    builder.differentiability = Differentiability::Inferred;
    let param_like = |builder: &mut Builder, like: Value| {
        let param = builder.param(function.ty(like));
        function.value_name(like).into_iter().for_each(|name| builder.suggest_name(param, name.clone()));
        param
    };
    let mut args: Vec<Value> =
        function.body.params.iter().map(|&like| param_like(&mut builder, like)).collect();
    let (mut sources, mut copies) = (FxHashMap::default(), Vec::new());
    for (position, &like) in function.body.params.iter().enumerate() {
        if let (Some(place), Role::Input) = (function.ty(like).as_place(), roles[position]) {
            let local = builder.local(place.item, place.len);
            builder.copy(local, std::mem::replace(&mut args[position], local));
            copies.push((param_like(&mut builder, like), local));
            sources.insert(roles.len(), position);
            roles.push(Role::Output);
        }
    }
    let results = builder.emit(Op::Call(id), &args, &function.result_types().collect::<Vec<_>>());
    copies.into_iter().for_each(|(output, local)| builder.copy(output, local));
    (builder.finish(results.to_vec()), roles, sources)
}

/// A function that is one `Op::Differentiate`, with its operands and results.
pub(crate) fn request(module: &mut Module, differentiation: Differentiation) -> Function {
    let function = &module.functions[differentiation.function].clone();
    let with_roles = || function.param_types().zip(differentiation.roles.iter().copied());
    let shadows = with_roles()
        .filter(|&(ty, role)| has_shadow(differentiation.mode, ty, role))
        .map(|(ty, _)| shadow_type(module, ty));
    let mut operands: Vec<Type> = function.param_types().chain(shadows).collect();
    let mut results: Vec<Type> = function.result_types().collect();
    let float_results = function.result_types().filter(|ty| ty.is_float());
    if differentiation.mode == Mode::Forward {
        results.extend(float_results);
    } else {
        operands.extend(float_results);
        results.extend(
            with_roles().filter(|&(ty, role)| role == Role::Input && ty.is_float()).map(|(ty, _)| ty),
        );
    }
    let mut builder = Builder::new(function.emptied());
    let operands: Vec<Value> = operands.into_iter().map(|ty| builder.param(ty)).collect();
    let results = builder.emit(Op::Differentiate(Box::new(differentiation)), &operands, &results);
    builder.finish(results.to_vec())
}

/// The derivatives of a buffer are in one that has `float` in place of `float16`.
fn shadow_type(module: &mut Module, ty: Type) -> Type {
    let Some(element) = ty.as_buffer() else { return ty };
    let mut shape = module.shape(element).clone();
    widen_halves(&mut shape);
    Item::Buffer(module.intern_shape(shape)).into()
}

fn widen_halves(shape: &mut Shape) {
    match shape {
        Shape::Scalar(scalar @ Scalar::F16) | Shape::Vector(scalar @ Scalar::F16, _) => *scalar = Scalar::F32,
        Shape::Scalar(_) | Shape::Vector(..) => {}
        Shape::Array(element, _) => widen_halves(element),
        Shape::Struct { fields, .. } => fields.iter_mut().for_each(|(_, field)| widen_halves(field)),
    }
}

/// All that `pending` reach, with their requests for derivatives turned into calls.
pub(crate) fn expand(
    module: &mut Module,
    mut pending: Vec<FunctionId>,
) -> Result<FxHashMap<FunctionId, Function>, String> {
    let mut differentiator = Differentiator::default();
    let mut expanded = FxHashMap::default();
    while let Some(id) = pending.pop() {
        if expanded.contains_key(&id) {
            continue;
        }
        let mut function = module.functions[id].clone();
        differentiator.expand(module, &mut function).map_err(|error| error.message)?;
        pending.extend(function.callees());
        expanded.insert(id, function);
    }
    Ok(expanded)
}
