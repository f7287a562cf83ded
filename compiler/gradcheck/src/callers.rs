//! The functions through which a subject and its derivatives are run.

use dreamc_autodiff::{Differentiator, gradient_shape};
use dreamc_ir::{
    Builder, Differentiability, Differentiation, Function, FunctionId, Item, Mode, Module, Op, Place, Role,
    Type, Value,
};
use rustc_hash::FxHashMap;

pub(crate) fn has_shadow(mode: Mode, ty: Type, role: Role) -> bool {
    role != Role::Constant && (mode == Mode::Forward || !ty.is_float())
}

/// A function that calls the subject. It takes each buffer of an array as a parameter of its own. And it has an
/// output for what each other place holds afterwards, since that may be a `ref` parameter.
pub(crate) struct Caller {
    pub function: Function,
    pub roles: Vec<Role>,
    /// For each of its parameters, the position of the subject's that it stands for.
    pub origins: Vec<usize>,
    /// For each of those outputs, the position of its place.
    pub sources: FxHashMap<usize, usize>,
}

impl Caller {
    pub fn of(function: &Function, id: FunctionId) -> Self {
        let own_roles = match &function.differentiability {
            Differentiability::Marked(derivatives) => &derivatives.roles[..],
            _ => &[],
        };
        let mut builder = Builder::new(function.emptied());
        builder.differentiability = Differentiability::Inferred;
        let (mut roles, mut origins) = (Vec::new(), Vec::new());
        let mut param = |builder: &mut Builder, origin: usize, ty: Type, role, suffix: &str| {
            let param = builder.param(ty);
            if let Some(name) = function.value_name(function.body.params[origin]) {
                builder.suggest_name(param, format!("{name}{suffix}").as_str());
            }
            roles.push(role);
            origins.push(origin);
            param
        };
        let (mut args, mut copies) = (Vec::new(), Vec::new());
        for (origin, (ty, &role)) in function.param_types().zip(own_roles).enumerate() {
            args.push(match ty.as_place() {
                Some(Place { item: item @ Item::Buffer(_), len }) => {
                    let array = builder.local(item, len);
                    for cell in 0..len as i32 {
                        let buffer = param(&mut builder, origin, item.into(), role, &format!("[{cell}]"));
                        let cell = builder.i32(cell);
                        builder.store(array, cell, buffer);
                    }
                    array
                }
                Some(place) if role == Role::Input => {
                    let local = builder.local(place.item, place.len);
                    copies.push((origin, builder.body.params.len(), local));
                    let given = param(&mut builder, origin, ty, role, "");
                    builder.copy(local, given);
                    local
                }
                _ => param(&mut builder, origin, ty, role, ""),
            });
        }
        let results = builder.emit(Op::Call(id), &args, &function.result_types().collect::<Vec<_>>());
        let mut sources = FxHashMap::default();
        for (origin, source, local) in copies {
            sources.insert(builder.body.params.len(), source);
            let ty = builder.ty(local);
            let output = param(&mut builder, origin, ty, Role::Output, "");
            builder.copy(output, local);
        }
        Self { function: builder.finish(results.to_vec()), roles, origins, sources }
    }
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
    Item::Buffer(module.intern_shape(gradient_shape(module.shape(element)))).into()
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
